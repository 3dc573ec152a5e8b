"""The evidence of a bilby analysis, from its result or as its sampler."""

from nismo.bilby.analysis import evidence, to_model

__all__ = ["evidence", "to_model"]
