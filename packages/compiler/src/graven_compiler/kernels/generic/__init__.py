"""One kernel for each primitive, in plain loops that any C compiler takes and many vectorise."""

from collections.abc import Callable
from dataclasses import dataclass

from graven_compiler.kernels import banded, fourier, maps, pooling, reductions
from graven_compiler.kernels.generic import (
    contractions,
    decoded_tiles,
    indexing,
    selection,
    sequential,
    sorting,
    suppression,
    trees,
)
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.plan import Kernel, Plan
from graven_graph import ArgReduce, AtMost, Conv, Gather, MatMul, Scan, Scatter, TruePositions, Value


@dataclass
class Unplanned(Plan):
    """The plan of a kernel that has nothing to decide before it writes."""

    lower: Callable[[Job], None]

    def write(self, job: Job) -> None:
        self.lower(job)


def _for_primitive(primitive: type[Value], lower: Callable[[Job], None]) -> Kernel:
    name = f"generic.{lower.__name__}"
    return Kernel(name, lambda problem, _: isinstance(problem.anchor, primitive), lambda *_: Unplanned(lower))


KERNELS = (
    decoded_tiles.IN_MEMORY,
    _for_primitive(Conv, contractions.convolution),
    _for_primitive(MatMul, contractions.matrix_product),
    maps.GENERIC,
    pooling.GENERIC,
    reductions.GENERIC,
    _for_primitive(Gather, indexing.gather),
    _for_primitive(Scatter, indexing.scatter),
    _for_primitive(ArgReduce, sequential.arg_reduction),
    _for_primitive(Scan, sequential.scan),
    sorting.KERNEL,
    fourier.GENERIC,
    banded.GENERIC,
    *trees.KERNELS,
    suppression.KERNEL,
    _for_primitive(TruePositions, selection.true_positions),
    _for_primitive(AtMost, selection.at_most),
)
