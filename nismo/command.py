"""The ``nismo`` command, for models that live in Stan or YAML files."""

import argparse
import json
import math
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Any

from nismo.api import evidence
from nismo.core.errors import InputError, NISMOError, NISMOWarning
from nismo.core.extras import require
from nismo.core.storage import load
from nismo.results.comparison import Comparison, compare
from nismo.results.result import NISMOResult, __version__

RELIABLE, NOT_RELIABLE, FAILED, INTERRUPTED = 0, 1, 2, 130
STATUS = "The exit status is 0 if the answer is reliable, 1 if it is not, and 2 if there is none."
SETTINGS: dict[str, dict[str, Any]] = {
    "--logzerr": {"type": float, "default": 0.01, "help": "the error to reach (default: 0.01)"},
    "--max-likelihood-calls": {"type": float, "metavar": "N", "help": "a hard limit"},
    "--max-wall-time": {"type": float, "metavar": "SECONDS", "help": "a limit"},
    "--seed": {"type": int, "dest": "rng", "metavar": "N", "help": "makes the run repeatable"},
    "--workers": {
        "type": int,
        "default": 1,
        "dest": "n_workers",
        "metavar": "N",
        "help": "processes that share the likelihood calls",
    },
    "--checkpoint": {"metavar": "FILE", "help": "keeps finished work; the same command resumes"},
    "--improper-prior": {"action": "store_true", "help": "accept a prior that has no integral"},
}


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        with _printing_to_stderr(), warnings.catch_warnings():
            # The summary says the same.
            warnings.filterwarnings("ignore", "The result is not reliable", NISMOWarning)
            answer = options.run(options)
        text = answer.summary() if isinstance(answer, NISMOResult) else repr(answer)
        print(json.dumps(_finite(_fields(answer)), indent=2) if options.json else text, flush=True)
        if getattr(options, "output", None):
            answer.save(options.output)
    except NISMOError as error:
        print(f"nismo: {error}", file=sys.stderr)
        return FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception:  # from the user's own code; Python's status of 1 would mean an answer
        sys.excepthook(*sys.exc_info())
        return FAILED
    return RELIABLE if answer.reliable else NOT_RELIABLE


@contextmanager
def _printing_to_stderr() -> Iterator[None]:
    """Keep what models, their libraries and workers print out of the answer."""
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "nismo", description="Bayesian evidence from a fitted model.", epilog=STATUS
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Any, purpose: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=purpose, description=purpose, epilog=STATUS)
        added.set_defaults(run=run)
        added.add_argument("--json", action="store_true", help="print the answer as JSON")
        return added

    stan = command("stan", _stan, "The evidence of a Stan program, from CmdStan's output.")
    stan.add_argument("program", help="a .stan file, or the library that BridgeStan made of it")
    stan.add_argument("files", nargs="+", help="the data (.json), if any, and each chain's CSV")
    stan.add_argument(
        "--prior",
        metavar="FILE|NAME=VALUE",
        help="normalise the prior: a program without the likelihood, data (.json) that switch it "
        "off, or one such value, as in prior_only=1",
    )
    cobaya = command("cobaya", _cobaya, "The evidence of a Cobaya run. It runs the model's code.")
    cobaya.add_argument("prefix", help="the run's output, as in chains/run")
    for runner in stan, cobaya:
        runner.add_argument("-o", "--output", metavar="FILE", help="save the result")
        runner.add_argument("-q", "--quiet", action="store_true", help="show no progress")
        keys = [runner.add_argument(flag, **setting).dest for flag, setting in SETTINGS.items()]
        runner.set_defaults(settings=keys)
    show = command("show", lambda options: _saved(options.file), "Summarise a saved result.")
    show.add_argument("file")
    table = command("compare", _compare, "Bayes factors between saved results.")
    table.add_argument("files", nargs="+", help="two or more results, of the same data")
    return parser


def _evidence(options: argparse.Namespace, *inputs: Any, prior: Any = None) -> NISMOResult:
    settings = {key: getattr(options, key) for key in options.settings}
    return evidence(*inputs, prior=prior, progress=not options.quiet, **settings)


def _cobaya(options: argparse.Namespace) -> NISMOResult:
    return _evidence(options, options.prefix)


def _stan(options: argparse.Namespace) -> NISMOResult:
    data = [name for name in options.files if name.lower().endswith(".json")]
    chains = [name for name in options.files if name not in data]
    if len(data) > 1 or not chains:
        raise InputError("Give the program, at most one .json file of data, and the CSV files.")
    if missing := [name for name in (options.program, *options.files) if not Path(name).is_file()]:
        raise InputError(f"There is no file {missing[0]}.")
    model = _compiled(options.program, *data)
    prior = options.prior
    if prior is not None and prior.lower().endswith(".json"):
        prior = _json(prior)
    elif prior is not None and "=" in prior and not Path(prior).exists():
        name, _, value = prior.partition("=")
        prior = {name: _json(prior, value)}
    elif prior is not None:
        prior = _compiled(prior, *data)
    return _evidence(options, model, chains, prior=prior)


def _json(source: str, text: str | None = None) -> Any:
    try:
        return json.loads(Path(source).read_bytes() if text is None else text)
    except (OSError, ValueError) as error:
        raise InputError(f"Could not read {source} as JSON: {error}") from error


def _compiled(program: str, data: str | None = None) -> Any:
    bridgestan, values = require("bridgestan", "stan"), data and _json(data)
    try:
        includes = [f"--include-paths={Path(program).resolve().parent}"]
        is_source = program.endswith(".stan")
        library = bridgestan.compile_model(program, stanc_args=includes) if is_source else program
    except RuntimeError as error:
        cause = str(error).partition("stderr:\n")[2][-3_000:] or error
        raise InputError(f"{program} does not compile:\n{cause}") from error
    except (OSError, ValueError) as error:
        raise InputError(
            f"Could not compile {program}: {error}\nBridgeStan needs make, a C++ compiler, and "
            "its own source, which it downloads unless BRIDGESTAN names a folder that holds it."
        ) from error
    try:
        return bridgestan.StanModel(library, values and json.dumps(values), warn=False)
    except (OSError, RuntimeError) as error:
        raise InputError(f"Could not load {program} with {data or 'no data'}: {error}") from error


def _saved(path: str) -> NISMOResult:
    if not isinstance(result := load(path), NISMOResult):
        raise InputError(f"{path} holds a Morph, not a result.")
    return result


def _compare(options: argparse.Namespace) -> Comparison:
    if len(set(options.files)) < max(len(options.files), 2):
        raise InputError("Give two or more different files.")
    stems = [Path(path).stem for path in options.files]
    names = stems if len(set(stems)) == len(stems) else options.files
    return compare(dict(zip(names, map(_saved, options.files), strict=True)))


def _fields(answer: NISMOResult | Comparison) -> dict[str, Any]:
    if isinstance(answer, Comparison):
        models = {name: asdict(score) for name, score in answer.models.items()}
        return {"reference": answer.reference, "reliable": answer.reliable, "models": models}
    plain = "logz", "logzerr", "reliable", "success", "termination_reason", "n_likelihood_calls"
    return {
        **{name: getattr(answer, name) for name in plain},
        "checks": {name: asdict(check) for name, check in answer.checks.items()},
        "summary": answer.summary(),
    }


def _finite(value: Any) -> Any:
    """JSON has null, but no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
