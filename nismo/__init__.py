"""Bayesian evidence with an honest error bar, from posterior draws and a likelihood."""

from nismo.candidates import Candidates
from nismo.errors import (
    InputError,
    MissingExtraError,
    ModelError,
    NISMOError,
    NISMOWarning,
    StorageError,
    WorkerError,
)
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
    "EnsembleWalk",
    "InputError",
    "LiveESS",
    "LogZError",
    "MetropolisWalk",
    "MissingExtraError",
    "ModelError",
    "MorphProposal",
    "NISMOError",
    "NISMOResult",
    "NISMOSampler",
    "NISMOWarning",
    "Progress",
    "RemainingFraction",
    "RemainingLogZ",
    "StableLogZ",
    "StoppingPolicy",
    "StorageError",
    "WorkerError",
    "__version__",
    "load",
]
