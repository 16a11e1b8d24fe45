import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

import graven_ir as ir
from graven_compiler.memory.allocations import Allocation, Role
from graven_compiler.memory.lifetimes import Span
from graven_compiler.memory.packing import Region, plan_memory

TENSORS = st.tuples(st.integers(0, 200), st.sampled_from([1, 4, 16]), st.integers(0, 8), st.integers(0, 4))


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(TENSORS, max_size=16), st.lists(st.integers(0, 300), max_size=2))
def test_pools_stay_within_their_room_and_live_tensors_never_overlap(tensors, rooms):
    spans = {
        Allocation("t", ir.INT8, size, alignment=alignment): Span(first, first + length)
        for size, alignment, first, length in tensors
    }
    state = Allocation("state", ir.INT32, 3, Role.STATE)
    regions = [Region(f"scope{index}", room, 1) for index, room in enumerate([*rooms, None])]
    plan = plan_memory([state], spans, regions)

    assert sum(len(pool.offsets) for pool in plan.pools) == len(spans) + 1
    assert (plan.workspace.offsets[state], plan.state_bytes) == (0, 12)
    assert all(pool.bytes <= room for pool, room in zip(plan.extra_pools, rooms, strict=True))
    spans[state] = Span(0, 99)
    for pool in plan.pools:
        for each, offset in pool.offsets.items():
            assert offset % each.alignment == pool.alignment % each.alignment == 0
            assert offset + each.bytes <= pool.bytes
        for (a, at), (b, bt) in itertools.combinations(pool.offsets.items(), 2):
            together = spans[a].first <= spans[b].last and spans[b].first <= spans[a].last
            assert not (together and max(at, bt) < min(at + a.bytes, bt + b.bytes))


def test_a_small_tensor_fills_the_gap_that_a_dead_one_leaves():
    early, long, late = (Allocation("t", ir.INT8, size) for size in (100, 90, 60))
    plan = plan_memory([], {early: Span(0, 1), long: Span(1, 3), late: Span(2, 3)}, [Region("ram", None, 1)])
    assert plan.bytes == 190
