"""Convolutions and matrix products whose sums lie in scalar registers, as on microcontrollers."""

from graven_compiler.kernels.scalar_tile import convolution, depthwise, matrix_product, winograd

KERNELS = (depthwise.KERNEL, winograd.KERNEL, convolution.KERNEL, matrix_product.KERNEL)
