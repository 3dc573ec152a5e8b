"""Bayesian evidence with an honest error bar, from posterior draws and a likelihood."""

from nismo import bilby as bilby  # not in __all__, where it would shadow the library
from nismo import history, plots
from nismo.api import evidence
from nismo.core.candidates import Candidates
from nismo.core.errors import (
    InputError,
    MissingExtraError,
    ModelError,
    NISMOError,
    NISMOWarning,
    StorageError,
    WorkerError,
)
from nismo.core.progress import Progress
from nismo.core.storage import load
from nismo.model.callable import CallableModel
from nismo.morph.proposal import MorphProposal
from nismo.nested.schemes.ensemble import EnsembleWalk
from nismo.nested.schemes.metropolis import MetropolisWalk
from nismo.nested.stopping import (
    LiveESS,
    LogZError,
    RemainingFraction,
    RemainingLogZ,
    StableLogZ,
    StoppingPolicy,
)
from nismo.results.comparison import Comparison, ModelScore, compare
from nismo.results.info import MclmcInfo, NestedSamplerInfo, SmcInfo
from nismo.results.merging import merge
from nismo.results.result import Check, NISMOResult, __version__
from nismo.sampler import NISMOSampler

__all__ = [
    "CallableModel",
    "Candidates",
    "Check",
    "Comparison",
    "EnsembleWalk",
    "InputError",
    "LiveESS",
    "LogZError",
    "MclmcInfo",
    "MetropolisWalk",
    "MissingExtraError",
    "ModelError",
    "ModelScore",
    "MorphProposal",
    "NISMOError",
    "NISMOResult",
    "NISMOSampler",
    "NISMOWarning",
    "NestedSamplerInfo",
    "Progress",
    "RemainingFraction",
    "RemainingLogZ",
    "SmcInfo",
    "StableLogZ",
    "StoppingPolicy",
    "StorageError",
    "WorkerError",
    "__version__",
    "compare",
    "evidence",
    "history",
    "load",
    "merge",
    "plots",
]
