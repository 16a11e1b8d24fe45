"""The refusals of the Python API and the command line."""

from graven_runtime import GravenError


class OptionError(GravenError, ValueError):
    """An option that is unknown, or whose value makes no sense."""


class InputError(GravenError, ValueError):
    """Arrays that a model cannot take, or a file that does not hold them."""


class VerificationError(GravenError):
    """The C could not be compared with a reference, so nothing is known of whether they agree."""


class BoardError(GravenError):
    """The board on `--port` cannot be reached or trusted, so nothing is known of the model's C."""
