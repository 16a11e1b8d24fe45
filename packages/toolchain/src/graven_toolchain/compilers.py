"""Which compiler builds for a target, and how it is called."""

import importlib.util
import os
import re
import sys
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from graven_target import Architecture, Features, Target

from .errors import MissingTool, ToolchainError
from .file_formats import ELF, HOST_FORMAT, PE, WASM, FileFormat
from .options import BuildOptions
from .processes import decode_paths, execute, find_program, locate, split_command
from .systems import builds_for_host, host_features, is_webassembly, linux_system, only_generates_code

ARM_REMEDY = (
    "install the Arm GNU toolchain (Debian and Ubuntu: apt install gcc-arm-none-eabi libnewlib-arm-none-eabi)"
)
_HOST_REMEDY = (
    "install one (on any system: pip install ziglang; Debian and Ubuntu: apt install gcc), "
    "or name yours in the variable CC"
)
_CLANG_REMEDY = "install clang (Debian and Ubuntu: apt install clang)"
_SEARCH_PATHS = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "SDKROOT")


@dataclass(frozen=True)
class Compiler:
    """The commands, target flags included, that compile and link for one target."""

    compile: tuple[str, ...]
    link: tuple[str, ...]
    identity: tuple[str, ...]
    """Changes when the same commands would give other results."""
    link_folder: Path | None = None
    """The working directory for linking, if it matters."""
    file_format: FileFormat = ELF


def find_compiler(target: Target, options: BuildOptions | None = None) -> Compiler:
    """The compiler for `target`. One that is not installed raises `MissingTool`."""
    if only_generates_code(target):
        raise ToolchainError(
            f"the target {target.name!r} only generates code, for the chip's own SDK to build; "
            "to run, verify or measure the same kernels on this machine, use --target portable"
        )
    options = options or BuildOptions()
    # Dropped rather than overridden: given two float ABIs, gcc links the libraries of neither.
    replaced = {flag.partition("=")[0] for flag in options.flags}
    cflags = tuple(flag for flag in target.features.cflags if flag.partition("=")[0] not in replaced)
    if builds_for_host(target):
        return _for_host(options, target.features, cflags)
    if options.sanitize:
        raise ToolchainError(f"sanitizers need this machine's own architecture, which {target.name!r} is not")
    if target.features.bare_metal:
        return _bare_metal(options.compiler, cflags)
    if options.compiler in (None, "clang"):
        return _zig_for(target)
    return _plain(_command(options.compiler, "install it, or leave the choice to Graven"), cflags, "-static")


def _for_host(options: BuildOptions, features: Features, cflags: tuple[str, ...]) -> Compiler:
    choice = options.compiler or os.environ.get("CC", "").strip()
    # Windows has no compiler of its own, so a `cc` there came with some other program, and may not fit.
    has_own = sys.platform != "win32" and locate("cc")
    if not choice and not has_own and (zig := _zig_program()):
        if options.sanitize:
            raise ToolchainError("zig has no AddressSanitizer; name a gcc or clang that has")
        triple = f"{host_features().architecture}-{'windows-gnu' if HOST_FORMAT is PE else 'native'}"
        return _zig(zig, (triple,), _zig_flags(features, cflags), HOST_FORMAT)
    command = _command(choice or "cc", _HOST_REMEDY)
    triple = _ask(command, "-dumpmachine")
    if "msvc" in triple or Path(command[0]).stem.lower() in ("cl", "clang-cl"):
        raise ToolchainError(
            f"Graven cannot drive Visual Studio's tools, which {choice!r} needs; name MinGW's gcc or clang, "
            "or leave the choice to Graven after: pip install ziglang"
        )
    if HOST_FORMAT is PE or re.search("mingw|windows", triple):
        # Linked statically, as Windows would not find MinGW's own DLLs, such as that of its threads.
        return replace(_plain(command, cflags, "-static"), file_format=PE)
    return replace(_plain(command, cflags), file_format=HOST_FORMAT)


def _plain(command: tuple[str, ...], cflags: tuple[str, ...], *link_flags: str) -> Compiler:
    with_flags = (*command, *cflags)
    return Compiler(with_flags, (*with_flags, *link_flags), _identity(command))


def _bare_metal(choice: str | None, cflags: tuple[str, ...]) -> Compiler:
    command = _command("arm-none-eabi-gcc" if choice in (None, "gcc") else choice, ARM_REMEDY)
    if "clang" not in _ask(command, "--version"):
        _newlib_headers(command)
        return _plain(command, cflags)
    # Clang brings no C library for bare metal, so gcc lends its own and links.
    gcc = _command("arm-none-eabi-gcc", ARM_REMEDY)
    clang = (*command, "--target=arm-none-eabi", "-fshort-enums", "-isystem", _newlib_headers(gcc), *cflags)
    return Compiler(clang, (*gcc, *cflags, "-Wl,-z,noexecstack"), _identity(command) + _identity(gcc))


