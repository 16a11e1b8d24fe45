"""Any machine with a C compiler. It gets the generic kernels."""

from graven_codegen import GENERIC_LEVEL
from graven_compiler.kernels.machine import Machine, machine
from graven_target import Features


@machine("portable", level=GENERIC_LEVEL)
def describe(features: Features) -> Machine:
    return Machine(has_ample_memory=features.pointer_bits == 64)
