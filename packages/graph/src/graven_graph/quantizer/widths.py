"""Gives each tensor 8 or 16 bits: the most that one of its readers wants."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from graven_graph.canonical import number_of
from graven_graph.compounds import Loop, Result
from graven_graph.fusion import storage_of
from graven_graph.primitives import Reduce
from graven_graph.quantizer.choices import Choices
from graven_graph.quantizer.dataflow import Dataflow
from graven_graph.quantizer.steps import MOVES, PRODUCTS, Kind, Step
from graven_graph.value import Value


def choose_widths(flow: Dataflow, integer_steps: Sequence[Step], choices: Choices) -> dict[Value, int]:
    """A tensor that only floats are made of is left out."""
    bits = {operand: 8 for step in integer_steps for operand in step.tensors}
    if choices.integer_ends:
        bits |= dict.fromkeys(flow.graph.outputs, choices.activation_bits)
    bits |= dict.fromkeys(choices.wide, 16)
    bits |= {step.root: 16 for step in integer_steps if _may_be_left_blank(step.root)}
    # Widths only grow, and a state hands its width back to the steps before it.
    while True:
        before = dict(bits)
        for step in reversed(integer_steps):
            for operand in step.tensors:
                bits[operand] = max(bits[operand], _wanted(flow, choices, bits, step, operand))
        if bits == before:
            return bits


def _wanted(flow: Dataflow, choices: Choices, bits: Mapping[Value, int], step: Step, operand: Value) -> int:
    if step.kind in PRODUCTS:
        return choices.bits_for_product(operand)
    if step.kind in (*MOVES, Kind.AFFINE, Kind.BELOW_LARGEST):
        return bits.get(step.root, choices.activation_bits if step.kind is Kind.LINK else 16)
    return 16 if _is_delicate(flow, step, operand) else choices.activation_bits


def _is_delicate(flow: Dataflow, step: Step, operand: Value) -> bool:
    """Whether the errors of 8 bits would count for much, or 16 cost little."""
    source = flow.kind_of(operand)
    if step.kind is Kind.SUM:
        # The terms of a softmax's or a variance's sum differ widely in size.
        along_rows = isinstance(step.root, Reduce) and step.root.shape[-1] == 1
        return along_rows and source in (Kind.FUNCTION, Kind.MULTIPLY)
    is_vector = operand.size in (1, *operand.shape)
    is_broadcast = operand.size < step.root.size
    is_state = source is Kind.LINK and storage_of(operand) not in flow.graph.inputs
    is_recurrent = is_state or step in flow.in_loops
    follows_all_weights = operand not in flow.before_products
    return is_vector or is_broadcast or is_recurrent or source is Kind.SUM or follows_all_weights


def _may_be_left_blank(value: Value) -> bool:
    """Whether a loop may end before it has written all of it. The rest is 0, so its zero point must be."""
    if not (isinstance(value, Result) and isinstance(loop := value.source, Loop)):
        return False
    runs_all_trips = number_of(loop.enter) and number_of(loop.body.outputs[0])
    return value.position >= len(loop.carried) and not runs_all_trips
