"""A form is the C for one operation. A target kind's prioritised attributes choose among the forms."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import TypeAlias

from graven_ir import Call, Expr
from graven_runtime import DataType
from graven_target import Features, Target, get_kind

GENERIC_LEVEL = 5
TUNED_LEVEL = 10
ANY_OPERATION = "*"
"""A spelling that is registered for this is asked about every call."""


class Binding(IntEnum):
    """C's precedence, as far as readers and `-Wparentheses` rely on it."""

    LOOSE = 0
    SUM = 1
    PRODUCT = 2
    UNARY = 3
    ATOM = 4


@dataclass(frozen=True)
class Form:
    """C text in which `$0`, `$1`, ... are the arguments and `$T` is the result's type.

    A form with `statements` (which run before `text`), or one that repeats an argument, becomes
    an inline function. `types` lists vector types that the text names besides those of the call.
    """

    text: str
    binding: Binding = Binding.UNARY
    operands: tuple[Binding, ...] = ()
    """How tightly each argument must bind to go without parentheses. The default is `UNARY`."""
    statements: str = ""
    headers: tuple[str, ...] = ()
    types: tuple[DataType, ...] = ()
    arguments: tuple[Expr, ...] = ()
    """What `$0`, `$1`, ... stand for instead of the call's own, such as the scalar inside a splat."""


Definition: TypeAlias = Callable[..., Expr]
"""In place of a form: computes a call from its arguments in other operations, whatever their values."""
Spelling: TypeAlias = Callable[[Call, Features], Form | Definition | None]


def spelling(
    *ops: str, name: str, level: int = TUNED_LEVEL, kind: str = "c"
) -> Callable[[Spelling], Spelling]:
    """Registers a function that gives the form of a call, or None to leave it to those of lower levels.

    An intrinsic that nothing spells is printed from its portable definition.
    """

    def register(function: Spelling) -> Spelling:
        for op in ops:
            get_kind(kind).set_attr(f"spelling.{op}:{name}", function, level)
        return function

    return register


def spellings_of(op: str, target: Target) -> list[Spelling]:
    return list(target.kind.ranked_attrs((f"spelling.{op}:", f"spelling.{ANY_OPERATION}:")))
