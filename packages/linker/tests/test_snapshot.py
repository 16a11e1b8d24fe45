"""A library holds its parameters as they were when it was made."""

import pickle
import tempfile

import numpy as np
import pytest

from graven_linker import LinkError, LinkOptions, Parameter, embed

LARGE = 2 << 20


def parameters(filler_bytes):
    grid = np.arange(1, 25).reshape(2, 3, 4)
    return [
        Parameter("filler", np.ones(filler_bytes, "uint8")),
        Parameter("int4", np.int8([-8, 7, -1]), "int4"),
        Parameter("scalar", np.array(2.5)),
        Parameter("empty", np.zeros((0, 2), "float32")),
        Parameter("bool", np.array([True, False])),
        Parameter("fortran", np.asfortranarray(grid.astype(">i4"))),
        Parameter("twin", grid.astype("int32").ravel()),
        Parameter("bfloat16", np.uint16([0x3F80, 0xC000]), "bfloat16"),
        Parameter("lanes", grid.astype("float32"), "float32x4"),
    ]


def described(parameters):
    return [(each.name, each.dtype, each.shape, b"".join(each.raw_chunks("big"))) for each in parameters]


@pytest.mark.parametrize("filler_bytes", [3, LARGE + 3])
@pytest.mark.parametrize("path", ["out", "out.tar"])
def test_arrays_that_change_later_do_not_reach_the_library(tmp_path, filler_bytes, path):
    given, options = parameters(filler_bytes), LinkOptions.parse(storage="blob")
    library = embed("w", given, options=options)
    first = library.save(tmp_path / "first" / path)
    for parameter in given:
        parameter.data[...] = 0
    second = library.save(tmp_path / "second" / path)
    assert described(library.parameters) == described(parameters(filler_bytes))
    first, second = (each / "w_blob.bin" if each.is_dir() else each for each in (first, second))
    assert first.read_bytes() == second.read_bytes()


def test_a_library_can_be_sent_to_another_process():
    library = pickle.loads(pickle.dumps(embed("w", parameters(LARGE))))
    assert described(library.parameters) == described(parameters(LARGE))


def test_no_room_for_the_copy_is_a_refusal(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    assert embed("w", parameters(3)).read("w_params.c")
    with pytest.raises(LinkError, match="TMPDIR"):
        embed("w", parameters(LARGE))
