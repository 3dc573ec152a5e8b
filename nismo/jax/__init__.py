"""Samplers for JAX models, built on blackjax, and the bridge to ``nismo.evidence``."""

from nismo.core.extras import require

require("jax", "jax")
require("blackjax", "jax")

from nismo.jax.base import Sampler  # noqa: E402
from nismo.jax.conversion import convert  # noqa: E402
from nismo.jax.mclmc import MCLMC  # noqa: E402
from nismo.jax.nested import NestedSampler  # noqa: E402
from nismo.jax.smc import TemperedSMC  # noqa: E402
from nismo.jax.target import PosteriorTarget  # noqa: E402
from nismo.results.info import MclmcInfo, NestedSamplerInfo, SmcInfo  # noqa: E402

__all__ = [
    "MCLMC",
    "MclmcInfo",
    "NestedSampler",
    "NestedSamplerInfo",
    "PosteriorTarget",
    "Sampler",
    "SmcInfo",
    "TemperedSMC",
    "convert",
]
