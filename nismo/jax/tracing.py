"""A user's function as an argument of compiled code.

``jax.jit`` remembers a function by identity, so it would go on using data that have since been
changed. Tracing again costs milliseconds. The arrays that the function reads become arguments,
and compiled code is reused for as long as the rest of the trace is the same.
"""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.extend
import numpy as np

from nismo.core.errors import ModelError, NISMOError
from nismo.jax.precision import float64

core: Any = jax.extend.core  # the names that it exports to type checkers vary between versions


@dataclass(frozen=True)
class Program:
    """A trace, which compares equal to another of the same function with the same content."""

    identity: tuple[int, ...]
    digest: bytes
    jaxpr: Any = field(compare=False)
    source: Any = field(compare=False)  # kept alive so that its id cannot be reused


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Traced:
    """A function of one array."""

    constants: list[Any]
    program: Program = field(metadata={"static": True})

    def __call__(self, argument: Any) -> Any:
        closed = core.ClosedJaxpr(self.program.jaxpr, self.constants)
        return core.jaxpr_as_fun(closed)(argument)[0]


def trace(name: str, function: Callable[[Any], Any], example: Any, source: Any) -> Traced:
    """Trace ``function``, which is the user's ``source`` or wraps it."""
    try:
        with float64():
            # A new function each time, since JAX would remember an old one's trace.
            closed = jax.make_jaxpr(lambda argument: function(argument))(example)
            constants = [jax.device_put(value) for value in closed.consts]
    except NISMOError:
        raise
    except (TypeError, ValueError, IndexError, NotImplementedError) as error:
        raise ModelError(
            f"JAX could not trace {name} on an argument of shape {example.shape}. Write it with "
            f"jax.numpy, for one point, and with no Python branch on a value. It raised: {error}"
        ) from error
    digest = hashlib.sha256(str(closed.jaxpr).encode())
    for value in _embedded(closed.jaxpr):
        is_key = jax.numpy.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key)
        digest.update(np.asarray(jax.random.key_data(value) if is_key else value).tobytes())
    # A bound method is a new object at every access.
    identity = tuple(id(getattr(source, part, source)) for part in ("__self__", "__func__"))
    return Traced(constants, Program(identity, digest.digest(), closed.jaxpr, source))


def _embedded(jaxpr: Any) -> Iterator[Any]:
    """The values that are part of a trace, and that its text may leave out."""
    for equation in jaxpr.eqns:
        yield from (atom.val for atom in equation.invars if isinstance(atom, core.Literal))
        for parameter in equation.params.values():
            for inner in parameter if isinstance(parameter, tuple) else (parameter,):
                if isinstance(inner, core.ClosedJaxpr | core.Jaxpr):
                    yield from getattr(inner, "consts", ())
                    yield from _embedded(getattr(inner, "jaxpr", inner))
