"""The Python blocks of the README and of each manual page run, in order, as a reader runs them."""

import os
import re
import runpy
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
OPTIONAL = {
    *("anesthetic", "arviz_base", "bilby", "blackjax", "corner", "distributed", "dynesty"),
    *("emcee", "getdist", "jax", "matplotlib", "mpi4py", "numpyro", "pandas"),
    *("bambi", "bridgestan", "cmdstanpy", "cobaya", "pymc"),
}


def run_script(path, folder):
    """Run a file as ``__main__`` in ``folder``, and return its variables."""
    x64 = "jax" in sys.modules and sys.modules["jax"].config.jax_enable_x64
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(folder)
            patch.setenv("MPLBACKEND", "Agg")
            patch.setattr(sys, "argv", [str(path)])
            return runpy.run_path(str(path), run_name="__main__")
    except ImportError as error:
        cause = error.__cause__ or error
        if isinstance(cause, ModuleNotFoundError) and cause.name in OPTIONAL:
            pytest.skip(f"needs {cause.name}")
        raise
    finally:
        if "jax" in sys.modules:
            sys.modules["jax"].config.update("jax_enable_x64", x64)
        if "matplotlib.pyplot" in sys.modules:
            sys.modules["matplotlib.pyplot"].close("all")


def code_of(text):
    """A page with its prose blanked out, so that a traceback gives the page's line numbers."""
    lines = [""] * (text.count("\n") + 1)
    for block in BLOCK.finditer(text):
        code = [line[len(block[1]) :] for line in block[2].splitlines()]
        start = text.count("\n", 0, block.start(2))
        lines[start : start + len(code)] = code
    return "\n".join(lines)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text("utf-8")], ids=lambda p: p.name
)
def test_the_code_runs(page, tmp_path):
    if page.name == "stan.md" and not {"BRIDGESTAN", "CMDSTAN"} <= set(os.environ):
        pytest.skip("needs the Stan tool chain")
    text, script = page.read_text("utf-8"), tmp_path / f"{page.stem}_page.py"
    assert len(BLOCK.findall(text)) == text.count("```python"), "A block's fence is malformed."
    script.write_text(code_of(text), "utf-8")
    run_script(script, tmp_path)
