"""Report a run's progress to a bar or a callback."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Protocol

from nismo.core.errors import InputError


@dataclass(frozen=True)
class Progress:
    """What a ``progress=`` callback receives after each batch.

    ``evidence`` sends the stage ``"plan"`` before its last stage, with the calls and the seconds
    that it expects that to take.
    """

    stage: str
    iteration: int
    n_likelihood_calls: int
    logz: float
    logzerr: float
    expected_calls: int | None = None
    expected_seconds: float | None = None

    def counted(self, total: int, cost: int) -> "Progress":
        """The same in the user's calls, of which each of these stands for several."""
        expected = self.expected_calls and cost * self.expected_calls
        return replace(self, n_likelihood_calls=total, expected_calls=expected)


ProgressOption = bool | Callable[[Progress], object] | None
LONG = 5.0  # seconds of a last stage, from which the bar announces it


class Reporter(Protocol):
    def __call__(self, update: Callable[[], Progress], urgent: bool = False) -> None: ...


def silent(update: Callable[[], Progress], urgent: bool = False) -> None:
    """Shows nothing."""


@contextmanager
def reporter(option: ProgressOption) -> Iterator[Reporter]:
    """A function that is offered each update, and computes only those that it shows."""
    if callable(option):
        callback = option

        def forward(update: Callable[[], Progress], urgent: bool = False) -> None:
            callback(update())

        yield forward
    elif option in (False, None):
        yield silent
    elif option is True:
        with _bar() as show:
            yield show
    else:
        raise InputError(f"progress must be True, False or a function, not {option!r}.")


def lowered(report: Reporter, by: float) -> Reporter:
    """A reporter whose log Z is less by so much, if that is finite."""
    by = by if math.isfinite(by) else 0.0
    return changed(report, lambda now: replace(now, logz=now.logz - by))


def changed(report: Reporter, change: Callable[[Progress], Progress]) -> Reporter:
    return lambda update, urgent=False: report(lambda: change(update()), urgent)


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

    def announce(plan: Progress) -> None:
        calls, seconds = plan.expected_calls or 0, plan.expected_seconds or 0
        if seconds > LONG:
            expected = f"{calls:,} calls, in about {tqdm.format_interval(seconds)}"
            bar.write(f"The last stage will take {expected}.", file=sys.stderr)

    def show(update: Callable[[], Progress], urgent: bool = False) -> None:
        nonlocal shown_at, latest
        latest = update
        if urgent:
            announce(update())
        elif time.monotonic() > shown_at + interval:
            shown_at = time.monotonic()
            draw(update())

    with bar:
        yield show
        if latest is not None:
            draw(latest())
