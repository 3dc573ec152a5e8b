"""Bayesian evidence with an honest error bar, from posterior draws and a likelihood."""

from nismo import bilby as bilby  # not in __all__, where it would shadow the library
from nismo import plots
from nismo.candidates import Candidates
from nismo.comparison import Comparison, ModelScore, compare
from nismo.driver import evidence
from nismo.errors import (
    InputError,
    MissingExtraError,
    ModelError,
    NISMOError,
    NISMOWarning,
    StorageError,
    WorkerError,
)
from nismo.info import MclmcInfo, NestedSamplerInfo, SmcInfo
from nismo.merging import merge
from nismo.model import CallableModel
from nismo.morph.proposal import MorphProposal
from nismo.progress import Progress
from nismo.result import Check, NISMOResult, __version__
from nismo.sampler import NISMOSampler
from nismo.schemes.ensemble import EnsembleWalk
from nismo.schemes.metropolis import MetropolisWalk
from nismo.stopping import (
    LiveESS,
    LogZError,
    RemainingFraction,
    RemainingLogZ,
    StableLogZ,
    StoppingPolicy,
)
from nismo.storage import load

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
    "load",
    "merge",
    "plots",
]
