"""What a case is, and what the families share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from testkit.tflite.builder import Builder, Tensor

TYPES = {"f": "float32", "8": "int8", "u": "uint8", "16": "int16", "32": "int32", "64": "int64", "b": "bool"}
IMAGE = (2, 5, 6, 4)
MANY = (8, 64)
ANY = "f 8 u 16 32"


@dataclass(frozen=True)
class Case:
    name: str
    dtype: str
    runtime: str
    build: Callable

    def __str__(self):
        return f"{self.name}-{self.dtype}-{self.runtime}"

    def add_to(self, builder: Builder) -> list[Tensor]:
        outputs = self.build(builder, self.dtype)
        return [outputs] if isinstance(outputs, Tensor) else list(outputs)


CASES: list[Case] = []


def case(tflm: str, litert: str, *operators: str):
    """Registers `build(builder, dtype)` or, for each of `operators`, `build(builder, dtype, name)`."""

    def register(build):
        variants = {name.lower(): partial(build, name=name) for name in operators} or {build.__name__: build}
        CASES.extend(
            Case(name, TYPES[code], runtime, variant)
            for name, variant in variants.items()
            for runtime, codes in (("tflm", tflm), ("litert", litert))
            for code in codes.split()
        )
        return build

    return register


def alike(b, other, *shapes):
    """Inputs with the quantisation of another tensor."""
    return [b.as_input(b.like(other, shape)) for shape in shapes]
