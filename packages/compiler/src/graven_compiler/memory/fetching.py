"""Copies pinned parameters from an updatable blob into RAM, just before the step that reads them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import graven_ir as ir
from graven_compiler.memory.allocations import Allocation
from graven_compiler.schedule.steps import Choose, Copy, KernelCall, Repeat, Step, Stream
from graven_graph import Constant
from graven_linker import LinkOptions, Parameter


def with_fetches(
    steps: Iterable[Step], options: LinkOptions, parameter_of: Callable[[Constant], Parameter]
) -> list[Step]:
    """Changes the calls to read the copies. A stream or a loop fetches once, ahead of all its turns."""
    writable = {scope.name for scope in options.writable_scopes}
    pins = [pin for pin in options.pins if pin.scope in writable]
    extended: list[Step] = []
    for step in steps:
        copies: dict[Constant, Allocation] = {}
        for call in _calls([step]):
            placed_by_kernel = {memory for memory, _ in call.scopes}
            for position, argument in enumerate(call.arguments):
                if not isinstance(argument, Constant) or argument in placed_by_kernel:
                    continue
                parameter = parameter_of(argument)
                if pin := next((pin for pin in pins if pin.matches(parameter.name)), None):
                    alignment = max(parameter.alignment, parameter.word.bytes)
                    copy = Allocation(parameter.name, ir.UINT8, parameter.bytes, alignment=alignment)
                    call.arguments[position] = copies.setdefault(argument, copy)
                    call.scopes.append((copies[argument], pin.scope))
        extended += [*(Copy(copy, constant) for constant, copy in copies.items()), step]
    return extended


def _calls(steps: Iterable[Step]) -> Iterator[KernelCall]:
    for step in steps:
        match step:
            case KernelCall():
                yield step
            case Stream():
                yield from step.calls
            case Choose():
                yield from _calls([*step.then, *step.otherwise])
            case Repeat():
                yield from _calls(step.body)
