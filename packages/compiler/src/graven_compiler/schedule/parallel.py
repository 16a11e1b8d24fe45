"""Which layers are worth splitting into tasks, and the function with which each task starts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.loops import round_up
from graven_compiler.kernels.machine import Goal
from graven_compiler.kernels.problem import Problem
from graven_compiler.kernels.problem.epilogue import operation_count
from graven_graph import Reduce, Window
from graven_runtime import DataType

_FEWEST_CYCLES = 8192
"""Of one task. Handing it to a thread that is waiting, and moving its data there, takes some thousand."""


class _Rates(NamedTuple):
    """The most that a core does in one cycle."""

    products: float
    operations: float
    bytes: float


_SMALL_CORE, _PLAIN_C_ON_A_HOST = _Rates(1, 1, 2), _Rates(4, 4, 16)


def worthwhile_tasks(problem: Problem, goal: Goal) -> int:
    """The most that one call of the layer has enough work for."""
    if goal.threads == 1 or problem.is_empty:
        return 1
    return max(min(int(_cycles(problem, goal) // _FEWEST_CYCLES), goal.threads), 1)


def _cycles(problem: Problem, goal: Goal) -> float:
    """A low estimate for one call, from its products, its other operations and the bytes that they move."""
    layer, anchor = problem.layer, problem.anchor
    source = anchor.operands[0] if anchor.operands else anchor
    elements = layer.root.size if layer.macs or anchor.moves_data else max(layer.root.size, source.size)
    taps = anchor.size * problem.geometry.taps if isinstance(anchor, Window) else 0
    operations = taps + elements * operation_count([*layer.inner, layer.root])
    moved = (
        sum(each.type.bytes for each in anchor.operands) if layer.macs else 2 * elements * source.dtype.bytes
    )
    rates = _rates(goal, source.dtype)
    whole = layer.macs / rates.products + operations / rates.operations + moved / rates.bytes
    if problem.rows_per_call is None:
        return whole
    return whole * problem.rows_per_call / (source if isinstance(anchor, Reduce) else layer.root).shape[1]


def _rates(goal: Goal, factors: DataType) -> _Rates:
    unit, is_small = (
        goal.machine.vectors,
        goal.features.pointer_bits == 32 and not goal.machine.has_ample_memory,
    )
    if unit is None:
        return _SMALL_CORE if is_small else _PLAIN_C_ON_A_HOST
    vectors = 0.5 / unit.group if is_small or unit.is_in_order else 2
    return _Rates(vectors * unit.bytes / factors.bytes, vectors * unit.words / 2, vectors * unit.bytes / 4)


@dataclass(frozen=True)
class Split:
    """`function` takes the number of a task, and then the arguments of the layer's own call."""

    tasks: int
    function: ir.Function


def split_call(job: Job, function: ir.Function) -> Split:
    """For a finished job whose loops tasks share. It enlarges the job's scratch to give each its own."""
    count, pitches = job.tasks.count, {}
    for scratch in job.private_scratch:
        alignment = max(scratch.alignment, job.features.alignment)
        pitch = round_up(scratch.bytes, alignment) // scratch.dtype.bytes
        pitches[job.buffers[scratch]] = pitch
        scratch.count += (count - 1) * pitch
    builder = ir.Builder(f"{function.name}_task", linkage=ir.Linkage.INLINE)
    task, arguments = builder.scalar("task", bounds=(0, count - 1)), list[ir.Expr]()
    for param in function.params[len(job.tasks.params) :]:
        if isinstance(param, ir.Buffer):
            own = builder.buffer(param.name, param.dtype, const=param.const)
            arguments.append(own.address(task * pitches.get(param, 0)))
        else:
            arguments.append(builder.scalar(param.name, param.dtype, param.bounds))
    builder.invoke(function, task, count, *arguments)
    return Split(count, builder.finish())
