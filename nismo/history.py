"""The public names of the records in ``result.nested`` and ``result.history``."""

from nismo.results.history import BatchHistory, History, NestedRun

__all__ = ["BatchHistory", "History", "NestedRun"]
