"""Convolutions and matrix products whose lanes are output channels, for vector units such as AVX2 and NEON.

A layer with a window reads its source through a band, in which padding and conversion are done already, and
keeps the totals of a tile of pixels in registers.
"""

from graven_compiler.kernels import banded, fourier, maps, pooling, reductions
from graven_compiler.kernels.generic import decoded_tiles
from graven_compiler.kernels.outer_product import (
    convolution,
    depthwise,
    few_outputs,
    matrix_product,
    stored_rows,
    winograd,
)

KERNELS = (
    decoded_tiles.IN_REGISTERS,
    few_outputs.KERNEL,
    depthwise.KERNEL,
    winograd.KERNEL,
    convolution.KERNEL,
    stored_rows.KERNEL,
    matrix_product.KERNEL,
    maps.IN_LANES,
    pooling.IN_LANES,
    reductions.IN_LANES,
    fourier.IN_LANES,
    banded.IN_LANES,
)
"""All that a machine with such a vector unit needs."""
