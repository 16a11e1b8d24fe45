"""Narrows a float model's weights with the care that samples allow. Its arithmetic stays float.

As `conversion` does, it runs the old graph and the new one as far as it has come. So each layer's weights
are fitted to what the layers before it really give.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

import graven_ir as ir
from graven_datatype import find_format, resolve_type
from graven_graph import ops
from graven_graph.canonical import canonical
from graven_graph.errors import require
from graven_graph.frontend.calibration import LayerPrecision
from graven_graph.frontend.model import Model
from graven_graph.graph import Graph, count_uses
from graven_graph.passes import Datatypes, Rule, graph_pass
from graven_graph.passes.weight_encoding import EncodedWeights, format_scales, groups_for
from graven_graph.passes.weight_rounding import integer_scales, nearest_integers
from graven_graph.passes.weight_type import Narrowing, naming_the_layer
from graven_graph.primitives import Constant, Conv, Map
from graven_graph.quantizer.conversion import Converted
from graven_graph.quantizer.errors import Twin, side_by_side
from graven_graph.quantizer.findings import Findings
from graven_graph.quantizer.fitting import SHARES, Levels, Moments, fit_weights
from graven_graph.quantizer.preparation import with_final_weights
from graven_graph.quantizer.samples import Samples
from graven_graph.quantizer.stacks import Frontier
from graven_graph.quantizer.statistics import sampled_arguments
from graven_graph.value import Array, Value
from graven_graph.weight_sharing import readers_of_shared_weights
from graven_node import replace as replace_fields
from graven_runtime import DataType

_TIED = "its table is both an embedding and a dense layer"


def calibrate_weights(model: Model, samples: Samples, datatypes: Datatypes) -> Model:
    """What `datatypes.weights` asks for. The same model and samples give the same result."""
    assert datatypes.weights is not None
    of, kept = resolve_type(datatypes.weights), datatypes.kept_layers(model.graph)
    require(of != ir.FLOAT32, "--calibrate has nothing to round with --weights float32")
    graph = with_final_weights(model.graph)
    narrowing, ranges = Narrowing(graph, of, kept), samples.checked_ranges(graph)
    learnt, aside = samples.split(graph)
    fitter = _Fitter(narrowing, sampled_arguments(graph, samples, learnt), readers_of_shared_weights(graph))
    narrow = graph_pass(fitter.rule_for)(graph)
    converted = Converted(narrow, [None] * len(graph.inputs), [None] * len(graph.outputs), {}, {})
    outputs, deviations = side_by_side(graph, converted, fitter.twins, samples, aside)
    layers = {}
    for reader in fitter.twins:
        own = narrowing.type_for(reader)
        snr_db = deviations[reader].snr_db if reader in deviations else None
        layers[reader.name] = LayerPrecision(reader.name, own.bits, None, snr_db, "" if own == of else _TIED)
    name = known.name if (known := find_format(of)) else str(of)
    wider = "--weights int8" if of.bits < 8 else "--weights float16" if of.bits < 16 else None
    findings = Findings(
        f"{name} weights", samples.count, aside.size, ranges, outputs, [*layers.values()], wider
    )
    return findings.attached_to(replace(model, graph=narrow))


class _Walk:
    """Through one graph or loop body: the tensors that are still to be read, in both its forms."""

    def __init__(self, graph: Graph, arguments: Sequence[Array]) -> None:
        leaves = dict[Value, Array](zip(graph.leaves, arguments, strict=True))
        self._old, self._new = Frontier(leaves), Frontier(leaves)
        self._readers = count_uses(graph.values(), graph.results)
        self._live: dict[Value, Value] = {}

    def note(self, old: Value, new: Value) -> None:
        if not old.is_constant:
            self._live[old] = new
        for operand in old.operands:
            self._readers[operand] -= 1
            if not self._readers[operand]:
                self._live.pop(operand, None)

    def stacks(self, old: Conv, new: Conv) -> tuple[Array, Array]:
        """The inputs that the new layer gets, and the sums that the old one gives."""
        inputs = self._new.advance([new.source, *self._live.values()])[new.source]
        return inputs, self._old.advance([old, *self._live])[old]


class _Fitter:
    def __init__(
        self, narrowing: Narrowing, arguments: Mapping[Graph, Sequence[Array]], sharers: set[Value]
    ) -> None:
        self._narrowing, self._arguments, self._sharers = narrowing, arguments, sharers
        self.twins: dict[Value, Twin] = {}
        """Of each value whose weights were narrowed."""

    def rule_for(self, graph: Graph) -> Rule:
        """A branch, or a loop that never ran, has no samples."""
        walk = _Walk(graph, self._arguments[graph]) if graph in self._arguments else None
        biased, pending = _biased_convolutions(graph), dict[Value, Array]()

        def changed(value: Value, old: Value) -> Value:
            if isinstance(value, Map) and old.operands[0] in pending:
                return value.args[0] + (value.args[1] + pending.pop(old.operands[0]))
            if not self._narrowing.weight_axes(old):
                return value
            fitted = self._fitted(value, old, walk) if walk else None
            if fitted is None:
                rounded = self._narrowing.rounded(value, old)
                self.twins[old] = Twin(rounded)
                return rounded
            sums, offsets = fitted
            self.twins[old] = Twin(sums, partial(np.add, offsets))
            if old in biased:
                pending[old] = offsets
            return sums if old in biased else sums + offsets

        def rule(value: Value, old: Value) -> Value:
            new = changed(value, old)
            if walk:
                walk.note(old, new)
            return new

        return rule

    def _fitted(self, conv: Value, old: Value, walk: _Walk) -> tuple[Value, Array] | None:
        """The new sums, and what to add to each channel. None for weights that are simply rounded."""
        of = self._narrowing.type_for(old)
        if not (isinstance(conv, Conv) and isinstance(old, Conv) and conv.dtype == ir.FLOAT32 and conv.size):
            return None
        if old in self._sharers or conv.source.is_constant or of.bits >= ir.FLOAT32.bits:
            return None
        shape = conv.groups, conv.shape[3] // conv.groups, -1
        weights = ops.constant_value(conv.weights).astype(np.float64).reshape(shape)
        inputs, sums = walk.stacks(old, conv)
        if not all(np.isfinite(each).all() for each in (weights, inputs, sums)):
            return None
        with naming_the_layer(conv):
            levels, has_scales = _levels(weights, of, conv)
        fit = fit_weights(weights, levels, Moments(conv, weights, None, inputs, sums))
        steps, scales = (each.reshape(conv.shape[3], -1) for each in (fit.steps, fit.scales))
        encoded = EncodedWeights(steps, scales if has_scales else None, of, levels.groups)
        narrow = canonical(replace_fields(conv, weights=encoded.decoding(conv.weights, 0)))
        return narrow, fit.offsets.astype(np.float32).reshape(1, 1, 1, -1)


def _levels(weights: Array, of: DataType, conv: Conv) -> tuple[Levels, bool]:
    """And whether their scales must be stored."""
    format, groups = find_format(of), groups_for(of, conv.weights.shape[1:])
    if format is None:

        def scale_choices(rows: Array) -> list[Array]:
            return [integer_scales(rows * share, of.bits, groups) for share in SHARES[of.bits]]

        return Levels(partial(nearest_integers, bits=of.bits), scale_choices, groups), True

    def nearest(numbers: Array) -> Array:
        return format.rounded(numbers.clip(*format.finite_range))

    factors = format_scales(weights.reshape(conv.shape[3], -1), format, groups)
    scales = (np.ones(conv.shape[3]) if factors is None else factors).reshape(*weights.shape[:2], -1)
    return Levels(nearest, lambda _: [scales], groups), factors is not None


def _biased_convolutions(graph: Graph) -> set[Value]:
    """Those that only the addition of a bias reads."""
    uses, biased = count_uses(graph.values(), graph.results), set[Value]()
    for value in graph.values():
        match value:
            case Map(op="add", args=(Conv() as conv, Constant() as bias)) if uses[conv] == 1:
                if bias.size == bias.shape[3] and value.shape == conv.shape:
                    biased.add(conv)
    return biased
