"""The errors that snnkit raises. Each message is one line that names its cause."""


class SnnkitError(Exception):
    """The base of every error that bad input or a failed check raises."""


class NetworkError(SnnkitError, ValueError):
    """A network breaks a rule of the graph or a limit of the chip."""


class DataError(SnnkitError, ValueError):
    """Data is missing, damaged, or does not fit the model."""


class MissingSplitError(DataError):
    """A data set lacks the split that was asked for."""


class OptionError(SnnkitError, ValueError):
    """An option has a value that it cannot take."""


class ModelFileError(SnnkitError):
    """A file is not a model that this version can open."""


class OutputError(SnnkitError):
    """An output cannot be written."""


class ConversionError(SnnkitError):
    """A DNN cannot be read, or cannot be converted as asked."""


class BackendError(SnnkitError):
    """A back end is missing or has failed."""


class SnnkitWarning(UserWarning):
    """A result was computed as asked, but there is reason to doubt it."""


class TrainingError(SnnkitError):
    """A network cannot learn as it is set up."""
