"""Which layers are worth splitting into tasks, and the function with which each task starts."""

from __future__ import annotations

from dataclasses import dataclass

import graven_ir as ir
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.loops import round_up
from graven_compiler.kernels.machine import Goal
from graven_compiler.kernels.problem import Problem
from graven_compiler.kernels.problem.epilogue import operation_count
from graven_graph import Window

_FEWEST_CYCLES = 8192
"""Of one task. Handing it to a thread that is waiting, and moving its data there, takes some thousand."""
_BYTES_PER_CYCLE = 32
_COMPILERS_VECTOR_BYTES = 16
"""Under an operating system, the C compiler may vectorise what Graven leaves in scalars."""


def worthwhile_tasks(problem: Problem, goal: Goal) -> int:
    """The most that one call of the layer has enough work for."""
    if goal.threads == 1 or problem.is_empty:
        return 1
    return max(min(int(_cycles(problem, goal) // _FEWEST_CYCLES), goal.threads), 1)


def _cycles(problem: Problem, goal: Goal) -> float:
    """A low estimate, from the products, the other operations and the bytes that they move."""
    layer, anchor, unit = problem.layer, problem.anchor, goal.machine.vectors
    vector_bytes = unit.bytes if unit else 0 if goal.features.bare_metal else _COMPILERS_VECTOR_BYTES
    source = anchor.operands[0] if anchor.operands else anchor
    elements = layer.root.size if layer.macs or anchor.moves_data else max(layer.root.size, source.size)
    taps = anchor.size * problem.geometry.taps if isinstance(anchor, Window) else 0
    operations = taps + elements * operation_count([*layer.inner, layer.root])
    moved = (
        sum(each.type.bytes for each in anchor.operands) if layer.macs else 2 * elements * source.dtype.bytes
    )
    if vector_bytes:
        products = layer.macs * source.dtype.bytes / (2 * vector_bytes)
        cycles = products + 4 * operations / vector_bytes + moved / min(vector_bytes, _BYTES_PER_CYCLE)
    else:
        cycles = layer.macs + operations + moved / 2
    return (
        cycles * problem.rows_per_call / max(layer.root.shape[1], source.shape[1])
        if problem.rows_per_call
        else cycles
    )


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
