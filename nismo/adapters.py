"""The registry of other packages' models. An adapter is imported when it is first needed."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from nismo.core.errors import InputError
from nismo.model.callable import CallableModel


def _is_jax(model: Any, draws: Any) -> bool:
    return any(hasattr(x, name) for x in (model, draws) for name in ("log_likelihood", "sampler"))


# Each module has ``convert(model, draws)``, and comes with the test for its objects.
ADAPTERS: dict[str, Callable[[Any, Any], bool]] = {"nismo.jax": _is_jax}


def convert(model: Any, draws: Any) -> tuple[CallableModel, Any]:
    """Any supported model as a ``CallableModel``, and its draws."""
    if isinstance(model, CallableModel):
        return model, draws
    for module, recognises in ADAPTERS.items():
        if recognises(model, draws):
            return import_module(module).convert(model, draws)
    raise InputError(f"model must be a nismo.CallableModel, not {type(model).__name__}.")
