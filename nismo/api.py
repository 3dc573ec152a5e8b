"""`evidence`: one call that takes any package's model, and makes every choice."""

from concurrent.futures import Executor
from typing import Any

from nismo.adapt.main import estimate
from nismo.adapters import take
from nismo.core import storage, validate
from nismo.core.progress import ProgressOption
from nismo.results.result import NISMOResult


def evidence(
    model: Any,
    draws: Any = None,
    weights: Any = None,
    *,
    logzerr: float = 0.01,
    max_likelihood_calls: int | None = None,
    max_wall_time: float | None = None,
    rng: validate.Seed = None,
    n_workers: int = 1,
    executor: Executor | None = None,
    checkpoint: storage.PathLike | None = None,
    progress: ProgressOption = False,
    improper_prior: bool = False,
    prior: Any = None,
) -> NISMOResult:
    """The evidence of a model, from its posterior draws or from its prior.

    It fits a Morph, improves it with pilot calls while that pays, freezes it, and makes as many
    draws as the pilots say that ``logzerr`` needs. Only those draws enter the estimate.

    Parameters
    ----------
    model
        A ``CallableModel``; a model of BridgeStan, PyMC, bambi, NumPyro or Cobaya; a Cobaya info or
        output prefix; a JAX target; or a bilby likelihood.
    draws
        Posterior draws: an array, a dict, a DataFrame, or another package's result. They need
        only be roughly right. None explores from the model's ``prior_transform``.
    weights
        One weight a draw.
    logzerr
        The standard error of log Z to aim below. ``success`` says whether it was reached.
    max_likelihood_calls
        A hard limit on all calls, pilots and checks included. Without it the last stage ends
        after two million calls, or sooner if ``logzerr`` is plainly out of reach.
    max_wall_time
        A limit in seconds; the stages before the last take at most half.
    rng
        A seed or a NumPy generator.
    n_workers, executor, checkpoint
        As in ``NISMOSampler``.
    progress
        True for a bar, or a function that takes a ``Progress`` record.
    improper_prior
        Take the prior's density as it is written, although it has no integral. Only a Bayes
        factor between models that share that prior has a meaning.
    prior
        For Stan: the same program with its likelihood switched off, or the data that do that, as
        in ``{"prior_only": 1}``. Log Z is then for the normalised prior.
    """
    return estimate(
        take(model, draws, weights, prior),
        logzerr=logzerr,
        max_likelihood_calls=max_likelihood_calls,
        max_wall_time=max_wall_time,
        rng=rng,
        n_workers=n_workers,
        executor=executor,
        checkpoint=checkpoint,
        progress=progress,
        improper_prior=improper_prior,
    )
