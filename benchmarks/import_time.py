"""The CPU time of `import nismo`, beyond the parts of NumPy and SciPy that it loads.

python benchmarks/import_time.py
"""

import os
import statistics
import subprocess
import sys
import tempfile

REPEATS = 15
TIMED = """
import time
start = time.process_time()
import {parts}
middle = time.process_time()
import nismo
print(middle - start, time.process_time() - middle)
"""


def python(script):
    return subprocess.check_output([sys.executable, "-c", script], text=True).split()


def is_public_part(module):
    package, *rest = module.split(".")
    return package in ("numpy", "scipy") and len(rest) < 2 and "._" not in module


def main():
    with tempfile.TemporaryDirectory() as cache:
        # The first import compiles the bytecode, as an installation would have.
        os.environ.update(PYTHONPYCACHEPREFIX=cache, PYTHONDONTWRITEBYTECODE="")
        parts = filter(is_public_part, python("import sys, nismo; print(*sys.modules)"))
        script = TIMED.format(parts=", ".join(parts))
        runs = [map(float, python(script)) for _ in range(REPEATS)]
    libraries, ours = map(statistics.median, zip(*runs, strict=True))
    print(f"NumPy and SciPy: {libraries:.3f} s. NISMO on top: {ours:.3f} s. Medians of {REPEATS}.")


if __name__ == "__main__":
    main()
