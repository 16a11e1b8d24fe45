"""Matches the arrays that a user gives to the inputs that a model takes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from graven.errors import InputError
from graven_runtime import dtype

Array: TypeAlias = NDArray[Any]
T = TypeVar("T")


@dataclass(frozen=True)
class Signature:
    """An input or output of a compiled model."""

    name: str
    c_name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    quantization: Mapping[str, Any] | None

    @classmethod
    def read(cls, entry: Mapping[str, Any]) -> Signature:
        """From its entry in the manifest."""
        element = dtype(entry["dtype"]).numpy
        return cls(entry["name"], entry["c_name"], tuple(entry["shape"]), element, entry["quantization"])

    def __str__(self) -> str:
        return f"{self.name!r} ({self.dtype}{list(self.shape)})"

    def conform(self, value: ArrayLike) -> Array:
        """The value as a dense, aligned array in this machine's byte order. Its type is never changed."""
        if (
            type(value) is np.ndarray
            and value.dtype is self.dtype
            and value.shape == self.shape
            and value.flags.carray
        ):
            return value
        array = np.asarray(value) if isinstance(value, np.ndarray | np.generic) else self._typed(value)
        if array.shape != self.shape or array.dtype.newbyteorder("=") != self.dtype:
            raise InputError(
                f"the input {self.name!r} takes {self.dtype}{list(self.shape)}, "
                f"not {array.dtype.name}{list(array.shape)}{self._advice(array)}"
            )
        return np.require(array, self.dtype, ["C", "A"])

    def holds_series(self, array: Array) -> bool:
        """Whether it has an entry for each of several calls, along a new first axis or a batch axis of 1."""
        return array.ndim > 0 and self.shape in (array.shape[1:], (1, *array.shape[1:]))

    def unstack(self, series: Array) -> list[Array]:
        return [self.conform(entry) for entry in series.reshape(len(series), *self.shape)]

    def _typed(self, value: ArrayLike) -> Array:
        """Python's numbers have no width, so they take the input's type if it can hold them."""
        try:
            array = np.asarray(value)
        except ValueError as error:
            raise InputError(f"the input {self.name!r} is not an array: {error}") from None
        if not isinstance(value, int | float | list | tuple) or array.dtype.kind not in "biuf":
            return array
        with np.errstate(all="ignore"):
            typed = array.astype(self.dtype)
        return typed if self.dtype.kind == "f" or np.array_equal(typed, array) else array

    def _advice(self, array: Array) -> str:
        if array.shape != self.shape:
            if np.squeeze(array).shape == tuple(extent for extent in self.shape if extent != 1):
                return f"; use .reshape({list(self.shape)})"
            return "; its axes may be in another order" if sorted(array.shape) == sorted(self.shape) else ""
        if array.dtype.kind not in "biuf":
            return ""
        known = self.quantization
        if known and len(known["scales"]) == 1 and array.dtype.kind == "f":
            limits = np.iinfo(self.dtype)
            steps = f"np.round(x / {known['scales'][0]:.9g}) + {known['zero_points'][0]}"
            return f"; quantise it with np.clip({steps}, {limits.min}, {limits.max}).astype('{self.dtype}')"
        return f"; if its values fit, use .astype('{self.dtype}')"


def conform_step(inputs: Sequence[Signature], values: Sequence[ArrayLike]) -> list[Array]:
    """The arrays of one call, from a value for each input."""
    if not isinstance(values, list | tuple):
        raise InputError(f"a step is a list with an array for each input, not a {type(values).__name__}")
    if len(values) != len(inputs):
        values = in_order(inputs, values, ())
    return list(map(Signature.conform, inputs, values))


def in_order(inputs: Sequence[Signature], listed: Sequence[T], named: Iterable[tuple[str, T]]) -> list[T]:
    """One value for each input, from values by position and then by the model's name or the C name."""
    takes = f"the model takes {', '.join(map(str, inputs)) or 'no inputs'}"
    if len(listed) > len(inputs):
        raise InputError(f"{len(listed)} arrays were given, and {takes}")
    positions = {each.c_name: index for index, each in enumerate(inputs)}
    uses = Counter(each.name for each in inputs)
    positions |= {each.name: index for index, each in enumerate(inputs) if uses[each.name] == 1}
    values = dict(enumerate(listed))
    for name, value in named:
        if name not in positions and name in uses:
            c_names = ", ".join(each.c_name for each in inputs if each.name == name)
            raise InputError(f"{uses[name]} inputs are called {name!r}; give them in order, or as {c_names}")
        if name not in positions:
            raise InputError(f"there is no input {name!r}; {takes}")
        if positions[name] in values:
            raise InputError(f"the input {name!r} is given twice")
        values[positions[name]] = value
    if missing := [str(each) for index, each in enumerate(inputs) if index not in values]:
        raise InputError(f"no array was given for {', '.join(missing)}")
    return [values[index] for index in range(len(inputs))]
