"""The single numbers of a layer that an update may replace, such as its zero points."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

import graven_ir as ir
from graven_graph import Constant, ops
from graven_node import post_order
from graven_runtime import DataType


class LearnedNumbers:
    """Each is a variable, which the layer's function loads first. A table for each type saves pointers."""

    def __init__(self) -> None:
        self._variables: dict[Hashable, tuple[ir.Var, float]] = {}

    def variable(
        self, key: Hashable, number: float, of: DataType = ir.INT32, limits: ir.Limits | None = None
    ) -> ir.Var:
        """The same `key` gives the same variable. A key that is a string also names it."""
        if (key, of) not in self._variables:
            self._variables[key, of] = ir.Var(of, key if isinstance(key, str) else "number", limits), number
        return self._variables[key, of][0]

    def loads(self, body: Sequence[ir.Stmt], buffer_of: Callable[[Constant], ir.Buffer]) -> list[ir.Stmt]:
        """The statements that define the variables which the body reads."""
        used = set(post_order(body)) if self._variables else set()
        by_type: dict[DataType, dict[ir.Var, float]] = defaultdict(dict)
        for variable, number in self._variables.values():
            if variable in used:
                by_type[variable.dtype][variable] = number
        statements: list[ir.Stmt] = []
        for of, numbers in by_type.items():
            table = buffer_of(ops.table("numbers", list(numbers.values()), of))
            statements += [ir.Let(variable, table[index]) for index, variable in enumerate(numbers)]
        return statements
