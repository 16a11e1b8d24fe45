"""A damaged input file or dump gives a result or a refusal, and no other error."""

import contextlib
import json
import os
import random

import numpy as np
import pytest

import graven
from graven.files.arrays import read_steps

ROUNDS = int(os.environ.get("GRAVEN_FUZZ_ROUNDS", "150"))


@pytest.mark.filterwarnings("ignore")  # NumPy warns of headers that look like Python 2's.
@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_damaged_inputs(save, dense, tmp_path):
    ports, path, chance = graven.compile(dense).inputs, tmp_path / "x", random.Random(0)
    with path.open("wb") as file:
        save(file, np.float32([[1, 2, 3]]))
    whole = path.read_bytes()
    for _ in range(ROUNDS):
        content = bytearray(whole)
        for _ in range(chance.randint(1, 3)):
            content[chance.randrange(len(content))] = chance.choice([0, 255, *b"9(,'", chance.randrange(256)])
        path.write_bytes(content[: chance.choice([None, chance.randrange(len(content))])])
        with contextlib.suppress(graven.GravenError):
            ((array,),) = read_steps([str(path)], ports, stacked=False)
            assert (array.dtype, array.shape) == (np.float32, (1, 3))


def test_damaged_dumps(dense, tmp_path):
    path = graven.compile(dense, dump_ir="import").save(tmp_path / "out") / "ir/00_import.json"
    whole, chance = path.read_text(), random.Random(0)
    for _ in range(ROUNDS):
        dump = json.loads(whole)
        nodes = dump["nodes"]
        holder = chance.choice([each[key] for each in nodes for key in ("attrs", "data") if each.get(key)])
        key = chance.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        holder[key] = type(holder[key])(chance.randrange(len(nodes)))
        path.write_text(json.dumps(dump))
        with contextlib.suppress(graven.GravenError):
            assert graven.compile(path, name="again").manifest["format"] == 1
