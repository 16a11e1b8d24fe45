"""A kernel plans a layer before it writes it, so that the schedule can weigh plans that are never written."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from graven_runtime import DataType

if TYPE_CHECKING:
    from graven_compiler.kernels.job import Job
    from graven_compiler.kernels.machine import Goal
    from graven_compiler.kernels.problem import Problem


class Declined(Exception):
    """A kernel cannot compute a layer of its kind. The message says why, and users see it."""


def decline_unless(condition: object, reason: str) -> None:
    if not condition:
        raise Declined(reason)


@dataclass(frozen=True, eq=False)
class Scratch:
    """Workspace for one call or, if `kept`, for all the calls of a stream."""

    name: str
    dtype: DataType
    count: int
    alignment: int = 1
    kept: bool = False

    @property
    def bytes(self) -> int:
        return self.count * self.dtype.bytes


class Plan(ABC):
    """How a kernel will compute one layer. Making one is cheap: weights are packed only by `write`."""

    scratch: Sequence[Scratch] = ()
    """All that `write` reserves."""
    pixels_per_call = 4
    """The fewest that repay the overhead of a call. A stream of narrower rows takes several in each call."""
    row_multiple = 1
    """The rows that it computes together. A stream's calls should take a multiple of them."""
    cost: float = 0
    """Roughly the layer's instructions, without the rest of its epilogue. Zero if there is no estimate."""
    weight_bytes = 0
    """What the weights take, as it packs them. Only plans with a `cost` say."""

    @abstractmethod
    def write(self, job: Job) -> None:
        """Writes the loops for `job.rows`, which in the last call of a stream may be fewer than planned."""


@dataclass(frozen=True)
class Kernel:
    name: str
    is_for: Callable[[Problem, Goal], bool]
    """Whether the layer is of its kind. Only then is it asked to plan."""
    plan: Callable[[Problem, Goal], Plan]
    """May raise `Declined`."""
    is_large: bool = False
    """Whether its code is so much longer than a generic kernel's that `--optimize size` passes it over."""
    spends_flash: bool = False
    """Whether it stores more than the next kernel to be faster, and so needs ample memory or a budget."""
    takes_several_rows: bool = True
    """Whether one call of a stream can compute more than one row."""
