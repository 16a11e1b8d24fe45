"""The types that scalar registers multiply."""

from __future__ import annotations

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.machine import ScalarUnit
from graven_compiler.kernels.plan import decline_unless
from graven_compiler.kernels.problem import Problem
from graven_compiler.kernels.problem.contraction import Contraction

_NARROW = (ir.INT8, ir.INT16)


def decline_other_operands(problem: Problem, unit: ScalarUnit) -> None:
    contraction = problem.contraction
    of = contraction.conv.dtype
    decline_unless(of in (ir.INT32, ir.INT64, ir.FLOAT32), f"it has no form for sums of {of}")
    if of == ir.FLOAT32:
        decline_unless(unit.has_floats, "the machine has no floating-point unit")
        contraction.decline_unless_types((ir.FLOAT32,), (ir.FLOAT32, ir.INT8))
    else:
        contraction.decline_unless_types(_NARROW, _NARROW)
    contraction.decline_unless_padding_can_be_multiplied(problem.geometry.is_padded)


def has_byte_inputs(contraction: Contraction) -> bool:
    return contraction.conv.source.dtype == ir.INT8 and contraction.sum_type == ir.INT32


def has_byte_operands(contraction: Contraction) -> bool:
    return has_byte_inputs(contraction) and contraction.weights_and_offsets[0].dtype == np.int8
