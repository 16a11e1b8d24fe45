"""32-bit RISC-V without vectors."""

from graven_compiler.kernels import scalar_tile
from graven_compiler.kernels.machine import Machine, ScalarUnit, machine
from graven_target import Features


@machine("riscv32")
def describe(features: Features) -> Machine | None:
    if features.architecture != "riscv32":
        return None
    return Machine(kernels=scalar_tile.KERNELS, scalars=ScalarUnit(registers=28, has_floats=features.has_fpu))
