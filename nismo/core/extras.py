"""Recognise an optional dependency's objects, and import it or name the extra that installs it."""

from importlib import import_module
from typing import Any

from nismo.core.errors import MissingExtraError


def require(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This feature needs {module}, which could not be imported ({error}). Install the "
            f"'{extra}' extra: run `pip install \".[{extra}]\"` in the NISMO checkout."
        ) from error


def classes(value: Any) -> list[str]:
    """Its class and that one's bases, each as ``package.Class``; this imports nothing."""
    return [f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in type(value).__mro__]
