"""Any machine with a C compiler, of either byte order. Its code is ISO C99."""

from dataclasses import replace

import graven_ir as ir
from graven_codegen import GENERIC_LEVEL, Form
from graven_compiler.kernels.machine import Goal, Machine, ScalarUnit, machine
from graven_compiler.kernels.plan import Kernel
from graven_compiler.kernels.problem import Problem
from graven_compiler.kernels.scalar_tile import convolution, depthwise, matrix_product
from graven_compiler.kernels.scalar_tile.plain import DotTile, UnsignedDotTile, WidenedDotTile
from graven_compiler.kernels.scalar_tile.tiles import ScalarTile
from graven_graph import Constant
from graven_target import Features

# Integer tiles fit the 14 registers of a small Arm core, and float tiles eight vectors of 128 bits.
_WIDENED = WidenedDotTile(4, 2, 1), WidenedDotTile(2, 2, 1)
_SCALARS = ScalarUnit(
    registers=14,
    has_floats=True,
    is_plain_c=True,
    byte_tiles=(*_WIDENED, UnsignedDotTile(1, 4, 1), DotTile(1, 4, 1)),
    tiles_by_sum={
        ir.INT32: (*_WIDENED, DotTile(1, 4, 1)),
        ir.INT64: (DotTile(1, 2, 1),),
        ir.FLOAT32: (ScalarTile(2, 16, 2), ScalarTile(1, 32, 2)),
    },
)


def _without_narrow_floats(kernel: Kernel) -> Kernel:
    """Compilers vectorise their decoding in the loops of the generic kernels, but not in a tile."""

    def is_for(problem: Problem, goal: Goal) -> bool:
        if not kernel.is_for(problem, goal):
            return False
        conv = problem.contraction.conv
        return conv.dtype.is_integer or isinstance(conv.weights, Constant)

    return replace(kernel, is_for=is_for, is_large=True)


_KERNELS = (*map(_without_narrow_floats, (depthwise.KERNEL, convolution.KERNEL)), matrix_product.KERNEL)


@machine("portable", level=GENERIC_LEVEL)
def describe(features: Features) -> Machine:
    return Machine(
        kernels=_KERNELS,
        scalars=_SCALARS,
        spellings={"reread": lambda _: Form("copy", statements="volatile $T copy = $0;")},
        has_ample_memory=features.pointer_bits == 64,
    )
