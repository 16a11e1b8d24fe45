"""Files that are damaged, inconsistent, hostile or not supported."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from graven_graph import BlockedModelError, ModelError
from graven_tflite import import_model
from graven_tflite.limits import MAX_NESTING, MAX_OPERATORS
from testkit.tflite.builder import Builder
from testkit.tflite.cases.control import branch, repeat, subgraph_of
from testkit.tflite.references import edited


def small_model():
    builder = Builder()
    return builder.finish(builder.op("RELU", builder.conv(builder.input((1, 4, 4, 2)), 3)))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ModelError, match=r"absent\.tflite: it cannot be read: No such file"):
        import_model(tmp_path / "absent.tflite")


@pytest.mark.parametrize(("content", "cause"), [(b"", "is empty"), (b"<html></html>", "not a TFLite model")])
def test_other_files_are_refused(load, content, cause):
    with pytest.raises(ModelError, match=rf"model\.tflite: .*{cause}"):
        load(content)


def test_a_file_that_is_cut_anywhere_is_refused(load):
    content = small_model()
    # The last bytes may be a string's terminator and padding, which nothing reads.
    for length in range(8, len(content) - 4, 3):
        with pytest.raises(ModelError, match="cut off"):
            load(content[:length])


def first(kind):
    return lambda model: getattr(model.subgraphs[0], kind)[0]


def weights(model):
    return model.subgraphs[0].tensors[2]


EDITS = [
    (lambda model: model, "version", 4, "schema has version 4"),
    (lambda model: model, "subgraphs", [], "holds no graph"),
    (lambda model: model.subgraphs[0], "outputs", [], "has no outputs"),
    (lambda model: model.subgraphs[0], "outputs", [99], "refers to tensor 99, but has 5"),
    (lambda model: model.subgraphs[0], "inputs", [-1], "refers to tensor -1"),
    (lambda model: model.subgraphs[0], "inputs", [0, 0], "one tensor as two inputs"),
    (first("operators"), "opcodeIndex", 7, "refers to operator code 7"),
    (first("operators"), "inputs", [4, 2, 3], "cyclic or incomplete: tensor 't0_4'"),
    (first("operators"), "inputs", [0], "input 'weights' is missing"),
    (first("operators"), "inputs", [0, -1, 3], "input 'weights' is missing"),
    (first("operators"), "outputs", [], "has no output|cyclic or incomplete"),
    (first("operators"), "builtinOptionsType", 0, "attribute 'padding' is missing"),
    (lambda model: first("operators")(model).builtinOptions, "strideW", 0, "stride must be positive"),
    (lambda model: first("operators")(model).builtinOptions, "padding", 9, "unknown padding 9"),
    (first("tensors"), "shape", [1, 4, 4, 3], r"weights int8\[3, 1, 1, 2\] do not fit"),
    (first("tensors"), "shape", [1, 5, 4, 2], r"gives int8\[1, 5, 4, 3\], but tensor 't0_1' is"),
    (first("tensors"), "shape", [1, 2, 8, 2], r"gives int8\[1, 2, 8, 3\], but tensor 't0_1' is"),
    (first("tensors"), "shape", [1, -4, 4, 2], "negative shape"),
    (first("tensors"), "shape", [1] * 25, "25 axes; the limit is 24"),
    (first("tensors"), "shape", [1, 2**20, 2**20, 2], "larger than the limit"),
    (first("tensors"), "type", schema.TensorType.STRING, "an input or output cannot have this type"),
    (first("tensors"), "quantization", None, "has no scale"),
    (lambda model: first("tensors")(model).quantization, "scale", [np.nan], "negative or not finite"),
    (lambda model: first("tensors")(model).quantization, "scale", [0.0], "scale of tensor 't0_0' is zero"),
    (lambda model: first("tensors")(model).quantization, "scale", [1e30], "ratio of scales"),
    (lambda model: first("tensors")(model).quantization, "zeroPoint", [300], "does not fit int8"),
    (weights, "buffer", 50, "refers to buffer 50"),
    (weights, "shape", [3, 1, 1, 9], "has only 6 bytes"),
    (weights, "sparsity", schema.SparsityParametersT(), "is damaged"),
    (lambda model: weights(model).quantization, "detailsType", 1, "details CustomQuantization"),
    (lambda model: weights(model).quantization, "detailsType", 3, "details MultiAxisQuantization"),
    (weights, "type", schema.TensorType.FLOAT8_E5M2, "holds float8_e5m2, which is not supported"),
    (weights, "externalBuffer", 4, "external buffer 4, which is not listed"),
    (lambda model: weights(model).quantization, "scale", [1.0, 1.0], "2 scales for axis 0"),
    (lambda model: model.buffers[1], "offset", 10**6, "a buffer lies past its end"),
]


@pytest.mark.parametrize(("table", "field", "value", "cause"), EDITS, ids=[edit[3] for edit in EDITS])
def test_an_inconsistent_file_is_refused_with_the_cause(load, table, field, value, cause):
    with pytest.raises(ModelError, match=cause) as refusal:
        load(edited(small_model(), lambda model: setattr(table(model), field, value)))
    assert "model.tflite" in str(refusal.value)


def test_everything_that_blocks_is_named_at_once_and_nothing_else(builder, load):
    x = builder.input((2, 3), "float32")
    order = builder.op("MyOrder", x, out=builder.tensor((2,), "int32", name="order"))
    turned = builder.op("TRANSPOSE", x, order, out=(3, 2))
    nested = branch(builder, [x], lambda s, y: [s.op("SEGMENT_SUM", y)], lambda s, y: [y])
    wrong_type = builder.op("SIN", builder.input((2,), "int32"))
    with pytest.raises(BlockedModelError) as refusal:
        load(builder.finish(turned, nested, wrong_type))
    blockers = refusal.value.blockers
    assert [blocker.subject for blocker in blockers] == ["MyOrder", "SEGMENT_SUM", "SIN"]
    assert blockers[0].place == 'layer "order"'
    assert blockers[2].reason == "it takes float32, not int32"
    assert [port.shape for port in refusal.value.outline.outputs] == [(3, 2), (2, 3), (2,)]


def test_a_quantisation_spec_is_refused_by_name(builder, load):
    y = builder.dense(builder.input((1, 4)), 2)
    builder.graph.operators[0].builtinOptions.quantSpec = [1]
    with pytest.raises(BlockedModelError, match="quant_spec"):
        load(builder.finish(y))


def nested_branches(builder, depth, calls):
    """Each level calls the next from both sides of `calls` branches."""
    x = builder.input((1,), "bool")
    index = subgraph_of(builder, [x], lambda _, y: [y])
    for _ in range(depth):
        level = builder.subgraph()
        y = level.input((1,), "bool")
        for _ in range(calls):
            y = level.op("IF", y, y, then_subgraph_index=index, else_subgraph_index=index)
        level.finish(y)
        index = level.index
    return builder.finish(builder.op("IF", x, x, then_subgraph_index=index, else_subgraph_index=1))


def test_a_subgraph_that_calls_itself_is_refused(builder, load):
    x = builder.input((1,), "bool")
    with pytest.raises(ModelError, match="cyclic: a subgraph calls itself"):
        load(builder.finish(builder.op("IF", x, x, then_subgraph_index=0, else_subgraph_index=0)))


def test_a_loop_that_can_be_neither_kept_nor_unrolled_names_the_cause(builder, load):
    def body(inner, items):
        size = inner.op("CAST", inner.op("SLICE", items, [0], [1], out=(1,)), out=inner.tensor((1,), "int32"))
        return [inner.op("SLICE", items, [0], size)]

    content = builder.finish(*repeat(builder, [builder.input((3,), "float32")], body))
    with pytest.raises(
        BlockedModelError, match=r"1 thing blocks.*\n  SLICE .* must be known at compile time"
    ):
        load(content)


def test_deep_nesting_is_refused(builder, load):
    with pytest.raises(ModelError, match=f"deeper than the limit of {MAX_NESTING}"):
        load(nested_branches(builder, MAX_NESTING, 1))


def test_calls_that_multiply_are_refused(builder, load):
    with pytest.raises(ModelError, match="unfold into more than the limit"):
        load(nested_branches(builder, 12, 3))


def test_a_small_file_cannot_list_one_long_name_many_times(builder, load):
    class Shared(schema.TensorT):
        offset = None

        def Pack(self, writer):
            self.offset = self.offset or super().Pack(writer)
            return self.offset

    builder.graph.tensors = [Shared(name="n" * 50_000)] * 10_000
    with pytest.raises(ModelError, match="lists more than it can hold"):
        load(builder.finish())


def test_too_many_operators_are_refused_before_any_is_read(load):
    content = bytearray(small_model())
    table = schema.Model.GetRootAs(content).Subgraphs(0)._tab
    start = table.Vector(table.Offset(10))  # The operators, whose count comes just before them.
    content[start - 4 : start] = (MAX_OPERATORS + 1).to_bytes(4, "little")
    with pytest.raises(ModelError, match=f"100001 operators; the limit is {MAX_OPERATORS}"):
        load(content)


def test_a_long_table_of_indices_is_refused(builder, load):
    with pytest.raises(BlockedModelError, match="2000000000 elements; the limit is"):
        load(builder.finish(builder.op("RANGE", 0, 2_000_000_000, 1, out=())))


def test_many_long_tables_are_refused(builder, load):
    tables = [builder.op("RANGE", start, 4_000_000, 1, out=()) for start in range(100)]
    with pytest.raises(BlockedModelError, match="constants fold to more than the limit"):
        load(builder.finish(*tables))
