"""Import an optional dependency, or name the extra that installs it."""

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
