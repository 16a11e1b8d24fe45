"""All that the kernels know of an instruction set, and their registration for the machines that have one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from graven_codegen import TUNED_LEVEL
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.selection import Lowering, kernel
from graven_compiler.options import Goal, Optimize
from graven_graph import Layer
from graven_target import Features

FEWEST_LANES = 4


@dataclass(frozen=True)
class VectorUnit:
    bytes: int
    registers: int
    unsigned_dot: bool = False
    """Whether it sums four products of unsigned and signed bytes into a lane."""
    signed_dot: bool = False

    @property
    def lanes(self) -> int:
        """Of 32 bits."""
        return self.bytes // 4


@cache
def vector_unit(features: Features) -> VectorUnit | None:
    sets = features.vector_sets
    if sets >= {"avx512bw", "avx512vl", "avx512dq"}:
        return VectorUnit(64, 32, unsigned_dot="avx512vnni" in sets)
    if sets >= {"avx2", "fma"}:
        return VectorUnit(32, 16, unsigned_dot="avxvnni" in sets)
    return VectorUnit(16, 32, signed_dot="dotprod" in sets) if "neon" in sets else None


def simd(
    accepts: Callable[[Layer], bool], *, rank: int = 0
) -> Callable[[Callable[[Job, VectorUnit], None]], Lowering]:
    """Registers a kernel above those of lower `rank`. `--optimize size` keeps the smaller generic ones."""

    def is_accepted(layer: Layer, goal: Goal) -> bool:
        is_wanted = vector_unit(goal.features) is not None and goal.optimize is not Optimize.SIZE
        is_empty = any(each.size == 0 for each in (layer.root, *layer.anchor.operands))
        return is_wanted and not is_empty and accepts(layer)

    def register(write: Callable[[Job, VectorUnit], None]) -> Lowering:
        def lower(job: Job) -> None:
            unit = vector_unit(job.features)
            assert unit is not None
            write(job, unit)
            for constant in job.constant_alignments:
                # A float layer reads a narrow constant one element to a lane, so its vectors are shorter.
                size = constant.dtype.bytes if job.layer.anchor.dtype.is_float else 4
                job.tensor(constant, alignment=min(unit.lanes * size, unit.bytes))

        return kernel(f"simd.{write.__name__}", is_accepted, level=TUNED_LEVEL + rank)(lower)

    return register
