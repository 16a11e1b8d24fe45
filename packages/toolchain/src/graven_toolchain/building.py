"""From C sources to objects, programs and shared libraries, through the cache."""

import json
import os
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

from graven_target import Target, TargetLike

from .boards import STACK_BYTES, board_for
from .cache import cached, file_digest
from .compilers import find_compiler
from .elf import check_baseline_instructions
from .errors import BuildError, MissingTool, ToolchainError
from .file_formats import HOST_FORMAT
from .options import BuildOptions
from .processes import decode_paths, excerpt, execute
from .programs import Program
from .sources import CXX_SUFFIXES, Sources, embedded_files, included_files, included_scripts
from .systems import is_webassembly, runs_on_host

DATA = Path(__file__).with_name("data")

_CXX_FLAGS = ("-x", "c++", "-fno-exceptions", "-fno-rtti")
# Graven's own support code measures and must not vary, whatever the library is built with.
_SUPPORT_FLAGS = ("-O2", "-std=gnu11", "-w", "-ffunction-sections", "-fdata-sections", "-fno-lto")
# Without `-s`, a module carries the C library's debug information, which is larger than most models.
_WASM_LINK_FLAGS = ("-s", f"-Wl,-z,stack-size={STACK_BYTES}")

Location = str | os.PathLike[str]


