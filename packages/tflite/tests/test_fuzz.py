import os

import pytest

from graven_graph import ModelError
from testkit.tflite.mutations import mutant

ROUNDS = int(os.environ.get("GRAVEN_FUZZ_ROUNDS", "300"))


@pytest.mark.filterwarnings("error")
def test_a_mutant_is_imported_or_refused(load):
    accepted = 0
    for seed in range(ROUNDS):
        description, content = mutant(seed)
        try:
            load(content, rounding=("tflm", "litert")[seed % 2])
            accepted += 1
        except ModelError:
            pass
        except Exception as error:
            error.add_note(f"seed {seed}, {description}")
            raise
    assert ROUNDS // 20 <= accepted < ROUNDS
