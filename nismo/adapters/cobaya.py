"""A Cobaya model, from an output prefix, an info or the model itself."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import cobaya
import numpy as np
from cobaya.collection import SampleCollection
from cobaya.log import LoggedError
from cobaya.model import Model
from cobaya.output import OutputReadOnly
from cobaya.sampler import Sampler

from nismo.core.arrays import Array
from nismo.core.errors import InputError
from nismo.model.callable import BatchedPriorModel
from nismo.model.draws import read_draws
from nismo.model.draws.mixing import complaints
from nismo.model.fit import DeclaredPrior, Fit, Stored
from nismo.model.priors import product

BURN_IN = 0.3  # of each chain's rows, as Cobaya's and GetDist's manuals advise
MODEL_BLOCKS = ("params", "likelihood", "prior", "theory", "packages_path", "stop_at_error")


class Functions:
    """A worker builds the model again from its info, since theory codes cannot be pickled."""

    def __init__(self, model: Any) -> None:
        self.model = model if isinstance(model, Model) else _built(model)
        self.laws = product(dict(zip(self.model.prior.params, self.model.prior.pdf, strict=True)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Functions, (self.model.info(),)

    def log_prior(self, rows: Array) -> Array:
        values = self.laws.log_prob(rows)
        prior, to_input = self.model.prior, self.model.parameterization.to_input
        for k in np.flatnonzero(values > -np.inf) if prior.external else ():
            values[k] += sum(prior.logps_external(to_input(rows[k])))
        return values

    def log_likelihood(self, point: Array) -> float:
        return self.model.loglike(point, return_derived=False)


def take(model: Any, draws: Any, weights: Any) -> Fit:
    if isinstance(model, str | os.PathLike):
        prefix, model = model, _info(os.fspath(model))
        draws = prefix if draws is None else draws
    with _refusals("Cobaya could not build the model"):
        functions = Functions(model)
    laws, sampled = functions.laws, functions.model.parameterization.sampled_params_info()
    working = BatchedPriorModel(
        parameter_names=laws.names,
        log_likelihood_fn=functions.log_likelihood,
        log_prior_fn=functions.log_prior,
        vectorized=False,
        bounds=laws.bounds,
        periodic=[name for name, info in sampled.items() if info.get("periodic")],
        prior_transform=laws.transform,
    )
    found = None if draws is None else read_draws(_chains(draws), laws.names, weights)
    points = laws.transform(np.random.default_rng(0).random((4_000, working.ndim)))
    points = points if found is None else found.points
    prior = DeclaredPrior(working, points) if functions.model.prior.external else None
    if found is None:
        return Fit(working, None, weights, prior=prior)
    stored = Stored.of(found, points, absolute=True)
    return Fit(working, points, found.weights, None, prior, stored, complaints(found))


def _info(prefix: str) -> Any:
    with _refusals(f"Cobaya could not read the output {prefix!r}"):
        info = OutputReadOnly(prefix).get_updated_info()
    if info is None:
        raise InputError(
            f"A path is taken as the prefix of a Cobaya run's output, but there is no "
            f"{prefix}.updated.yaml. For chains/run.1.txt, the prefix is chains/run."
        )
    return info


def _built(info: Mapping[str, Any]) -> Any:
    return cobaya.get_model({key: info[key] for key in MODEL_BLOCKS if key in info})


def _chains(draws: Any) -> Any:
    """Cobaya's own samples as frames, cooled and less their burn-in; other draws as they are."""
    if isinstance(draws, str | os.PathLike):
        prefix = os.fspath(draws)
        with _refusals(f"Cobaya could not read the chains of {prefix!r}"):
            draws = cobaya.load_samples(prefix)
        if not any(map(len, draws)):
            raise InputError(f"The Cobaya run {prefix!r} has no samples yet.")
    if isinstance(draws, Sampler):
        draws = draws.products()
    if isinstance(draws, Mapping) and isinstance(draws.get("sample"), SampleCollection):
        draws = draws["sample"]
    chains = draws if isinstance(draws, list | tuple) else [draws]
    if not chains or not all(isinstance(chain, SampleCollection) for chain in chains):
        return draws
    chains = [chain.copy() for chain in chains if len(chain)]
    # A nested sampler's weights are not counts, and its first rows are no burn-in.
    is_mcmc = all((chain.data["weight"] % 1 == 0).all() for chain in chains)
    chains = [chain.skip_samples(BURN_IN * is_mcmc) for chain in chains]
    chains[0].reset_temperature(with_batch=chains[1:])
    frames = [c.data.assign(lp__=-c.data["minuslogpost"]) for c in chains]
    return frames if is_mcmc or len(frames) > 1 else frames[0]


@contextmanager
def _refusals(what: str) -> Iterator[None]:
    try:
        yield
    except (LoggedError, OSError, ValueError, TypeError, KeyError, ImportError) as error:
        raise InputError(f"{what}: {error}") from error
