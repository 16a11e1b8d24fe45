"""The types that scalar registers multiply."""

from __future__ import annotations

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.machine import ScalarUnit
from graven_compiler.kernels.plan import decline_unless
from graven_compiler.kernels.problem import Problem
from graven_compiler.kernels.problem.contraction import INT4, Contraction, is_costly_to_decode
from graven_graph import Array, is_updatable

_NARROW = (ir.INT8, ir.INT16)
_MOST_SUMMED_INPUTS = 1 << 16


def decline_other_operands(problem: Problem, unit: ScalarUnit) -> None:
    contraction = problem.contraction
    of = contraction.conv.dtype
    decline_unless(of in (ir.INT32, ir.INT64, ir.FLOAT32), f"it has no form for sums of {of}")
    if of == ir.FLOAT32:
        decline_unless(unit.has_floats, "the machine has no floating-point unit")
        stored = contraction.weights.dtype
        decline_unless(not is_costly_to_decode(stored), f"its tiles would decode {stored} too often")
        readable = (stored,) if stored.bits in (8, 16, 32) else (INT4,)
        contraction.decline_unless_types((ir.FLOAT32,), readable, has_nibbles=True)
        contraction.decline_unless_scales_are_plain()
    elif contraction.nibbles_and_offsets is None:
        contraction.decline_unless_types(_NARROW, _NARROW)
    else:
        source = contraction.conv.source.dtype
        decline_unless(source in _NARROW, f"it has no form for {source} by weights of 4 bits")
        is_summable = contraction.terms <= _MOST_SUMMED_INPUTS or not contraction.nibbles_and_offsets[1].any()
        decline_unless(is_summable, "the sum of a window, for the weights' zero points, may not fit 32 bits")
    contraction.decline_unless_padding_can_be_multiplied(problem.geometry.is_padded)


def has_byte_inputs(contraction: Contraction) -> bool:
    return contraction.conv.source.dtype == ir.INT8 and contraction.sum_type == ir.INT32


def has_byte_weights(contraction: Contraction) -> bool:
    """Whether they are integers of at most eight bits, once any offsets are taken off."""
    return contraction.conv.dtype.is_integer and filters_and_offsets(contraction)[0].dtype == np.int8


def has_byte_operands(contraction: Contraction) -> bool:
    return has_byte_inputs(contraction) and has_byte_weights(contraction)


def filters_and_offsets(contraction: Contraction) -> tuple[Array, Array]:
    """In as few bits as the model has them."""
    return contraction.nibbles_and_offsets or contraction.weights_and_offsets


def may_gain_offsets(contraction: Contraction) -> bool:
    """Whether the weights have zero points, which an update may move."""
    return is_updatable() and contraction.weights.dtype == ir.INT16 and has_byte_weights(contraction)
