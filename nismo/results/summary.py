"""What a summary says of a run's findings, from the result's ``info``."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np


def findings(info: Mapping[str, Any]) -> Iterator[str]:
    yield from map(printable, info.get("remarks", ()))
    if log_mass := info.get("log_prior_mass"):
        mass = with_error(log_mass, info["log_prior_mass_err"])
        yield f"The log of the prior's integral is {mass}, and the prior was divided by it."
    if info.get("improper_prior"):
        yield "The prior is improper, so log Z has an arbitrary constant."
    if phrases := info.get("symmetries"):
        log_count = info["log_copies"]
        count = (
            f"{np.exp(log_count):,.0f}" if log_count < 20 else f"10^{log_count / np.log(10):.0f}"
        )
        more = [f"and {len(phrases) - 3} more"] * (len(phrases) > 4)
        listed = printable("; ".join([*phrases[: 3 if more else 4], *more]))
        yield f"Symmetries make {count} copies of each point, and all are counted: {listed}."
    if hubs := info.get("hubs"):
        named = printable(", ".join(hubs[:6])) + ", ..." * (len(hubs) > 6)
        count = f"{len(hubs)} hub" + "s" * (len(hubs) > 1)
        yield f"The other parameters were drawn given {count}: {named}."
    elif "hubs" in info:
        yield "The draws started from a Gaussian that was fitted to the gradients."
    if steps := info.get("annealing_steps"):
        yield f"Each draw was annealed in {steps:,} steps."
    if n_undefined := info.get("n_undefined"):
        yield f"{n_undefined:,} probes far from the posterior gave NaN, and counted as zero."


def caveats(info: Mapping[str, Any]) -> Iterator[str]:
    if basin := info.get("smallest_basin"):
        share = f"{100 * basin:.2g}%" if basin < 0.995 else "all"
        yield f"The search could have missed a peak whose basin is less than {share} of the prior."
    if unchecked := info.get("unchecked"):
        yield f"Not checked: {'; '.join(unchecked)}."


def with_error(value: float, error: float) -> str:
    """A value and its error, to the error's second digit."""
    digits = int(np.clip(1 - np.floor(np.log10(error)), 0, 8)) if 0 < error < np.inf else 4
    return f"{value:.{digits}f} +/- {error:.{digits}f}"


def printable(name: str) -> str:
    """A name with its control characters spelt out, so that it stays on one line."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in name)
