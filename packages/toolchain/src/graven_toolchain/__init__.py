"""Find C compilers, build, run natively or on an emulator, and measure."""

from .arguments import Argument, Role
from .boards import Board, board_for
from .building import Toolchain
from .cache import cache_folder, trim_cache
from .compilers import Compiler, find_compiler
from .disassembly import Instruction
from .elf import Elf, Section, Symbol, read_elf
from .errors import BuildError, MissingTool, RunError, StatusError, ToolchainError
from .harness import Harness, Hooks, Threads
from .measurements import Footprint, Measurement, SectionCost
from .options import BuildOptions
from .processes import split_command
from .profiling import Cost, Profile
from .programs import Completed, Program
from .protocol import CallResult, Snapshot
from .systems import only_generates_code, runs_on_host

__all__ = [
    "Argument",
    "Board",
    "BuildError",
    "BuildOptions",
    "CallResult",
    "Compiler",
    "Completed",
    "Cost",
    "Elf",
    "Footprint",
    "Harness",
    "Hooks",
    "Instruction",
    "Measurement",
    "MissingTool",
    "Profile",
    "Program",
    "Role",
    "RunError",
    "Section",
    "SectionCost",
    "Snapshot",
    "StatusError",
    "Symbol",
    "Threads",
    "Toolchain",
    "ToolchainError",
    "board_for",
    "cache_folder",
    "find_compiler",
    "only_generates_code",
    "read_elf",
    "runs_on_host",
    "split_command",
    "trim_cache",
]
