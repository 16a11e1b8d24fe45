"""Finds the `--inputs` and `--outputs` that leave out all that blocks a model."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from graven_graph import BlockedModelError, ImportOptions, Model, ModelError, Outline, Step, topological_order
from graven_graph.frontend import why_open
from graven_runtime import shell_word

_READS_ONLY_A_SHAPE = ("Shape", "Size", "SHAPE", "RANK")


class _Cut(NamedTuple):
    """The tensors for each option. None leaves that end as it is."""

    inputs: list[str] | None
    outputs: list[str] | None


def cut_advice(
    outline: Outline, options: ImportOptions, read: Callable[[ImportOptions], Model]
) -> str | None:
    """The options for the largest part that imports, if there is one."""
    found: list[tuple[tuple[int, int], str]] = []
    for cut in _cuts(outline):
        inputs = cut.inputs and [*cut.inputs, *(options.inputs or ())]
        trial = replace(options, inputs=inputs or options.inputs, outputs=cut.outputs or options.outputs)
        try:
            model = read(trial)
            part, values, lacks_shapes = model.outline, model.graph.results, False
        except BlockedModelError as still:
            part, values, lacks_shapes = still.outline, still.imported, True
            open_inputs = [port for port in part.inputs if port.dtype and why_open(port)]
            if len(still.blockers) > len(open_inputs):
                continue
        except ModelError:
            continue
        words = [_words("--inputs", cut.inputs), _words("--outputs", cut.outputs)]
        condition = ", once its inputs have fixed shapes," if lacks_shapes else ""
        size = sum(value.macs for value in topological_order(values)), len(part.steps)
        if part.steps:
            found.append((size, f"The rest compiles{condition} with {' '.join(filter(None, words))}"))
    return max(found, key=lambda each: each[0])[1] if found else None


def _words(option: str, names: Sequence[str] | None) -> str:
    """A name that starts with a dash would be taken for another option."""
    return " ".join(f"{option}{'=' if name[:1] == '-' else ' '}{shell_word(name)}" for name in names or ())


def _cuts(outline: Outline) -> Iterator[_Cut]:
    """What is blocked is all in the tail, all in the head, or on both sides of the longest clear stretch."""
    unusable = {port.name for port in outline.inputs if port.dtype is None or port.dtype.bits < 8}
    steps = outline.steps
    blocked = [at for at, step in enumerate(steps) if step.is_blocked or not unusable.isdisjoint(step.inputs)]
    gaps = [later - earlier for earlier, later in pairwise(blocked)]
    splits = [0, len(blocked), *([gaps.index(max(gaps)) + 1] if gaps else [])]
    for split in splits if blocked else ():
        cut = _cut_between(outline, set(blocked[:split]), set(blocked[split:]))
        if cut.inputs != [] and cut.outputs != [] and cut != (None, None):
            yield cut


def _cut_between(outline: Outline, in_head: set[int], in_tail: set[int]) -> _Cut:
    """Keeps the steps that neither lead to a blocked one in the head nor follow from one in the tail."""
    steps = outline.steps
    head, tail = _leading_to(steps, in_head), _following(steps, in_tail)
    kept = [step for at, step in enumerate(steps) if at not in head and at not in tail]
    unknown = [name for at in sorted(head & _following(steps, in_head)) for name in steps[at].outputs]
    read = {name for step in kept for name in step.inputs}
    inputs = [name for name in unknown if name in read]

    varying = {*inputs, *(port.name for port in outline.inputs)}
    for at, step in enumerate(steps):
        if at in in_head or (
            step.operator not in _READS_ONLY_A_SHAPE and not varying.isdisjoint(step.inputs)
        ):
            varying.update(step.outputs)
    own = [port.name for port in outline.outputs]
    wanted = {*own, *(name for at in tail for name in steps[at].inputs)}
    outputs = [name for step in kept for name in step.outputs if name in wanted and name in varying]
    loses_outputs = any(name in own for at in head for name in steps[at].outputs)
    return _Cut(inputs if in_head else None, outputs if in_tail or loses_outputs else None)


def _leading_to(steps: Sequence[Step], ends: set[int]) -> set[int]:
    found: set[int] = set()
    needed: set[str] = set()
    for at in reversed(range(len(steps))):
        if at in ends or not needed.isdisjoint(steps[at].outputs):
            found.add(at)
            needed.update(steps[at].inputs)
    return found


def _following(steps: Sequence[Step], starts: set[int]) -> set[int]:
    found: set[int] = set()
    written: set[str] = set()
    for at, step in enumerate(steps):
        if at in starts or not written.isdisjoint(step.inputs):
            found.add(at)
            written.update(step.outputs)
    return found
