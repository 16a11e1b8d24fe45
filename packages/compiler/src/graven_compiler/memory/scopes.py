"""Puts a schedule's constants and allocations into the user's memory scopes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from graven_compiler.memory.allocations import Allocation, Memory, Role
from graven_compiler.memory.devices import assign_devices
from graven_compiler.memory.fetching import with_fetches
from graven_compiler.memory.lifetimes import Lifetimes
from graven_compiler.memory.packing import MemoryPlan, Region, live_bytes, plan_memory
from graven_compiler.options import CompileError
from graven_compiler.schedule.run_function import is_filled
from graven_compiler.schedule.steps import KernelCall, Step
from graven_datatype import is_emulated, storage_type
from graven_graph import Constant
from graven_linker import Linked, LinkOptions, Parameter, link, list_largest
from graven_runtime import dtype
from graven_target import MemoryScope, Target, VirtualDevice

_WORKSPACE = MemoryScope("workspace")
"""The one writable scope, where the user names none."""


@dataclass(frozen=True)
class Placer:
    """Places the programs of the library `name`."""

    name: str
    target: Target
    options: LinkOptions

    @property
    def _scopes(self) -> tuple[MemoryScope, ...]:
        return self.options.scopes if self.options.writable_scopes else (*self.options.scopes, _WORKSPACE)

    def with_fetches(self, steps: list[Step], alignments: Mapping[Constant, int]) -> list[Step]:
        """An updatable parameter that is pinned to RAM stays in the blob, and is copied there."""
        if not (self.options.updatable and self.options.pins):
            return steps
        return with_fetches(
            steps, self.options, lambda each: _parameter(each, alignments.get(each, 1), None, None)
        )

    def assign_devices(
        self, outer: Iterable[Allocation], lifetimes: Lifetimes
    ) -> dict[Memory, VirtualDevice]:
        """The device of every tensor. `outer` are the inputs, outputs and states, used or not."""
        calls = [call for call in lifetimes.calls if isinstance(call, KernelCall)]
        memories: list[Memory] = [*outer, *lifetimes.spans, *lifetimes.constants]
        devices = assign_devices(memories, calls, self.target, self._scopes)
        for memory, device in devices.items():
            if isinstance(memory, Allocation):
                memory.device = device
        return devices

    def link(
        self,
        lifetimes: Lifetimes,
        states: Mapping[Allocation, Constant],
        alignments: Mapping[Constant, int],
        labels: Mapping[Constant, str],
        devices: Mapping[Memory, VirtualDevice],
    ) -> tuple[dict[Constant, Parameter], Linked]:
        initial = [constant for constant in states.values() if not is_filled(constant)]
        scopes = {each: devices[each].memory_scope for each in lifetimes.constants}
        parameters = {
            each: _parameter(each, alignments.get(each, 1), scopes.get(each), labels.get(each))
            for each in [*lifetimes.constants, *initial]
        }
        # Only an updatable `reset` is given the blob, and a kernel's own scope is never the blob's.
        scoped = [each for each, scope in scopes.items() if scope]
        resident = {parameters[each] for each in (scoped if self.options.updatable else [*initial, *scoped])}
        return parameters, link(self.name, parameters.values(), self.target, self.options, resident=resident)

    def plan(self, lifetimes: Lifetimes, states: Iterable[Allocation], linked: Linked) -> MemoryPlan:
        """Plans in what the parameters leave, and completes each allocation's device with its scope."""
        regions = [
            Region(
                scope.name,
                None if scope.size is None else scope.size - linked.scope_bytes.get(scope.name, 0),
                max(scope.alignment or 1, self.target.features.alignment),
            )
            for scope in self._scopes
            if scope.writable
        ]
        plan = plan_memory(list(states), lifetimes.spans, regions)
        for pool in plan.pools:
            in_pool = VirtualDevice(memory_scope=pool.region.scope)
            for allocation in pool.offsets:
                device = allocation.device.join(in_pool)
                if device is None:
                    raise CompileError(
                        f"a kernel needs the {allocation.bytes} bytes of {allocation.name!r} in the memory "
                        f"scope {allocation.device.memory_scope!r}, which has no room left for them"
                    )
                allocation.device = device
        return plan


def _parameter(constant: Constant, alignment: int, scope: str | None, label: str | None) -> Parameter:
    # Kernels read every integer that is narrower than a byte as a nibble.
    of = {"int2": dtype("int4"), "uint2": dtype("uint4")}.get(str(constant.dtype), constant.dtype)
    data = constant.data.view(storage_type(of).numpy) if is_emulated(of) else constant.data
    return Parameter(
        constant.name or "constant", data, of, alignment, VirtualDevice(memory_scope=scope), label=label
    )


def describe_overflow(plan: MemoryPlan, lifetimes: Lifetimes, linked: Linked) -> str:
    """Why the workspace does not fit its scope, with the tensors that are live at its worst moment."""
    workspace, region = plan.workspace, plan.workspace.region
    spans = {each: lifetimes.spans[each] for each in workspace.offsets if each.role is Role.TEMPORARY}
    live = live_bytes(spans)
    worst = live.index(max(live))
    culprits = [
        each
        for each in workspace.offsets
        if each not in spans or spans[each].first <= worst <= spans[each].last
    ]
    pinned = linked.scope_bytes.get(region.scope, 0)
    return (
        f"the workspace needs {workspace.bytes} bytes of {region.scope}"
        + "".join(f" beside {pool.bytes} of {pool.region.scope}" for pool in plan.extra_pools)
        + f", but {region.scope} has {region.room}"
        + (f" after {pinned} of pinned parameters" if pinned else "")
        + ". Enlarge it, or name a further writable scope after it. These are live together:"
        + list_largest((each.name, each.bytes) for each in culprits)
    )
