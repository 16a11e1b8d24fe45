"""What a primitive declares about itself, so that fusion, passes and streams need no list of primitives."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import TYPE_CHECKING

from graven_graph.sweep import Sweep

if TYPE_CHECKING:
    from graven_graph.value import Value


class Fusion(Enum):
    """The part that a primitive can play in a layer."""

    LEAF = auto()
    """Nothing computes it: it is in memory already."""
    INLINE = auto()
    """Each element is one expression, so a reader can compute it where it needs it."""
    ANCHOR = auto()
    """It has loops of its own, and the elementwise maps after it can join them as an epilogue."""
    ALONE = auto()
    """It has loops of its own, and its result is always stored."""


class Access(Enum):
    """How a primitive reads the elements of one operand."""

    IN_STEP = auto()
    """Only at the flat position that is being written."""
    ONCE = auto()
    """Each at most once, at a position that the primitive works out."""
    REPEATED = auto()
    """Some more than once, so an operand that is not stored would be computed again."""
    SPARSE = auto()
    """Only the few that the data picks, so that computing those again beats computing and storing all."""
    STORED = auto()
    """From memory: the kernel needs the operand's address."""


class Traits:
    """The defaults are safe for any primitive. Each one that it overrides allows an optimisation.

    A `position` is an index into the value's `operands`.
    """

    # Fusion.

    @property
    def fusion(self) -> Fusion:
        return Fusion.ALONE

    def access(self, position: int) -> Access:
        return Access.STORED

    @property
    def is_elementwise(self) -> bool:
        """Whether each element is a function of the operands' elements at the same place, and of tables."""
        return False

    # Streams.

    def splits_along(self, axis: int) -> bool:
        """Whether its kernel can work through this axis piece by piece."""
        return self.fusion is Fusion.INLINE

    def sweep_along(self, axis: int, position: int) -> Sweep | None:
        """The window of an operand's axis that each step along its own reads. None stands for any part."""
        return None

    def axes_in_step(self, axis: int) -> Mapping[int, int] | None:
        """By position, the operands' axes of which index `n` of its own axis needs only index `n`.

        The other operands are read whole. On some indices of those axes, the same primitive must give the
        same indices of its own. None if that is not so.
        """
        return None

    # Layouts and channels.

    def in_layout(self, axes: tuple[int, ...], convert: Callable[[Value], Value]) -> Value | None:
        """The same computation in the layout where its axis `i` is axis `axes[i]`, or None if there is none.

        `convert` gives an operand in that layout.
        """
        return None

    def keeps_channels(self, position: int) -> bool:
        """Whether each channel (the last axis) reads only that channel of the operand."""
        return False

    # Datatypes.

    @property
    def moves_data(self) -> bool:
        """Whether it only copies its operands' elements to fixed places, and so never rounds."""
        return False

    @property
    def evaluates_words(self) -> bool:
        """Whether `evaluate` takes a type that NumPy lacks as its words. If not, it is given doubles."""
        return self.moves_data

    @property
    def can_retype(self) -> bool:
        """Whether it can be rebuilt with operands of another number format."""
        return True

    @property
    def declares_result(self) -> bool:
        """Whether a field `result` gives its element type, which may then differ from its operands'."""
        return False

    @property
    def is_sum(self) -> bool:
        """Whether each element adds up many terms, and so belongs in the accumulator's type."""
        return False

    @property
    def weight_axes(self) -> Mapping[str, int]:
        """The fields that may hold weights, each with the axis along which their scale may vary."""
        return {}

    # Effects and cost.

    @property
    def is_pure(self) -> bool:
        """Whether two of it with the same fields are the same tensor, so that one can serve for both."""
        return True

    @property
    def can_fail(self) -> bool:
        """Whether computing it may end the run with an error code."""
        return False

    @property
    def macs(self) -> int:
        """Its number of multiply-accumulates."""
        return 0
