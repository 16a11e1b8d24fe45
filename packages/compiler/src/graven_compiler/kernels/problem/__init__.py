"""What a layer computes, worked out once and with no knowledge of a machine."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from graven_compiler.kernels.problem.contraction import Contraction
from graven_compiler.kernels.problem.epilogue import Epilogue
from graven_compiler.kernels.problem.geometry import Geometry
from graven_graph import Conv, Layer, Sliding, Value


@dataclass(frozen=True)
class Problem:
    """What kernels plan for. `dataclasses.replace` gives it for other rows, and shares the analysis."""

    layer: Layer
    epilogue: Epilogue
    _contraction: Contraction | None
    rows_per_call: int | None = None
    """In a stream, how many rows (axis 1) each call computes."""
    tasks: int = 1
    """How many may share a call. A plan may suit its loops to them, but not the order of its sums."""

    @staticmethod
    def of(layer: Layer, peers: Sequence[Conv] = ()) -> Problem:
        """`Contraction` explains `peers`."""
        contraction = Contraction(layer, peers) if isinstance(layer.anchor, Conv) else None
        return Problem(layer, Epilogue(layer), contraction)

    @property
    def anchor(self) -> Value:
        return self.layer.anchor

    @property
    def is_empty(self) -> bool:
        """Whether the result or an operand has no elements. Such a layer is left to the generic kernels."""
        return any(each.size == 0 for each in (self.anchor, *self.anchor.operands))

    @property
    def is_convolution(self) -> bool:
        return self._contraction is not None and not self.is_empty

    @property
    def contraction(self) -> Contraction:
        assert self._contraction is not None
        return self._contraction

    @property
    def unscaled(self) -> Problem:
        """With `Contraction.unscaled`."""
        return replace(self, _contraction=self.contraction.unscaled)

    @property
    def geometry(self) -> Geometry:
        anchor = self.layer.anchor_as(Sliding)
        return Geometry(anchor, self.rows_per_call or anchor.shape[1], reads_ring=self.rows_per_call == 1)
