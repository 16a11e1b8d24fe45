import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from graven_compiler.memory.allocations import Allocation, Role
from graven_compiler.memory.lifetimes import Span
from graven_compiler.memory.packing import Region, plan_memory
from graven_ir import INT8, INT32


def allocation(count, alignment=1):
    return Allocation("tensor", INT8, count, alignment=alignment)


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.integers(1, 99), st.sampled_from([1, 4, 16]), st.integers(0, 9), st.integers(0, 4)))
)
def test_allocations_that_live_together_never_overlap(requests):
    state = Allocation("state", INT32, 3, Role.STATE)
    spans = {
        allocation(count, aligned): Span(first, first + length) for count, aligned, first, length in requests
    }
    plan = plan_memory([state], spans, [Region("workspace", None, 4)])
    assert (plan.workspace.offsets[state], plan.state_bytes) == (0, 12)
    extents = {
        each: set(range(plan.workspace.offsets[each], plan.workspace.offsets[each] + each.bytes))
        for each in spans
    }
    assert all(plan.workspace.offsets[each] % each.alignment == 0 for each in spans)
    assert all(min(extent) >= 12 and max(extent) < plan.bytes for extent in extents.values())
    for a, b in itertools.combinations(spans, 2):
        assert spans[a].last < spans[b].first or spans[b].last < spans[a].first or not extents[a] & extents[b]


def test_gaps_are_filled():
    spans = {
        allocation(100): Span(0, 1),
        allocation(60): Span(1, 3),
        allocation(50): Span(2, 3),
        allocation(40): Span(3, 3),
    }
    assert plan_memory([], spans, [Region("workspace", None, 1)]).bytes == 160
