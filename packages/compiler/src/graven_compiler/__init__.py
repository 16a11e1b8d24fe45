"""Tensor graph to a C library: kernels, schedule and memory plan."""

from graven_compiler import machines
from graven_compiler.compilation import compile_graph, compile_sizes, flash_excess
from graven_compiler.entries import ModelSize
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.machine import DotProduct, Goal, Machine, ScalarUnit, VectorUnit, machine
from graven_compiler.kernels.plan import Declined, Kernel
from graven_compiler.kernels.selection import kernel
from graven_compiler.memory.allocations import Tensor
from graven_compiler.options import CompileError, CompileOptions, Optimize

__all__ = [
    "CompileError",
    "CompileOptions",
    "Declined",
    "DotProduct",
    "Goal",
    "Job",
    "Kernel",
    "Machine",
    "ModelSize",
    "Optimize",
    "ScalarUnit",
    "Tensor",
    "VectorUnit",
    "compile_graph",
    "compile_sizes",
    "flash_excess",
    "kernel",
    "machine",
    "machines",
]
