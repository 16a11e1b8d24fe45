"""`--inputs` and `--outputs`: the part of a subgraph between some of its tensors."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

from graven_tflite.call_tree import CallTree
from graven_tflite.structure import Declaration, Instruction, Subgraph

_ANY_RESOURCE = "any resource"


def cut(
    subgraph: Subgraph, calls: CallTree, starts: Sequence[Declaration], outputs: Sequence[Declaration]
) -> Subgraph:
    """Only the operators that the outputs need, in this run or, through the state, in a later one."""
    instructions = [
        replace(each, outputs=tuple(replace(t) if t in starts else t for t in each.outputs))
        for each in subgraph.instructions
    ]
    resources = {
        each.outputs[0]: (each.options.get("container"), each.options.get("shared_name"))
        for each in instructions
        if each.operator == "VAR_HANDLE" and each.outputs
    }

    def state_of(instruction: Instruction) -> set[Hashable]:
        """What it reads or writes. A subgraph may use any resource."""
        own: set[Hashable] = {
            resources.get(t, t) for t in instruction.inputs if t and (t.is_variable or t in resources)
        }
        return own | {_ANY_RESOURCE, *resources.values()} if instruction.callees else own

    def changes_state(instruction: Instruction) -> bool:
        return instruction.changes_state or any(map(calls.changes_state, instruction.callees.values()))

    needed: set[Declaration | None] = set(outputs)
    observed: set[Hashable] = set()
    kept: set[Instruction] = set()
    while True:
        before = len(kept)
        for each in reversed(instructions):
            if not needed.isdisjoint(each.outputs) or (changes_state(each) and observed & state_of(each)):
                kept.add(each)
                needed.update(each.inputs)
                if each.operator != "CALL_ONCE":
                    observed |= state_of(each)
        if len(kept) == before:
            break
    own = [each for each in subgraph.inputs if each not in starts and (each in needed or not starts)]
    return Subgraph(
        subgraph.tensors, (*starts, *own), tuple(outputs), tuple(filter(kept.__contains__, instructions))
    )
