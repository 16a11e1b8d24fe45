"""Runs the tasks of a fork one after the other, and finds what would be a data race between them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graven_ir.interpreter.memory import Fault, Pointer


def run_tasks(routine: Callable[..., Any], count: int, args: Sequence[Any]) -> None:
    """Raises `Fault` if a byte that one task writes is read or written by another."""
    blocks = {arg.block for arg in args if isinstance(arg, Pointer) and arg.block.writable}
    users = {block: np.zeros(block.size, np.int32) for block in blocks}
    written = {block: np.zeros(block.size, bool) for block in blocks}
    for task in range(count):
        for block in blocks:
            block.accesses = []
        routine(task, *args)
        for block in blocks:
            used = np.zeros(block.size, bool)
            for start, end, is_write in set(block.accesses or ()):
                used[start:end] = True
                written[block][start:end] |= is_write
            users[block] += used
            block.accesses = None
    for block in blocks:
        if (shared := np.flatnonzero(written[block] & (users[block] > 1))).size:
            raise Fault(f"byte {shared[0]} of {block.name!r} is written by one task and used by another")
