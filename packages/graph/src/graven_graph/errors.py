"""Refusals of the graph layer, and the limits past which it refuses."""

from graven_runtime import GravenError

MAX_RANK = 24
MAX_TENSOR_BYTES = 2**31 - 1
"""Elements are indexed, and workspaces measured, in 32 bits."""


class GraphError(GravenError, ValueError):
    """Operands that do not fit an operation, or a tensor past a limit."""


class IndexOutOfRangeError(GraphError):
    """What evaluation raises where the compiled model would return its error code."""


class TooManyRowsError(GraphError):
    """Likewise, for a length that depends on the data and exceeds the user's bound."""


class UnsupportedError(GravenError):
    """An operator raises this for a valid node that it cannot compile. The message is the reason."""


class FormatRangeError(GraphError):
    """A constant that the chosen number format cannot hold."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise GraphError(message)