def _zig_for(target: Target) -> Compiler:
    zig = _zig_program()
    if zig is None:
        raise MissingTool(f"ziglang, the cross compiler for {target.name!r},", "run: pip install ziglang")
    flags = _zig_flags(target.features, target.features.cflags)
    return _zig(zig, _zig_system(target), flags, WASM if is_webassembly(target) else ELF)


def _zig_program() -> Path | None:
    """What `python -m ziglang` starts, without starting Python for every file."""
    package = importlib.util.find_spec("ziglang")
    if package is None or package.origin is None:
        return None
    return Path(package.origin).with_name("zig.exe" if sys.platform == "win32" else "zig")


def _zig(program: Path, system: tuple[str, ...], flags: tuple[str, ...], file_format: FileFormat) -> Compiler:
    zig = (str(program), "cc")
    command = (*zig, "-target", *system)
    # Unlike other compilers, zig turns on debug information, frame pointers, UBSan at -O0, and NDEBUG above.
    ordinary = ("-g0", "-fomit-frame-pointer", "-fno-sanitize=undefined", "-UNDEBUG")
    # Zig builds its C library anew, in about a minute, for each processor, mode and path to its own
    # sources. Linking with fixed flags, from its own folder, makes that once per architecture.
    link = (*command, "-O2")
    return Compiler((*command, *ordinary, *flags), link, _identity(zig), program.parent, file_format)


def _zig_system(target: Target) -> tuple[str, ...]:
    """The triple, with the flags that its C library is built with."""
    if is_webassembly(target):
        return ("wasm32-wasi",)
    system = linux_system(target)
    return (system.zig_triple, *system.library_flags)


def _zig_flags(features: Features, cflags: tuple[str, ...]) -> tuple[str, ...]:
    """The target's flags, with `-march` in zig's own spelling."""
    if "dotprod" in features.vector_sets:
        return ("-mcpu=generic+dotprod",)
    if features.architecture is Architecture.ARM:
        return ("-mcpu=baseline+neon",) if features.vector_sets else ()
    if features.architecture in (Architecture.RISCV32, Architecture.RISCV64):
        return _zig_riscv_flags(features)
    return cflags


def _zig_riscv_flags(features: Features) -> tuple[str, ...]:
    """The C library's extensions and ABI, with the target's floats and vectors."""
    extensions = ["m", "a", "c", *sorted(features.vector_sets)]
    if features.has_fpu or features.pointer_bits == 64:
        extensions += ["f", "d"]
    if features.vector_bits:
        extensions.append(f"zvl{features.vector_bits}b")
    abi = "lp64d" if features.pointer_bits == 64 else "ilp32"
    flags = f"-mcpu=generic_rv{features.pointer_bits}+{'+'.join(extensions)}", f"-mabi={abi}"
    # Of a cast from float, clang's own vectoriser makes `vfcvt.rtz`, on which QEMU 7.2 crashes.
    return (*flags, "-fno-vectorize", "-fno-slp-vectorize") if "v" in features.vector_sets else flags


def _command(text: str, remedy: str) -> tuple[str, ...]:
    """A compiler's path as it stands, or else a command line such as `ccache gcc`."""
    try:
        name, *arguments = [text] if Path(text).is_file() or locate(text) else split_command(text)
    except ValueError:
        raise ToolchainError(f"the compiler {text!r} is neither a path nor a command line") from None
    return (find_program(name, _CLANG_REMEDY if name == "clang" else remedy), *arguments)


def _identity(command: tuple[str, ...]) -> tuple[str, ...]:
    search_paths = (os.environ.get(name, "") for name in _SEARCH_PATHS)
    return (_file_stamp(command[0]), _ask(command, "--version"), *search_paths)


def _file_stamp(program: str) -> str:
    status = Path(program).stat()
    return f"{Path(program).resolve()} {status.st_size} {status.st_mtime_ns}"


def _ask(command: tuple[str, ...], question: str) -> str:
    return _answer(command, question, _file_stamp(command[0]))


@cache
def _answer(command: tuple[str, ...], question: str, stamp: str) -> str:
    return execute([*command, question]).stdout.decode(errors="replace")


@cache
def _newlib_headers(gcc: tuple[str, ...]) -> str:
    preprocessed = execute([*gcc, "-E", "-include", "newlib.h", "-x", "c", os.devnull]).stdout
    found = re.search(r'"(.+?)[/\\]+newlib\.h"', decode_paths(preprocessed))
    if found is None:
        raise MissingTool("newlib, the C library of arm-none-eabi-gcc,", ARM_REMEDY)
    return found[1]
