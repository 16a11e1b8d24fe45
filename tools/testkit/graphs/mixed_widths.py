"""Seeded layers with weights of 4 bits, activations of 16, or two computed matrices."""

import numpy as np

import graven_ir as ir
from graven_graph import Rounding, Sweep, integer_conv, ops, rescale, rescale_long, saturate
from testkit.graphs.random_layers import RandomLayers

KINDS = ("plain", "depthwise", "pointwise", "grouped")


class MixedWidthLayers(RandomLayers):
    def __init__(self, seed, weight_bits):
        super().__init__(seed)
        self.weight_bits = weight_bits

    def weights(self, shape):
        """With their zero points."""
        count = 1 << self.weight_bits
        of, least = self.pick(*[("int", -count // 2)] * 2, ("uint", 0))
        numbers, zero_points = (
            self.random.integers(least, least + count, size) for size in (shape, shape[0])
        )
        middle = least + count // 2
        return ops.constant(numbers, f"{of}{self.weight_bits}"), self.pick(middle, middle, zero_points)

    def integer_conv(self, x, shape, sweeps, groups):
        spread = np.sqrt(np.prod(shape[1:])) * 2 ** (self.weight_bits + x.dtype.bits) / 12
        bias = self.random.normal(0, spread / 2, shape[0]).round()
        # So large a bias leaves no room for sums that are held 16 times too large.
        bias[0] = self.pick(*[bias[0]] * 5, 2**28)
        is_wide = x.dtype == ir.INT16
        of = self.pick(ir.INT32, ir.INT32, ir.INT64) if is_wide else ir.INT32
        zero_point = self.pick(0, self.zero_point(x.dtype)) if is_wide else self.zero_point(x.dtype)
        total = integer_conv(
            x, zero_point, *self.weights(shape), ops.constant(bias, of), sweeps, groups=groups, result=of
        )
        if not is_wide:
            return self.quantized(total, self.scales(50 / spread, shape[0]), ir.INT8)
        scales = np.minimum(self.scales(12000 / spread, shape[0]), 3)
        scaled = (
            rescale_long(total, scales) if of == ir.INT64 else rescale(total, scales, self.pick(*Rounding))
        )
        zero_point = self.pick(0, 0, self.zero_point(ir.INT16))
        low, high = self.pick((None, None), (zero_point, None), (zero_point, min(zero_point + 9000, 32767)))
        return saturate(scaled + zero_point, ir.INT16, low, high)

    def add_each_kind(self, of):
        for kind in KINDS:
            depth = self.pick(1, 3, 4, 6, 9, *[16, 37] * (kind not in ("plain", "grouped")))
            self.outputs.append(
                self.layer(kind, self.image([1, self.between(1, 3), self.between(1, 7), depth], of))
            )
        self.outputs.append(self.layer("pointwise", self.image([1, 1, 1, self.pick(7, 24, 50)], of)))

    def add_long_sums(self, pixels):
        """Sums that may exceed 32 bits, if nibbles count 16 times."""
        reach, depth = 1 << self.weight_bits - 1, self.pick(610, 613)
        numbers = self.random.choice([-reach, reach - 1], (3, 1, 1, depth))
        numbers[0] = -reach
        weights = ops.constant(numbers, f"int{self.weight_bits}")
        x = ops.minimum(self.image([1, 1, pixels, depth], ir.INT16), -30000)
        self.outputs.append(integer_conv(x, 0, weights, 0, None, [Sweep()] * 2, result=ir.INT64))

    def add_matrix_product(self, rows, depth, columns):
        """The right one is read through a transpose, as attention's keys are."""
        left, right = (
            ops.cast(self.image([2, extent, depth]), ir.INT16) - self.zero_point(ir.INT8)
            for extent in (rows, columns)
        )
        total = ops.matmul(left, ops.transpose(right, [0, 2, 1]))
        self.outputs.append(self.quantized(total, 0.003 / np.sqrt(depth), ir.INT8))
