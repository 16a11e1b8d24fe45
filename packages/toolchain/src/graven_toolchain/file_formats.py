"""The formats of programs and libraries, and what the compiler and the linker are told for each."""

import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class FileFormat:
    program_name: str
    library_name: str
    library_flags: tuple[str, ...] = ()
    """For compiling the objects of a shared library."""
    library_link_flags: tuple[str, ...] = ()
    drops_unused: bool = False
    """Whether the linker takes `--gc-sections`, and `-u` for the symbols that stay."""
    link_flags: tuple[str, ...] = ()


# With `-Bsymbolic` a library calls its own functions, even if another with the same names is already loaded.
ELF = FileFormat("program.elf", "library.so", ("-fPIC",), ("-Wl,-Bsymbolic",), drops_unused=True)
MACH_O = FileFormat("program", "library.dylib", ("-fPIC",))
# Stripped, so that the size of the file is that of the code and data.
PE = FileFormat("program.exe", "library.dll", drops_unused=True, link_flags=("-s",))
WASM = FileFormat("module.wasm", "module.wasm")

HOST_FORMAT = {"win32": PE, "darwin": MACH_O}.get(sys.platform, ELF)
