"""Gives allocations offsets in pools, so that those that are live together never overlap."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from graven_compiler.memory.allocations import Allocation, Role
from graven_compiler.memory.lifetimes import Span
from graven_linker import align_up


@dataclass(frozen=True)
class Region:
    """The memory that a pool may take. A `room` of None is unlimited."""

    scope: str
    room: int | None
    alignment: int


@dataclass(frozen=True)
class PlannedPool:
    region: Region
    offsets: dict[Allocation, int]
    bytes: int

    @property
    def alignment(self) -> int:
        return max([self.region.alignment, *map(_alignment, self.offsets)])


@dataclass(frozen=True)
class MemoryPlan:
    extra_pools: list[PlannedPool]
    workspace: PlannedPool
    state_bytes: int

    @property
    def pools(self) -> list[PlannedPool]:
        return [*self.extra_pools, self.workspace]

    @property
    def bytes(self) -> int:
        return sum(pool.bytes for pool in self.pools)

    @property
    def fits(self) -> bool:
        return self.workspace.region.room is None or self.workspace.bytes <= self.workspace.region.room


def plan_memory(
    states: Sequence[Allocation], spans: Mapping[Allocation, Span], regions: Sequence[Region]
) -> MemoryPlan:
    """Fills the regions in order. The last is the workspace: it takes the state, then whatever is left.

    Packing is greedy and fills gaps, in whichever order leaves the least for the slowest memory.
    """
    state_offsets, state_bytes = {}, 0
    for state in sorted(states, key=lambda state: -_alignment(state)):
        state_offsets[state] = align_up(state_bytes, _alignment(state))
        state_bytes = state_offsets[state] + state.bytes
    temporaries = {each: span for each, span in spans.items() if each.role is Role.TEMPORARY}
    orders: list[Callable[[Allocation], tuple[int, ...]]] = [
        lambda each: (-each.bytes, spans[each].first),
        lambda each: (-each.bytes * (spans[each].last - spans[each].first + 1),),
        lambda each: (spans[each].first, -each.bytes),
        lambda each: (-spans[each].last, -each.bytes),
    ]
    floor = state_bytes + max(live_bytes(temporaries), default=0)
    plans = []
    for order in orders:
        waiting, extra_pools = sorted(temporaries, key=order), []
        for region in regions[:-1]:
            size, offsets = _pack(_admitted(waiting, region), spans, 0, region.room)
            extra_pools.append(PlannedPool(region, offsets, size))
            waiting = [each for each in waiting if each not in offsets]
        size, offsets = _pack(waiting, spans, state_bytes, None)
        plans.append(
            MemoryPlan(extra_pools, PlannedPool(regions[-1], state_offsets | offsets, size), state_bytes)
        )
        if not extra_pools and size <= floor:
            break
    return min(plans, key=_burden)


def _admitted(waiting: Sequence[Allocation], region: Region) -> list[Allocation]:
    """Those that must be in the region, then those that may be."""
    return [each for scope in (region.scope, None) for each in waiting if each.device.memory_scope == scope]


def _burden(plan: MemoryPlan) -> list[tuple[int, int]]:
    """From the slowest pool up: its size, and the bytes of all the tensors that pass through it."""
    return [(pool.bytes, sum(each.bytes for each in pool.offsets)) for pool in reversed(plan.pools)]


def live_bytes(spans: Mapping[Allocation, Span]) -> list[int]:
    """The bytes that are live at each time."""
    changes = np.zeros(max((span.last for span in spans.values()), default=0) + 2, np.int64)
    for allocation, span in spans.items():
        changes[span.first] += allocation.bytes
        changes[span.last + 1] -= allocation.bytes
    return list(map(int, np.cumsum(changes)))


def _pack(
    order: Sequence[Allocation], spans: Mapping[Allocation, Span], base: int, room: int | None
) -> tuple[int, dict[Allocation, int]]:
    """The size, and the offsets of the allocations that end within the room."""
    offsets = {}
    firsts, lasts = (np.array([spans[each][end] for each in order], np.int64) for end in (0, 1))
    starts, stops = np.zeros((2, len(order)), np.int64)
    for index, allocation in enumerate(order):
        rivals = np.flatnonzero((firsts[:index] <= lasts[index]) & (lasts[:index] >= firsts[index]))
        rivals = rivals[np.argsort(starts[rivals], stable=True)]
        alignment = _alignment(allocation)
        # The gap before each rival begins where all those below it have ended. The last gap has no end.
        gap_starts = np.maximum.accumulate(np.append(base, stops[rivals]))
        candidates = -(-gap_starts // alignment) * alignment
        fits = np.append(candidates[:-1] + allocation.bytes <= starts[rivals], True)
        start = int(candidates[fits.argmax()])
        if room is None or start + allocation.bytes <= room:
            offsets[allocation] = starts[index] = start
            stops[index] = start + allocation.bytes
    return int(stops.max(initial=base)), offsets


def _alignment(allocation: Allocation) -> int:
    return max(allocation.alignment, allocation.dtype.bytes)
