"""Winograd's F(2x2, 3x3) in float32: 16 products for a tile of 2x2 outputs, where a direct sum takes 36.

A tile's 4x4 inputs and each filter are transformed into 16 *places*. Each place is then a matrix product of
its own, tiles by inputs by outputs, and the 16 sums of a tile are transformed into its outputs.
"""

from graven_compiler.kernels.outer_product.winograd.convolution import KERNEL

__all__ = ["KERNEL"]
