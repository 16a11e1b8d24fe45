"""No field of LiteRT's schema goes unread, unless it is listed here as harmless."""

import re
from collections import defaultdict
from unittest.mock import Mock

import pytest
from ai_edge_litert import schema_py_generated as litert
from flatbuffers.table import Table

from graven_tflite import read_model, schema, supported_operators
from testkit.tflite.builder import Builder, options_table_of
from testkit.tflite.detectors import densify

HARMLESS = {
    # Descriptions, and the deprecated form of the metadata.
    "Model": {"description", "metadata_buffer"},
    "SubGraph": {"name", "debug_metadata_index"},
    # A version tells which features are in use; each has a field or a type of its own.
    "OperatorCode": {"version"},
    # Tensors say whether they are variables, and custom options have only one format.
    "Operator": {"custom_options_format", "mutating_variable_inputs", "debug_metadata_index"},
    # Shapes are worked out again, and variants are refused by their type.
    "Tensor": {"has_rank", "variant_tensors"},
    # The range from which the converter derived the scale.
    "QuantizationParameters": {"min", "max"},
    # These repeat what the tensors' shapes, types and number say.
    "DepthwiseConv2DOptions": {"depth_multiplier"},
    "CastOptions": {"in_data_type", "out_data_type"},
    "ArgMaxOptions": {"output_type"},
    "ArgMinOptions": {"output_type"},
    "ShapeOptions": {"out_type"},
    "UniqueOptions": {"idx_out_type"},
    "PackOptions": {"values_count"},
    "UnpackOptions": {"num"},
    "SplitOptions": {"num_splits"},
    "SplitVOptions": {"num_splits"},
    # How LiteRT quantises the input of a float layer, which Graven leaves in float.
    **{
        f"{name}Options": {"asymmetric_quantize_inputs"}
        for name in ("FullyConnected", "BatchMatMul", "SVDF", "UnidirectionalSequenceLSTM")
    },
    # The decomposition is the meaning.
    "StableHLOCompositeOptions": {"name", "version", "composite_attributes", "composite_attributes_format"},
}
# A tensor that has one of these is refused by name.
REFUSED = {"VariantSubType", "CustomQuantization", "MultiAxisQuantization"}
TABLES = {name[:-1] for name, each in vars(litert).items() if name.endswith("T") and hasattr(each, "Pack")}
OPTION_TABLES = TABLES & {*vars(litert.BuiltinOptions), *vars(litert.BuiltinOptions2)}


def slots_of(table):
    """Each field's slot, as the generated functions that write it give it."""
    slots = {}
    for name, add in vars(litert).items():
        if field := re.fullmatch(f"{table}Add([A-Z].*)", name):
            add(writer := Mock(), 0)
            slots[re.sub("(?<=.)(?=[A-Z])", "_", field[1]).lower()] = writer.method_calls[0].args[0]
    return slots


def file_with_every_table(folder):
    builder = Builder()
    x = builder.input((1, 4), "float32")
    weights, scales = builder.constant([[1] * 4], "int8", 1.0), builder.constant([[1, 1]], "float16")
    builder.blockwise(weights, scales, block_size=2)
    builder.external(scales, folder / "scales.bin")
    y = builder.op("FULLY_CONNECTED", x, weights, out=(1, 1))
    builder.op("Custom", builder.constant([[1], [2]], "int8", [1.0, 2.0]))
    builder.op("STABLEHLO_COMPOSITE", x)
    densify(builder)
    densify(builder, index_type="Uint16Vector")
    builder.model.signatureDefs = [litert.SignatureDefT([litert.TensorMapT("x", 0)], [], "main", 0)]
    builder.compress(builder.constant([1, 2], "int8"), 1)
    return builder.finish(y)


def positions_of_tables(content):
    """Where each table of the file lies, by its kind."""
    found, pending = defaultdict(set), [litert.Model.GetRootAs(content)]
    while pending:
        table = pending.pop()
        found[type(table).__name__].add(table._tab.Pos)
        for field in slots_of(type(table).__name__):
            name = field.title().replace("_", "")
            if hasattr(table, f"{name}Length"):
                values = [getattr(table, name)(at) for at in range(getattr(table, f"{name}Length")())]
            else:
                values = [getattr(table, name)()]
            pending += [value for value in values if hasattr(value, "_tab")]
            if name == "Details" and values[0]:
                found["BlockwiseQuantization"].add(values[0].Pos)
            if name in ("ArraySegments", "ArrayIndices") and values[0]:
                kinds = {number: kind for kind, number in vars(litert.SparseIndexVector).items()}
                found[kinds[getattr(table, f"{name}Type")()]].add(values[0].Pos)
    return found


def test_the_reader_looks_at_every_field_of_the_files_structure(tmp_path, monkeypatch):
    content = file_with_every_table(tmp_path)
    (tmp_path / "model.tflite").write_bytes(content)
    positions, seen, offset = positions_of_tables(content), defaultdict(set), Table.Offset

    def recorded(table, entry):
        if len(table.Bytes) == len(content):
            seen[table.Pos].add((entry - 4) // 2)
        return offset(table, entry)

    monkeypatch.setattr(Table, "Offset", recorded)
    read_model(tmp_path / "model.tflite")
    for table in sorted(TABLES - OPTION_TABLES - REFUSED):
        read = set().union(*(seen[position] for position in positions[table]))
        unread = {field for field, slot in slots_of(table).items() if slot not in read}
        assert unread == HARMLESS.get(table, set()), table


def test_every_option_of_a_supported_operator_reaches_it():
    for name, operator in supported_operators().items():
        if table := options_table_of(name):
            fields = set(slots_of(table))
            assert {*schema.option_fields(table), *schema.NEWER_BYTE_OPTIONS.get(table, ())} == fields, name
            assert fields - set(operator.parameters.named) == HARMLESS.get(table, set()), name


def test_no_options_table_of_a_supported_operator_is_overlooked():
    """Those that are left over must belong to operators that are refused."""
    taken = set(map(options_table_of, supported_operators()))
    others = {options_table_of(name) for name in schema.OPERATOR_NAMES.values()}
    unclaimed = {table for table in OPTION_TABLES - taken - others if slots_of(table)}
    assert unclaimed == set()


@pytest.mark.parametrize(
    ("names", "enumeration"),
    [
        (schema.OPERATOR_NAMES, litert.BuiltinOperator),
        ({number: name.upper() for number, name in schema.TYPE_NAMES.items()}, litert.TensorType),
        ({0: "NONE"} | schema.QUANTIZATION_DETAILS, litert.QuantizationDetails),
        (schema.ENUMERATED_OPTIONS["padding"], litert.Padding),
        (schema.ENUMERATED_OPTIONS["fused_activation_function"], litert.ActivationFunctionType),
        (schema.ENUMERATED_OPTIONS["mode"], litert.MirrorPadMode),
        (schema.ENUMERATED_OPTIONS["weights_format"], litert.FullyConnectedOptionsWeightsFormat),
    ],
)
def test_every_number_has_its_real_name(names, enumeration):
    assert names == {number: name for name, number in vars(enumeration).items() if not name.startswith("_")}
