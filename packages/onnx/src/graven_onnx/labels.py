"""Carries string labels through the operators that only move elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import onnx

from graven_graph import Value
from graven_graph.bounded import Bounded
from graven_graph.frontend import require_supported
from graven_onnx.items import Item, Labels
from graven_onnx.structure import Node

_MOVING = frozenset(
    """ArrayFeatureExtractor Concat Expand Flatten Gather GatherElements GatherND Identity Reshape Slice Split
    Squeeze Tile Transpose Unsqueeze Where""".split()  # noqa: SIM905
)
_MEASURING = ("Shape", "Size")


def with_labels(
    node: Node, inputs: list[Item], results_of: Callable[[list[Item]], Sequence[Item]]
) -> Sequence[Item]:
    """The node's results. Where it moves strings, it is given their indices among all its inputs' names."""
    labels = [item for item in inputs if isinstance(item, Labels)]
    if labels and node.op_type == "Cast" and node.attributes.get("to") == onnx.TensorProto.STRING:
        return labels
    if not labels or not (node.op_type in _MOVING or node.op_type in _MEASURING):
        return results_of(inputs)
    names = tuple(dict.fromkeys(name for each in labels for name in each.names))
    results = results_of([item.indices_in(names) if isinstance(item, Labels) else item for item in inputs])
    if node.op_type in _MEASURING:
        return results
    is_fixed = not any(isinstance(each, Bounded) for each in results)
    require_supported(is_fixed, "the number of its strings depends on the data")
    return [Labels(each, names) if isinstance(each, Value) else each for each in results]
