"""A primitive that this file alone knows is laid out, pruned, fused, retyped, stored and streamed."""

import numpy as np

import graven_ir as ir
from graven_compiler import CompileOptions, Optimize, compile_graph, kernel
from graven_datatype import resolve_type
from graven_graph import Access, Conv, Fusion, Graph, Sweep, TensorType, Value, fuse, ops, with_extent
from graven_graph.passes import choose_layouts, compute_in, prune_dead_channels
from graven_node import from_json, node, structural_equal, to_json
from testkit.graphs.compiled import assert_runs_as_evaluated


@node("test.Difference")
class Difference(Value):
    """NumPy's `diff`: each element taken from the next one along the axis."""

    source: Value
    axis: int

    fusion = Fusion.ANCHOR

    def access(self, position):
        return Access.STORED

    def splits_along(self, axis):
        return True

    def sweep_along(self, axis, position):
        return Sweep(2 if axis == self.axis else 1)

    def in_layout(self, axes, convert):
        return Difference(convert(self.source), axes[self.axis])

    def keeps_channels(self, position):
        return self.axis != self.rank - 1

    def infer(self):
        shape = self.source.shape
        return TensorType(with_extent(shape, self.axis, shape[self.axis] - 1), self.source.dtype)

    def evaluate(self, source):
        return np.diff(source, axis=self.axis)


@kernel("test.difference", lambda layer, _: isinstance(layer.anchor, Difference), level=20)
def difference(job):
    anchor = job.layer.anchor
    source = job.tensor(anchor.source)
    with job.loops(anchor.shape) as index:
        following = [at + 1 if axis == anchor.axis else at for axis, at in enumerate(index)]
        job.finish_element(index, source[following] - source[index])


def integers(*shape):
    return np.random.default_rng(0).integers(1, 9, shape).astype(np.int32)


def pointwise(x, weights):
    return ops.conv(x, ops.constant(weights), [Sweep()] * 2)


def test_the_maps_after_it_are_its_epilogue():
    x = ops.placeholder("x", (1, 6, 5, 4), "int32")
    (layer,) = fuse([ops.clip(Difference(x, 1) + 3, 0, None)])
    assert isinstance(layer.anchor, Difference)


def test_transposes_cancel_across_it():
    x = ops.placeholder("x", (1, 6, 5, 4), "int32")
    y = ops.move_axis(Difference(ops.move_axis(-x, -1, 1), 2), 1, -1)
    (result,) = choose_layouts(Graph((x,), (y,))).outputs
    assert structural_equal(Graph((x,), (result,)), Graph((x,), (Difference(-x, 1),)))


def test_dead_channels_are_pruned_through_it():
    x, last = ops.placeholder("x", (1, 6, 5, 3), "int32"), integers(2, 1, 1, 8)
    last[..., 4:] = 0
    graph = Graph((x,), (pointwise(Difference(pointwise(x, integers(8, 1, 1, 3)), 1), last),))
    pruned = prune_dead_channels(graph)
    assert [value.shape[3] for value in pruned.values() if isinstance(value, Conv)] == [4, 2]
    np.testing.assert_array_equal(*(each.evaluate([integers(*x.shape)]) for each in (pruned, graph)))


def test_it_is_evaluated_in_a_format_that_numpy_lacks():
    x = ops.placeholder("x", (3,), "float32")
    graph = compute_in(Graph((x,), (Difference(x, 0),)), resolve_type("bfloat16"))
    assert graph.evaluate([[1, -2.5, 257]])[0].tolist() == [-3.5, 258]


def test_it_is_stored_as_json():
    x = ops.placeholder("x", (3,), "float32")
    graph = Graph((x,), (Difference(x, 0),))
    assert structural_equal(from_json(to_json(graph)), graph)


def test_it_streams_between_two_convolutions():
    x = ops.placeholder("x", (1, 64, 8, 2), ir.INT32)
    middle = Difference(pointwise(x, integers(16, 1, 1, 2)), 1)
    graph = Graph((x,), (pointwise(ops.clip(middle, 0, None), integers(2, 1, 1, 16)),))
    options = CompileOptions(optimize=Optimize.RAM)
    workspace = compile_graph(graph, "model", "portable", options).manifest["workspace_bytes"]
    assert workspace < middle.type.bytes / 10
    assert_runs_as_evaluated(graph, [[integers(*x.shape)]], options=options)
