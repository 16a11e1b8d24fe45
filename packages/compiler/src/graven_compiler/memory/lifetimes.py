"""When each allocation is live, on a clock that ticks once for each step."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from graven_compiler.memory.allocations import Allocation, Memory
from graven_compiler.schedule.steps import Choose, Clear, Copy, ExternalCall, KernelCall, Repeat, Step, Stream
from graven_graph import Constant


class Span(NamedTuple):
    first: int
    last: int


class Lifetimes:
    """Also lists the calls and the constants of a schedule, in order of first use."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.spans: dict[Allocation, Span] = {}
        self.calls: dict[KernelCall | ExternalCall, int] = {}
        """The time of each call."""
        self.constants: dict[Constant, None] = {}
        self._now = 0
        self._walk(steps)

    def _use(self, memories: Iterable[Memory | None], first: int | None = None) -> list[Allocation]:
        used = []
        for memory in memories:
            if isinstance(memory, Constant):
                self.constants[memory] = None
            elif memory is not None:
                start = self._now if first is None else first
                self.spans[memory] = Span(min(start, self.spans.get(memory, (start,))[0]), self._now)
                used.append(memory)
        return used

    def _walk(self, steps: Iterable[Step]) -> list[Allocation]:
        used = []
        for step in steps:
            start = self._now = self._now + 1
            match step:
                case KernelCall() | ExternalCall():
                    self.calls[step] = start
                    used += self._use(step.arguments)
                case Copy():
                    used += self._use([step.destination, step.source, step.row])
                case Clear():
                    used += self._use([step.destination])
                case Stream():
                    private = {scratch for call in step.calls for scratch in call.private}
                    used += self._use([each for each in self._walk(step.calls) if each not in private], start)
                case Choose():
                    used += self._use([step.condition]) + self._walk([*step.then, *step.otherwise])
                case Repeat():
                    stacks = [each.destination for each in step.body if isinstance(each, Copy) and each.row]
                    inside = self._use([step.again, step.counter, *stacks]) + self._walk(step.body)
                    self._now += 1
                    # What existed before the loop is needed again by its next iteration.
                    used += self._use([each for each in inside if self.spans[each].first <= start]) + inside
        return used
