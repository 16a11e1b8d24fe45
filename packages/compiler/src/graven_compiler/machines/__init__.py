"""One file for each instruction set. Importing it registers its machine; docs/new-machine.md shows how."""

from graven_compiler.machines import cortex_m, helium, neon, portable, riscv, riscv_vectors, wasm, x86

__all__ = ["cortex_m", "helium", "neon", "portable", "riscv", "riscv_vectors", "wasm", "x86"]
