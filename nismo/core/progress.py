"""Report a run's progress to a bar or a callback."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from nismo.core.errors import InputError


@dataclass(frozen=True)
class Progress:
    """What a ``progress=`` callback receives after each batch."""

    stage: str
    iteration: int
    n_likelihood_calls: int
    logz: float
    logzerr: float


ProgressOption = bool | Callable[[Progress], object] | None
Reporter = Callable[[Callable[[], Progress]], None]


@contextmanager
def reporter(option: ProgressOption) -> Iterator[Reporter]:
    """A function that is offered each update, and computes only those that it shows."""
    if callable(option):
        callback = option

        def forward(update: Callable[[], Progress]) -> None:
            callback(update())

        yield forward
    elif option in (False, None):
        yield lambda update: None
    elif option is True:
        with _bar() as show:
            yield show
    else:
        raise InputError(f"progress must be True, False or a function, not {option!r}.")


def lowered(report: Reporter, by: float) -> Reporter:
    """A reporter whose log Z is less by so much, if that is finite."""
    by = by if math.isfinite(by) else 0.0
    return lambda update: report(lambda: replace(now := update(), logz=now.logz - by))


@contextmanager
def _bar() -> Iterator[Reporter]:
    from tqdm import tqdm

    # A log file cannot be redrawn, so it gets a whole line now and then.
    live = sys.stderr.isatty() or "ipykernel" in sys.modules
    bar = tqdm(unit=" calls", disable=not live)
    started, interval = time.monotonic(), 0.2 if live else 30.0
    shown_at, latest = started, None

    def draw(state: Progress) -> None:
        text = f"iteration {state.iteration}, log Z = {state.logz:.4f} +/- {state.logzerr:.4f}"
        if live:
            bar.set_description_str(state.stage, refresh=False)
            bar.set_postfix_str(text, refresh=False)
            bar.update(state.n_likelihood_calls - bar.n)
        else:
            elapsed = tqdm.format_interval(time.monotonic() - started)
            line = f"{state.stage} [{elapsed}]: {state.n_likelihood_calls} calls, {text}"
            print(line, file=sys.stderr, flush=True)

    def show(update: Callable[[], Progress]) -> None:
        nonlocal shown_at, latest
        latest = update
        if time.monotonic() > shown_at + interval:
            shown_at = time.monotonic()
            draw(update())

    with bar:
        yield show
        if latest is not None:
            draw(latest())
