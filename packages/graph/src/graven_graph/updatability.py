"""Whether the code that is being built must also serve other weights and scales.

If so, what training or calibration can change is a `Learned` constant, and no choice depends on its numbers.
A choice that does is still safe: it changes the code, and with it the blob's layout hash.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_IS_UPDATABLE: ContextVar[bool] = ContextVar("is_updatable", default=False)


@contextmanager
def updatable(is_on: bool = True) -> Iterator[None]:
    """Import, quantise and compile a model inside this block to get code that fits its whole architecture."""
    token = _IS_UPDATABLE.set(is_on)
    try:
        yield
    finally:
        _IS_UPDATABLE.reset(token)


def is_updatable() -> bool:
    return _IS_UPDATABLE.get()
