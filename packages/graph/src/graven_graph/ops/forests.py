"""Decision trees."""

from graven_graph.canonical import canonical
from graven_graph.primitives import Forest, Trees
from graven_graph.value import Value


def trees(rows: Value, forest: Forest, op: str = "add", count: int = 1) -> Value:
    """For each row of features, `count` totals of the votes of its leaves, by `add`, `min` or `max`."""
    return canonical(Trees(rows, forest, op, count))
