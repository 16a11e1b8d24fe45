"""Matches the arrays that a user gives to the inputs that a model takes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from graven.errors import InputError
from graven_linker import PortEntry, QuantizationEntry
from graven_runtime import dtype

Array: TypeAlias = NDArray[Any]
T = TypeVar("T")

_NARROW_INTEGERS = ("int2", "uint2", "int4", "uint4")
"""Types of `ml_dtypes`, for which a port has bytes."""


@dataclass(frozen=True)
class LibraryPort:
    """An input or output of a compiled model."""

    name: str
    c_name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    quantization: QuantizationEntry | None
    words_of: str | None = None
    """Its type, if NumPy lacks that, as it does bfloat16. Its arrays then hold the bits as unsigned words."""
    class_names: tuple[str, ...] = ()
    """If the model's labels are strings: the string that each index stands for."""
    streamed_axis: int | None = None
    """Of an input that takes the next hop of a signal."""
    counted_axis: int | None = None
    """Of an output: the axis whose length depends on the data. `shape` is then its largest."""

    @classmethod
    def read(cls, entry: PortEntry) -> LibraryPort:
        """From its entry in the manifest."""
        element, shape = dtype(entry["dtype"]).numpy, tuple(entry["shape"])
        words_of = None if element.name == entry["dtype"] else entry["dtype"]
        names, axis = tuple(entry.get("class_names", ())), entry.get("counted_axis")
        return cls(
            entry["name"],
            entry["c_name"],
            shape,
            element,
            entry["quantization"],
            words_of,
            names,
            counted_axis=axis,
        )

    def __str__(self) -> str:
        return f"{self.name!r} ({self.dtype}{list(self.shape)})"

    def conform(self, value: ArrayLike) -> Array:
        """The value as a dense, aligned array of the port's shape and type, if it means the same so."""
        if (
            type(value) is np.ndarray
            and value.dtype is self.dtype
            and value.shape == self.shape
            and value.flags.carray
        ):
            return value
        array = np.asarray(value) if isinstance(value, np.ndarray | np.generic) else self._typed(value)
        if self.shape not in (array.shape, (1, *array.shape)):
            raise self._refusal(array, self._shape_advice(array))
        if array.dtype.newbyteorder("=") != self.dtype:
            array = self._converted(array)
        return np.require(array.reshape(self.shape), self.dtype, ["C", "A"])

    def holds_series(self, array: Array) -> bool:
        """Whether it has an entry for each of several calls, along a new first axis or a batch axis of 1."""
        return array.ndim > 0 and self.shape in (array.shape[1:], (1, *array.shape[1:]))

    def unstack(self, series: Array) -> list[Array]:
        return [self.conform(entry) for entry in series.reshape(len(series), *self.shape)]

    def reals(self, stored: Array) -> Array:
        """What arrays of this port stand for, if it is quantised. Otherwise they stay."""
        if not self.quantization:
            return stored
        scales, zero_points = self._scales_and_zero_points(self.quantization)
        return np.asarray((stored - zero_points) * scales, np.float32)

    def nearest(self, reals: Array) -> Array:
        """The other way. Arrays that are no floats stay."""
        if not self.quantization or reals.dtype.kind != "f":
            return reals
        scales, zero_points = self._scales_and_zero_points(self.quantization)
        limits = np.iinfo(self.dtype)
        steps = np.nan_to_num(np.rint(reals / scales))
        return np.asarray(np.clip(steps + zero_points, limits.min, limits.max), self.dtype)

    def _scales_and_zero_points(self, known: QuantizationEntry) -> tuple[Array, Array]:
        later = 0 if known["axis"] is None else len(self.shape) - 1 - known["axis"]
        shape = () if len(known["scales"]) == 1 else (-1, *[1] * later)
        zero_points = np.broadcast_to(np.array(known["zero_points"] or 0, np.float64), len(known["scales"]))
        return np.array(known["scales"], np.float32).reshape(shape), zero_points.reshape(shape)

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

    def _converted(self, array: Array) -> Array:
        """Floats are rounded to the port's width, and integers must fit. Neither kind becomes the other."""
        if array.dtype.name == self.words_of:
            return array.view(self.dtype)
        if array.dtype.name in _NARROW_INTEGERS:
            array = array.astype(np.int8)
        kinds = "f" if self.dtype.kind == "f" else "biu"
        # Pixels from 0 to 255 are not the int8 that a model takes, even where a dark image happens to fit.
        changes_sign = self.quantization is not None and array.itemsize == self.dtype.itemsize
        if array.dtype.kind not in kinds or changes_sign or self.words_of:
            raise self._refusal(array, self._type_advice(array))
        with np.errstate(over="ignore"):
            converted = array.astype(self.dtype)
        lost = np.isinf(converted) & np.isfinite(array) if kinds == "f" else converted != array
        if lost.any():
            raise self._refusal(array, f"; {self.dtype} cannot hold its value {array[lost][0]}")
        return converted

    def _refusal(self, array: Array, advice: str) -> InputError:
        taken, given = f"{self.dtype}{list(self.shape)}", f"{array.dtype.name}{list(array.shape)}"
        return InputError(f"the input {self.name!r} takes {taken}, not {given}{advice}")

    def _shape_advice(self, array: Array) -> str:
        given, taken = ([extent for extent in shape if extent != 1] for shape in (array.shape, self.shape))
        if given == taken:
            return f"; use .reshape({list(self.shape)})"
        return "; its axes may be in another order" if sorted(given) == sorted(taken) else ""

    def _type_advice(self, array: Array) -> str:
        if array.dtype.kind not in "biuf":
            return ""
        if self.words_of:
            return "; NumPy lacks its type, so give the bits of each number"
        known = self.quantization
        if known and len(known["scales"]) == 1:
            limits = np.iinfo(self.dtype)
            steps = f"np.round(x / {known['scales'][0]:.9g}) + {known['zero_points'][0]}"
            formula = f"np.clip({steps}, {limits.min}, {limits.max}).astype('{self.dtype}')"
            return f"; quantise the real values x with {formula}"
        return f"; if these are the values that the model expects, use .astype('{self.dtype}')"