class Toolchain:
    """Builds for one target. Results are files in the build cache: copy them, never change them."""

    def __init__(self, target: TargetLike = "native", options: BuildOptions | None = None) -> None:
        self.target = Target.parse(target)
        self.options = options or BuildOptions()
        self.compiler = find_compiler(self.target, self.options)
        self.file_format = self.compiler.file_format

    @property
    def builds_loadable_code(self) -> bool:
        """Whether this process could load and call what is built."""
        return runs_on_host(self.target) and self.file_format is HOST_FORMAT

    def objects(self, *locations: Location, flags: Sequence[str] = ()) -> list[Path]:
        """Compiles folders and single files. Each finds the headers of the folders among the others."""
        all_sources = [Sources.read(location) for location in locations]
        folders = [Path(location).absolute() for location in locations if Path(location).is_dir()]

        def compile_one(sources: Sources, file: str) -> Path:
            includes = [f"-I{folder}" for folder in folders if folder != sources.folder]
            is_cxx = file.endswith(CXX_SUFFIXES) or (file.endswith(".c") and self.options.language == "c++")
            return self._compile(sources, file, [*includes, *flags, *(_CXX_FLAGS if is_cxx else ())])

        jobs = [(sources, file) for sources in all_sources for file in sources.files]
        if not jobs:
            raise BuildError(f"there are no C sources in {', '.join(map(str, locations)) or 'the arguments'}")
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return list(pool.map(lambda job: compile_one(*job), jobs))

    def program(self, *locations: Location) -> Program:
        """Builds folders and files, one of which has `main`. On a board, stdio goes through semihosting."""
        return self.link(self.objects(*locations))

    def shared_library(self, *locations: Location) -> Path:
        """Builds a library for this machine's processor."""
        if not runs_on_host(self.target):
            raise ToolchainError(f"this machine cannot load code for {self.target.name!r}; use 'native'")
        file_format = self.file_format
        objects = self.objects(*locations, flags=file_format.library_flags)
        return self._link(objects, ["-shared", *file_format.library_link_flags], file_format.library_name)

    def wasm_module(self, *locations: Location, exports: Sequence[str]) -> Path:
        """Builds a WebAssembly module without `main`, which exports these functions and its memory."""
        if not is_webassembly(self.target):
            raise ToolchainError(f"code for {self.target.name!r} is not WebAssembly; use 'wasm32'")
        return self._link_wasm(self.objects(*locations), exports, "-mexec-model=reactor")

    def _link_wasm(self, objects: Sequence[Path], exports: Sequence[str], *flags: str) -> Path:
        exported = (f"-Wl,--export={symbol}" for symbol in exports)
        return self._link(objects, [*_WASM_LINK_FLAGS, *flags, *exported], self.file_format.program_name)

    def link(self, objects: Sequence[Path], *, keep: Sequence[str] = ()) -> Program:
        """Links a program without its unused sections. The symbols in `keep` count as used."""
        if is_webassembly(self.target):
            return Program(self._link_wasm(objects, keep), self.target)
        flags = []
        if self.file_format.drops_unused:
            flags += ["-Wl,--gc-sections", *(f"-Wl,-u,{symbol}" for symbol in keep)]
        scripts = [self.options.linker_script] if self.options.linker_script else []
        if self.target.features.bare_metal:
            flags += board_for(self.target).link_flags
            scripts.append(DATA / "board" / "board.ld")
            objects = [
                *objects,
                self.support_object("board/startup.c"),
                self.support_object("board/syscalls.c"),
            ]
        for script in scripts:
            flags += ["-T", str(Path(script).absolute())]
        path = self._link(objects, flags, self.file_format.program_name)
        if self.target.features.thumb1:
            check_baseline_instructions(path, self.target)
        return Program(path, self.target)

    def support_object(self, name: str, flags: Sequence[str] = (), *, beside: Location | None = None) -> Path:
        """Compiles a file of this package's data, in the folder `beside` if it needs headers from there."""
        source = DATA / name
        if beside is None:
            return self._compile(Sources.read(source.parent), f"./{source.name}", [*flags, *_SUPPORT_FLAGS])
        return self._compile(
            Sources.read(beside), str(source), [*flags, *_SUPPORT_FLAGS], file_digest(source)
        )

    def _compile(self, sources: Sources, file: str, flags: Sequence[str], *more_key: str) -> Path:
        options = self.options
        command = (*self.compiler.compile, options.optimization, *options.extra_flags, *flags, "-c", file)

        def digests(headers: Sequence[str]) -> dict[str, str]:
            paths = {name: sources.folder / name for name in headers}
            return {name: file_digest(path) if path.is_file() else "" for name, path in paths.items()}

        def produce(entry: Path) -> None:
            rule = entry / "headers.d"
            outputs = ("-o", str(entry / "object.o"), "-MMD", "-MT", "object", "-MF", str(rule))
            _run_tool([*command, *outputs], f"compiling {sources.folder / file}", sources.folder)
            sources.check_unchanged()
            headers = included_files(decode_paths(rule.read_bytes()))
            headers += embedded_files(sources.folder / file, command, sources.folder)
            (entry / "headers.json").write_text(json.dumps(digests(headers)))

        # Which headers and data lie outside the folder is known only after compiling. If one has changed
        # since, the new contents lead to the next key.
        key: object = (self.compiler.identity, command, sources.contents, more_key)
        while True:
            entry = cached(key, produce)
            recorded = json.loads((entry / "headers.json").read_text())
            current = digests(recorded)
            if current == recorded:
                return entry / "object.o"
            key = (key, current)

    def _link(self, objects: Sequence[Path], flags: Sequence[str], name: str) -> Path:
        driver = (*self.compiler.link, *self.options.extra_flags)
        after = (*flags, *self.file_format.link_flags, *self.options.link_flags, "-lm")
        named_files = [Path(flag) for flag in after if os.path.isfile(flag)]  # noqa: PTH113 (a flag may be too long)
        searched = [Path(flag.removeprefix("-L")) for flag in (*driver, *after) if flag.startswith("-L")]
        folders = [self.compiler.link_folder or Path(), *searched]
        for script in (path for flag, path in pairwise(after) if flag == "-T" and Path(path).is_file()):
            named_files += included_scripts(Path(script), folders)
        key = (self.compiler.identity, driver, after, tuple(map(file_digest, [*objects, *named_files])))

        def produce(entry: Path) -> None:
            command = [*driver, *(str(path.absolute()) for path in objects), *after, "-o", str(entry / name)]
            _run_tool(command, f"linking for {self.target.name!r}", self.compiler.link_folder)

        return cached(key, produce) / name


def _run_tool(command: Sequence[str], action: str, cwd: Path | None) -> None:
    # Zig's own cache of objects does not see what `.incbin` reads, so each call gets an empty one.
    with tempfile.TemporaryDirectory(prefix="graven-", ignore_cleanup_errors=True) as empty:
        result = execute(command, cwd=cwd, environment={"ZIG_LOCAL_CACHE_DIR": empty})
    if result.returncode == 0:
        return
    if b"cc1plus" in result.stderr and b"cannot execute" in result.stderr:
        raise MissingTool("the C++ compiler", "install g++ (Debian and Ubuntu: apt install g++)")
    if b"region `BOARD_MEMORY' overflowed" in result.stderr:
        action += ", whose emulated board has too little memory for this program,"
    raise BuildError(f"{action} failed:\n{excerpt(result.stderr + result.stdout)}")
