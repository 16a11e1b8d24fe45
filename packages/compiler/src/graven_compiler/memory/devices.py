"""Gives every tensor a virtual device: the target's, joined with what its role and its kernels ask for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from graven_compiler.memory.allocations import Allocation, Memory, Role
from graven_compiler.options import CompileError
from graven_compiler.schedule.steps import KernelCall
from graven_runtime import suggest
from graven_target import CompilationConfig, MemoryScope, Target, VirtualDevice

_CALLERS_MEMORY = "the caller's"
"""The scope of inputs and outputs. It is no identifier, so no declared scope has this name."""


class _Claim(NamedTuple):
    memory: Memory
    scope: str
    reason: str


def assign_devices(
    memories: Iterable[Memory], calls: Iterable[KernelCall], target: Target, scopes: Sequence[MemoryScope]
) -> dict[Memory, VirtualDevice]:
    """A device that is left without a memory scope gets one from the planner or the linker.

    The last writable one of `scopes` holds the workspace.
    """
    config = CompilationConfig(target)
    devices = dict.fromkeys(memories, config.default_device)
    workspace = [scope for scope in scopes if scope.writable][-1]
    reasons: dict[Memory, str] = {}
    for memory, scope, reason in [*_role_claims(devices, workspace), *_kernel_claims(calls, scopes)]:
        holder = f"the tensor {memory.name!r}, {reasons.setdefault(memory, reason)},"
        joined = devices[memory].join_or_raise(VirtualDevice(memory_scope=scope), holder, f"{reason} it")
        devices[memory] = config.canonical(joined)
    return devices


def _role_claims(memories: Iterable[Memory], workspace: MemoryScope) -> Iterator[_Claim]:
    for memory in memories:
        if not isinstance(memory, Allocation) or memory.role is Role.TEMPORARY:
            continue
        if memory.role is Role.STATE:
            yield _Claim(memory, workspace.name, "as a state")
        else:
            yield _Claim(memory, _CALLERS_MEMORY, "as an argument of run")


def _kernel_claims(calls: Iterable[KernelCall], scopes: Sequence[MemoryScope]) -> Iterator[_Claim]:
    declared = {scope.name: scope for scope in scopes}
    for call in calls:
        asker = f"the kernel {call.kernel!r} of the layer {call.layer.name!r}"
        for memory, scope in call.scopes:
            needs = f"{asker} needs {memory.name!r} in the memory scope {scope!r}"
            if scope not in declared:
                hint = suggest(scope, declared) or f"; add --scope {scope}"
                raise CompileError(f"{needs}, which is not declared{hint}")
            if isinstance(memory, Allocation) and not declared[scope].writable:
                raise CompileError(f"{needs}, which is read-only")
            yield _Claim(memory, scope, f"for {asker}")
