"""The registry of other packages' models. An adapter is imported when it is first needed."""

import os
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

from nismo.core.errors import InputError
from nismo.core.extras import classes, require
from nismo.model.callable import CallableModel
from nismo.model.fit import Fit
from nismo.model.simplexes import lifted

Test = Callable[[Any, Any], bool]


def _is(kind: str) -> Test:
    return lambda model, draws: kind in classes(model)


def _is_cobaya(model: Any, draws: Any) -> bool:
    is_info = isinstance(model, Mapping) and "likelihood" in model
    return is_info or isinstance(model, str | os.PathLike) or "cobaya.Model" in classes(model)


def _is_numpyro(model: Any, draws: Any) -> bool:
    is_function = callable(model) and not hasattr(model, "log_likelihood")
    return "numpyro.MCMC" in classes(draws if is_function else model)


# The library, which is also the extra's name; the test for its objects; and a module whose
# ``take(model, draws, weights)`` returns a ``Fit``. The first that applies is used.
ADAPTERS: tuple[tuple[str, Test, str], ...] = (
    ("stan", _is("bridgestan.StanModel"), "nismo.adapters.stan"),
    ("pymc", _is("pymc.Model"), "nismo.adapters.pymc"),
    ("bambi", _is("bambi.Model"), "nismo.adapters.bambi"),
    ("cobaya", _is_cobaya, "nismo.adapters.cobaya"),
    ("bilby", _is("bilby.Likelihood"), "nismo.bilby.analysis"),
    ("numpyro", _is_numpyro, "nismo.jax.from_numpyro"),
    ("jax", lambda model, draws: hasattr(model, "log_likelihood"), "nismo.jax.conversion"),
)


def take(model: Any, draws: Any, weights: Any, prior: Any = None) -> Fit:
    """Any supported model and its draws."""
    extra, module = next(((e, m) for e, test, m in ADAPTERS if test(model, draws)), ("", ""))
    if prior is not None and extra != "stan":
        raise InputError("prior= is for Stan programs. Any other model already has its prior.")
    if isinstance(model, CallableModel):
        return Fit(model, draws, weights, automatic_gradient=False)
    if not module:
        raise InputError(
            "model must be a nismo.CallableModel, a bridgestan.StanModel, a model of PyMC, bambi, "
            "Cobaya or JAX, a NumPyro model with its MCMC, or a bilby likelihood; not "
            f"{type(model).__name__}."
        )
    require("bridgestan" if extra == "stan" else extra, extra)
    options = {} if prior is None else {"prior": prior}
    return lifted(import_module(module).take(model, draws, weights, **options))
