import hashlib
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graven_linker import DeferredArray, LinkError, LinkOptions, Parameter, Storage, embed, link
from graven_runtime import GravenError
from graven_target import DeviceConflictError, VirtualDevice


def filled(name, size, value=1, **options):
    return Parameter(name, np.full(size, value, "int8"), **options)


def scopes_of(linked):
    return {parameter.name: slot.device.memory_scope for parameter, slot in linked.slots.items()}


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.text() | st.text("aA_2:", max_size=4), max_size=12))
def test_any_names_give_valid_distinct_c_names(names):
    library = embed("w", [filled(name, 1, index) for index, name in enumerate(names)])
    entries = library.manifest["parameters"]
    assert [entry["name"] for entry in entries] == names
    assert all(re.fullmatch(r"w_[A-Za-z0-9_]+", entry["c_name"]) for entry in entries)
    assert len({entry["c_name"].upper() for entry in entries}) == len(names)


def test_identical_tensors_are_stored_once_and_keep_an_entry_each():
    grid = np.arange(6, dtype="<i2").reshape(2, 3)
    arrays = {"a": grid, "other order": np.asfortranarray(grid).astype(">i2"), "other type": grid.view("u2")}
    manifest = embed("w", arrays).manifest
    assert [entry["symbol"] for entry in manifest["parameters"]] == ["w_param_a"] * 2 + ["w_param_other_type"]
    assert [entry["id"] for entry in manifest["parameters"]] == [0, 1, 2]
    assert manifest["parameter_bytes"] == 24


def test_equal_floats_with_different_bits_are_not_identical():
    assert embed("w", {"a": np.float32([0.0]), "b": np.float32([-0.0])}).manifest["parameter_bytes"] == 8


def test_alignment_serves_the_widest_read_that_fits():
    parameters = [filled("big", 100, alignment=16), filled("small", 5, alignment=16), filled("twin", 100)]
    linked = link("w", parameters, "cortex-m4")
    assert [slot.array.alignment for slot in linked.slots.values()] == [16, 4, 16]
    assert link("w", parameters[1:2], "c -constants-byte-alignment=64").arrays[0].alignment == 64


@pytest.mark.parametrize(
    ("target", "size", "storage"),
    [
        ("portable", 9 << 20, Storage.TYPED),
        ("i686", 1000, Storage.TYPED),
        ("i686", 500_000, Storage.STRING),
        ("cortex-m4", 500_000, Storage.TYPED),
        ("cortex-m4", 9 << 20, Storage.INCBIN),
    ],
)
def test_the_form_follows_target_and_size(target, size, storage):
    assert link("w", [filled("a", size)], target).storage is storage


@pytest.mark.parametrize(("storage", "reserved"), [(Storage.AUTO, 64), (Storage.STRING, 68)])
def test_short_arrays_are_strings_only_on_request(storage, reserved):
    bias = Parameter("bias", np.ones(16, np.float32), alignment=64)
    linked = link("w", [filled("a", 500_000), bias], "i686", LinkOptions(storage=storage))
    assert linked.storage is Storage.STRING
    assert linked.slots[bias].array.reserved_bytes == reserved


def test_a_tensor_of_many_chunks_keeps_row_major_order():
    array = np.asfortranarray(np.arange(300_003, dtype=">i4").reshape(3, -1))
    library = embed("w", {"a": array}, "i686", LinkOptions.parse(storage="incbin"))
    assert library.read("w_params.c.bin") == np.arange(300_003, dtype="<i4").tobytes()


def test_data_past_the_address_space_is_refused_unread():
    huge = Parameter("huge", DeferredArray((1 << 31,), np.dtype("int8"), load=pytest.fail))
    with pytest.raises(LinkError, match=r"(?s)32-bit.*'huge'"):
        link("w", [huge], "i686")


@pytest.mark.parametrize(
    ("array", "of"),
    [(np.array(["a"]), None), (np.zeros(1, "complex64"), None), (np.zeros(1, "int32"), "float32")],
)
def test_an_array_that_cannot_be_stored_is_named(array, of):
    with pytest.raises(LinkError, match="parameter 'odd'"):
        Parameter("odd", array, of)


def test_pins_come_first_and_the_rest_fill_read_only_scopes_in_order():
    options = LinkOptions.parse(
        scopes=["dtcm:size=64", "flash:ro,size=100", "qspi:ro,align=32"], pins=[" conv/* = DTCM", "w[0]=qspi"]
    )
    parameters = [
        filled("conv/w", 60),
        filled("big", 90),
        filled("twin", 60),
        filled("tiny", 10),
        filled("w[0]", 1),
    ]
    linked = link("w", parameters, options=options)
    assert scopes_of(linked) == {
        "conv/w": "dtcm",
        "big": "flash",
        "twin": "qspi",
        "tiny": "flash",
        "w[0]": "qspi",
    }
    assert linked.scope_bytes == {"dtcm": 60, "flash": 100, "qspi": 96}
    assert all(slot.device.is_fully_constrained for slot in linked.slots.values())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scopes": ["a:size=50"], "pins": ["*=a"]}, r"(?s)need 70 bytes, but it has 50.*40 bytes  'v'"),
        ({"scopes": ["a:size=50,ro"]}, r"(?s)need 70 bytes.*a has 50.*30 bytes  'w'"),
        ({"scopes": ["a"], "pins": ["x*=a"]}, "matches no parameter"),
        ({"scopes": ["dtcm"], "pins": ["w=dtmc"]}, "did you mean 'dtcm'"),
        ({"scopes": ["a", "A"]}, "declared twice"),
        ({"pins": ["w"]}, "PATTERN=SCOPE"),
        ({"storage": "hex"}, "choose from auto, typed"),
    ],
)
def test_refusals_name_their_cause(options, message):
    with pytest.raises(GravenError, match=message):
        link("w", [filled("w", 30), filled("v", 40)], options=LinkOptions.parse(**options))


def test_a_conflict_names_both_sides():
    options = LinkOptions.parse(scopes=["a", "b"], pins=["w*=a", "*1=b"])
    with pytest.raises(DeviceConflictError, match=r"'w1', by the pin 'w\*=a'.*the pin '\*1=b'"):
        link("w", [filled("w1", 1)], options=options)
    own = filled("w0", 1, device=VirtualDevice(memory_scope="b"))
    with pytest.raises(DeviceConflictError, match=r"'w0' is on .*'b'.* the pin 'w\*=a'"):
        link("w", [own], options=options)


def test_a_blob_keeps_its_layout_while_only_values_change():
    def layout(**arrays):
        return embed("w", arrays, options=LinkOptions.parse(storage="blob")).manifest["blob"]["layout_hash"]

    one, two, three = (np.full(4, value, "float32") for value in (1, 2, np.nan))
    assert layout(a=one, b=two) == layout(a=three, b=one)
    changed = [layout(a=one, b=one), layout(b=one, a=two), layout(a=one, b=two.reshape(2, 2)), layout(a=one)]
    assert len({layout(a=one, b=two), layout(a=one, b=two.view("int32")), *changed}) == 6


def test_a_blob_of_format_1_keeps_its_hash():
    """Firmware in the field compares this hash, so no release may change how it is computed."""
    library = embed("w", {"a": np.zeros((2, 3), "int8")}, options=LinkOptions.parse(storage="blob"))
    description = b"""[['int8', [2, 3], 32]]["a"]"""
    assert library.read("w_blob.bin")[8:16] == hashlib.sha256(description).digest()[:8]
