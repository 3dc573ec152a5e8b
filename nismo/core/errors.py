"""The package's errors and its one warning."""


class NISMOError(Exception):
    """Base class of every error that the package raises."""


class InputError(NISMOError, ValueError):
    """A setting, an array or a set of draws cannot be used."""


class ModelError(NISMOError, ValueError):
    """The likelihood, the prior or q0 returned something that cannot be used."""


class WorkerError(NISMOError, RuntimeError):
    """A worker raised an exception or died."""


class StorageError(NISMOError, OSError):
    """A saved file or a checkpoint cannot be read or written."""


class MissingExtraError(NISMOError, ImportError):
    """A feature needs a package that is not installed."""


class NISMOWarning(UserWarning):
    """A result failed a check, or a checkpoint could not be written."""
