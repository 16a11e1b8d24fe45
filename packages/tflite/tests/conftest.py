import pytest

from graven_graph import ImportOptions
from graven_tflite import import_model
from testkit.tflite.builder import Builder


@pytest.fixture
def builder():
    return Builder()


@pytest.fixture
def load(tmp_path):
    """Imports a file's bytes, with the fields of `ImportOptions` as keywords."""
    paths = (tmp_path / f"model{count or ''}.tflite" for count in range(1 << 30))

    def load(content, **options):
        # A new file each time, since earlier models still map theirs.
        path = next(paths)
        path.write_bytes(content)
        return import_model(path, ImportOptions(**options))

    return load


@pytest.fixture
def evaluate(load):
    """Gives the outputs of each step, as the reference runners do."""

    def evaluate(content, steps, **options):
        graph, memory = load(content, **options).graph, {}
        return [graph.evaluate(inputs, memory) for inputs in steps]

    return evaluate
