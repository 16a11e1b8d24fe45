"""What a plug-in's machine is put together from. These names stay, wherever their code moves."""

from graven_compiler.kernels.instructions.lane_rescaling import rescale_in_lanes
from graven_compiler.kernels.instructions.vectors import (
    dot_byte_pairs,
    dot_bytes,
    dot_halves,
    dot_unsigned_bytes,
    widening_multiply_add,
)
from graven_compiler.kernels.lanes import VectorLanes
from graven_compiler.kernels.outer_product import KERNELS as OUTER_PRODUCT_KERNELS
from graven_compiler.kernels.scalar_tile import KERNELS as SCALAR_TILE_KERNELS

__all__ = [
    "OUTER_PRODUCT_KERNELS",
    "SCALAR_TILE_KERNELS",
    "VectorLanes",
    "dot_byte_pairs",
    "dot_bytes",
    "dot_halves",
    "dot_unsigned_bytes",
    "rescale_in_lanes",
    "widening_multiply_add",
]
