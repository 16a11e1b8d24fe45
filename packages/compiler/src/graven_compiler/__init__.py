"""Tensor graph to a C library: kernels, schedule and memory plan."""

from graven_compiler import kernels
from graven_compiler.compilation import compile_graph
from graven_compiler.kernels.job import Job
from graven_compiler.kernels.selection import Kernel, kernel
from graven_compiler.memory.allocations import Tensor
from graven_compiler.options import CompileError, CompileOptions, Goal, Optimize

__all__ = [
    "CompileError",
    "CompileOptions",
    "Goal",
    "Job",
    "Kernel",
    "Optimize",
    "Tensor",
    "compile_graph",
    "kernel",
    "kernels",
]
