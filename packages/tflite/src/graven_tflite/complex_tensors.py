"""Tensors of complex64. Each is held as float32 with a further axis: the real and the imaginary part."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import graven_ir as ir
from graven_graph import Value, ops
from graven_graph.bounded import PADDING_MATTERS, Bounded, padded_of
from graven_graph.frontend import require_supported
from graven_tflite.structure import Declaration, Instruction
from graven_tflite.tensors import Tensor

_ON_EACH_PART = frozenset(
    """ADD BROADCAST_TO CAST CONCATENATION EXPAND_DIMS GATHER GATHER_ND PACK PAD RESHAPE REVERSE_V2 SHAPE
    SLICE SPLIT SPLIT_V SQUEEZE STRIDED_SLICE SUB TILE TRANSPOSE UNPACK""".split()  # noqa: SIM905
)
"""Operators that do to complex numbers what they do to both parts. A real result is that of the real part."""


def by_parts(
    apply: Callable[[Instruction, Sequence[Tensor | None]], Sequence[Value | Bounded]],
    instruction: Instruction,
    inputs: Sequence[Tensor | None],
) -> list[Value]:
    """An operator on real numbers, applied to complex ones. Readers take the parts apart again at no cost."""
    require_supported(instruction.operator in _ON_EACH_PART, "it is not supported on complex64")
    require_supported(not any(each and each.extents for each in inputs), PADDING_MATTERS)
    on_reals = replace(instruction, outputs=tuple(map(_real_twin, instruction.outputs)))

    def part_of(tensor: Tensor | None, part: int) -> Tensor | None:
        if tensor is None or not tensor.declaration.is_complex:
            return tensor
        return Tensor(_real_twin(tensor.declaration), tensor.value[..., part])

    reals, imaginaries = (apply(on_reals, [part_of(each, part) for each in inputs]) for part in range(2))
    require_supported(not any(isinstance(each, Bounded) for each in reals), PADDING_MATTERS)
    results = zip(instruction.outputs, map(padded_of, reals), map(padded_of, imaginaries), strict=False)
    return [ops.stack([real, imag], -1) if output.is_complex else real for output, real, imag in results]


def _real_twin(tensor: Declaration) -> Declaration:
    return replace(tensor, dtype=ir.FLOAT32, type_name="float32") if tensor.is_complex else tensor
