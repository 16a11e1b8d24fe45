import numpy as np
import pytest

import graven_ir as ir
from graven_compiler.kernels.problem.epilogue import Epilogue
from graven_graph import Graph, Rounding, Sweep, fuse, ops, rescale, saturate
from graven_graph.passes import fuse_requantizations

BIAS = np.array([1, 2, 3])


def convolution(of=ir.INT8):
    weights = ops.constant(np.arange(12).reshape(3, 1, 1, 4), of)
    return ops.conv(ops.placeholder("x", (1, 2, 2, 4), of), weights, [Sweep(), Sweep()])


def epilogue_of(total, root):
    (layer,) = fuse(fuse_requantizations(Graph((total.source,), (root,))).outputs)
    return layer.root, Epilogue(layer)


@pytest.mark.parametrize(
    "biased",
    [lambda x: x + BIAS, lambda x: ops.constant(BIAS, ir.INT32) + x, lambda x: x - -BIAS],
    ids=["added", "added to", "subtracted"],
)
def test_a_requantization_gives_its_constants(biased):
    total = convolution()
    scaled = rescale(biased(total), [0.125, 0.75, 3], Rounding.TWICE)
    root, epilogue = epilogue_of(total, saturate(scaled + 5, ir.INT8, 5, 90))
    found = epilogue.requantization
    assert (found.value, found.zero_point, found.low, found.high) == (root, 5, 5, 90)
    assert epilogue.bias.amounts.tolist() == [1, 2, 3]
    assert (found.multiplier * 2.0 ** (found.left_shift - found.shift - 31)).tolist() == [0.125, 0.75, 3]


def test_a_value_with_a_second_reader_ends_the_search():
    total = convolution(ir.FLOAT32)
    biased = total + BIAS
    clip = epilogue_of(total, ops.clip(biased, 0, 6) * biased)[1].clip
    assert (clip.value, clip.low, clip.high) == (biased, None, None)


def test_a_table_is_found_only_if_nothing_else_reads_its_index():
    total = convolution()
    narrow = saturate(rescale(total, 0.01, Rounding.ONCE), ir.INT8)
    looked_up = ops.lookup(ops.constant(np.arange(256) // 3, ir.INT8), narrow)
    root, epilogue = epilogue_of(total, looked_up)
    assert epilogue.table.value is root
    assert epilogue_of(total, looked_up + narrow)[1].table is None
