"""Convolutions whose lanes run along the depth, for Helium, the vector extension of the Cortex-M55 and M85.

Helium sums 16 products of bytes into a scalar register, and has only eight vector registers. So a convolution
works on a strip of pixels in three steps, each of which has the registers to itself: its windows are laid
out in an im2col buffer, tiles in assembly leave their sums in scratch, and the epilogue runs over the sums.
"""

from graven_compiler.kernels.inner_product import convolution, depthwise, matrix_product

KERNELS = (depthwise.KERNEL, convolution.KERNEL, matrix_product.KERNEL)
