"""The decisions from which the rest of a plan follows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from graven_graph.value import Value


@dataclass(frozen=True)
class Choices:
    """What the user asked for, and what measurements have added to that."""

    activation_bits: int
    integer_ends: bool = False
    wide: frozenset[Value] = frozenset()
    """Tensors that all their readers take at 16 bits."""
    float_steps: Mapping[Value, str] = field(default_factory=dict)
    """The reason for each, by its root."""
    narrow_weights: frozenset[Value] = frozenset()
    """The roots of the steps whose weights have 4 bits, not 8."""

    def bits_for_product(self, operand: Value) -> int:
        """As a convolution or a matrix product reads it. An integer input or output has as many."""
        return 16 if operand in self.wide else self.activation_bits
