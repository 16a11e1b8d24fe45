"""A user's choice of number formats for a float model, and the passes that carry it out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial

from graven_datatype import resolve_type
from graven_graph.errors import GraphError, require
from graven_graph.graph import Graph
from graven_graph.passes.compute_type import compute_in
from graven_graph.passes.rewriting import Pass
from graven_graph.passes.weight_type import store_weights_in
from graven_graph.traits import Fusion
from graven_graph.value import Value
from graven_node import post_order
from graven_runtime import DataTypeLike, suggest


@dataclass(frozen=True, kw_only=True)
class Datatypes:
    """A type is a dtype or the name of a format. By default the model keeps its own."""

    weights: DataTypeLike | None = None
    compute: DataTypeLike | None = None
    accumulate: DataTypeLike | None = None
    """Holds the sums of `compute`."""
    keep_float: Sequence[str] = ()
    """Layers that stay as they are, by name or by shell wildcard."""

    def __post_init__(self) -> None:
        require(self.compute or not self.accumulate, "--accumulate needs --compute")
        require(
            self.compute or self.weights or not self.keep_float,
            "--keep-float needs --quantize, --weights or --compute",
        )
        for choice in filter(None, (self.weights, self.compute, self.accumulate)):
            resolve_type(choice)

    def passes(self, imported: Graph) -> dict[str, Pass]:
        """By name, in order. They follow the other passes, which merge the layers that `imported` has."""
        if not (self.weights or self.compute):
            return {}
        keep = self.kept_layers(imported)
        passes: dict[str, Pass] = {}
        if self.compute:
            accumulator = resolve_type(self.accumulate or self.compute)
            passes["compute_in"] = partial(
                compute_in, of=resolve_type(self.compute), accumulator=accumulator, keep=keep
            )
        if self.weights:
            passes["store_weights_in"] = partial(store_weights_in, of=resolve_type(self.weights), keep=keep)
        return passes

    def kept_layers(self, imported: Graph) -> set[str]:
        """Their names. Refuses a model that has no float layers to change."""
        values = [part for part in post_order(imported) if isinstance(part, Value)]
        require(
            not is_quantized(imported),
            "--weights and --compute change float layers, and this model is quantised to integers already",
        )
        return matching_layers(values, self.keep_float)


def is_quantized(graph: Graph) -> bool:
    """Whether it has sums of products, and all of them are integer."""
    products = [part for part in post_order(graph) if isinstance(part, Value) and part.macs]
    return bool(products) and all(value.dtype.is_integer for value in products)


def matching_layers(values: Sequence[Value], patterns: Sequence[str]) -> set[str]:
    """The names that `--keep-float` picks."""
    names = sorted({value.name for value in values if value.fusion is not Fusion.LEAF} - {""})
    kept: set[str] = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        matches = [pattern] if pattern in names else [name for name in names if fnmatchcase(name, pattern)]
        if not matches:
            hint = (
                suggest(pattern, names) or "; `graven bench` shows the names, and * matches any part of one"
            )
            raise GraphError(f"no layer to keep in float32 is named {pattern!r}{hint}")
        kept.update(matches)
    return kept