def without_counts(outputs: Sequence[LibraryPort]) -> tuple[LibraryPort, ...]:
    """The model's own outputs. A library has one more, after them all, for each that is counted."""
    return tuple(outputs[: len(outputs) - sum(port.counted_axis is not None for port in outputs)])


def cut_to_length(own: Sequence[LibraryPort], arrays: Sequence[Array]) -> list[Array]:
    """The model's own outputs, without their padding, from all that a call of the library gave."""
    counts = map(int, arrays[len(own) :])
    return [
        array if port.counted_axis is None else array.take(np.arange(next(counts)), port.counted_axis)
        for port, array in zip(own, arrays, strict=False)
    ]


def conform_step(inputs: Sequence[LibraryPort], values: Sequence[ArrayLike]) -> list[Array]:
    """The arrays of one call, from a value for each input."""
    if not isinstance(values, list | tuple):
        raise InputError(f"a step is a list with an array for each input, not a {type(values).__name__}")
    if len(values) != len(inputs):
        values = in_order(inputs, values, ())
    return list(map(LibraryPort.conform, inputs, values))


def size_of_step(sizes: Sequence[Sequence[LibraryPort]], values: Sequence[ArrayLike]) -> int:
    """Which size takes these inputs. If they are no arrays at all, any: `conform_step` then says why."""
    if len(sizes) == 1 or not isinstance(values, list | tuple) or len(values) != len(sizes[-1]):
        return len(sizes) - 1
    try:
        shapes = [np.shape(each) for each in values]
    except ValueError:
        return len(sizes) - 1
    return size_taking(sizes, shapes)


def size_taking(sizes: Sequence[Sequence[LibraryPort]], shapes: Sequence[tuple[int, ...]]) -> int:
    for number, inputs in enumerate(sizes):
        if all(port.shape in (shape, (1, *shape)) for port, shape in zip(inputs, shapes, strict=True)):
            return number
    given = ", ".join(str(list(shape)) for shape in shapes)
    taken = "".join(f"\n  {', '.join(map(str, inputs))}" for inputs in sizes)
    raise InputError(f"no size of the model takes {given}; pad the arrays to one of these:{taken}")


def in_order(inputs: Sequence[LibraryPort], listed: Sequence[T], named: Iterable[tuple[str, T]]) -> list[T]:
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
