"""Runs and measures a C library on any target, the same way on all of them."""

import os
import re
import struct
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from graven_target import TargetLike

from .arguments import Argument, Data, Role
from .boards import board_for
from .building import Toolchain
from .counting import CLOCK_FUNCTION, InstructionClock
from .elf import read_elf
from .errors import StatusError, ToolchainError
from .file_formats import ELF, MACH_O
from .measurements import Footprint, Measurement, SectionCost
from .options import BuildOptions
from .profiling import Profile, profile_call
from .programs import DEFAULT_TIMEOUT, Program
from .protocol import CallResult, DriverRun, Mode, Placement
from .systems import check_system_runs, is_counted_by_trace
from .tracing import follow

DEFAULT_FILL = 0xA5


@dataclass(frozen=True)
class Hooks:
    """A library built with `-D<macro>` calls `void before(int32_t)` and `after` around each section."""

    macro: str
    before: str
    after: str


@dataclass(frozen=True)
class Threads:
    """The entry point first takes a pointer to `struct <tag>`, which holds a context and a parallel-for.

    With a `pool`, `<tag>_start(count)` of that source gives it. Without, the tasks run in turn, last first.
    """

    tag: str
    count: int = 1
    pool: Path | None = None


class _Outcome(NamedTuple):
    steps: list[CallResult]
    measures: list[int]
    emulated: bool
    weighted_cost: int | None = None


class Harness:
    """Calls `int32_t entry(pointers...)` of the library in `folder`, which `header` declares.

    `setup`, if given, is called once with the first scratch buffer and, if `setup_takes_last`, the last
    argument. Every buffer lies between guard bytes, or in a heap block of its exact size under
    AddressSanitizer. A write to a guard, an input or a constant raises `RunError`. The library is built at
    first use.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        header: str,
        target: TargetLike = "native",
        *,
        entry: str,
        arguments: Sequence[Argument],
        setup: str | None = None,
        setup_takes_last: bool = False,
        hooks: Hooks | None = None,
        threads: Threads | None = None,
        options: BuildOptions | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        self.folder = Path(folder).absolute()
        self.header = header
        self.entry = entry
        self.setup, self.setup_takes_last = setup, setup_takes_last
        self.hooks = hooks
        self.threads = threads
        self.arguments = tuple(arguments)
        self.timeout = timeout
        for name in (
            entry,
            setup,
            threads.tag if threads else None,
            *(vars(hooks).values() if hooks else ()),
        ):
            if name is not None and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
                raise ToolchainError(f"{name!r} is not a C identifier")
        if not (self.folder / header).is_file():
            raise ToolchainError(f"there is no header {self.folder / header}")
        options = options or BuildOptions()
        self.sources = [self.folder]
        if threads and threads.pool:
            self.sources.append(self.folder / threads.pool)
            options = replace(options, link_flags=(*options.link_flags, "-pthread"))
        self.toolchain = Toolchain(target, options)
        self.target = self.toolchain.target
        check_system_runs(self.target)

    def run(
        self,
        steps: Sequence[Sequence[Data]],
        *,
        fill: int = DEFAULT_FILL,
        odd_addresses: bool = False,
        scratch_offset: int = 0,
        snapshots: bool = False,
        resume: bytes | None = None,
    ) -> list[CallResult]:
        """Calls the entry point once per step, with that step's inputs, in one process.

        Scratch and outputs start as bytes of `fill`. With `odd_addresses` each buffer has the alignment
        that it asks for and no more. `scratch_offset` misaligns the scratch buffers by that many bytes.
        With `snapshots`, each step also has the scratch buffers as every section left them.
        `resume` is the first scratch buffer as an earlier run left it, and takes the place of `setup`.
        """
        if not 0 <= fill <= 255 or scratch_offset < 0:
            raise ToolchainError("fill is a byte, and scratch_offset cannot be negative")
        job = self._job(steps, odd_addresses=odd_addresses, scratch_offset=scratch_offset, resume=resume)
        mode = Mode.SNAPSHOT if snapshots else Mode.RUN
        return self._execute(self.program(hooked=snapshots), job, mode, fill=fill).steps

    def measure(self, inputs: Sequence[Data], *, seconds: float = 0.3) -> Measurement:
        """Measures one call. On this machine's own processor it is repeated for about `seconds`."""
        outcome = self._measure(inputs, seconds, hooked=False)
        cost, stack, *_ = outcome.measures
        time, instructions = self._in_units(cost, outcome)
        footprint = None if self.toolchain.file_format is MACH_O else self.footprint()
        return Measurement(
            step=outcome.steps[0],
            seconds=time,
            instructions=instructions,
            weighted_instructions=outcome.weighted_cost,
            stack_bytes=stack if self.target.features.bare_metal else None,
            flash_bytes=footprint.flash_bytes if footprint else None,
            static_bytes=footprint.static_bytes if footprint else None,
            buffer_bytes=sum(argument.size for argument in self.arguments if argument.role != Role.CONSTANT),
        )

    def measure_sections(self, inputs: Sequence[Data], *, seconds: float = 0.3) -> dict[int, SectionCost]:
        """The cost of each section that ran, by index, from a second build with the hooks on."""
        outcome = self._measure(inputs, seconds, hooked=True)
        sections = {}
        for index, (cost, calls) in enumerate(
            zip(outcome.measures[2::2], outcome.measures[3::2], strict=True)
        ):
            if calls:
                time, instructions = self._in_units(cost, outcome)
                sections[index] = SectionCost(calls=calls, seconds=time, instructions=instructions)
        return sections

    def profile(self, inputs: Sequence[Data]) -> Profile:
        """Traces one call on an emulated board: every instruction, with an estimate of Cortex-M4 cycles."""
        if not self.target.features.bare_metal:
            raise ToolchainError(f"only Cortex-M targets can be traced, and {self.target.name!r} is not one")
        program, job = self.program(), self._job([inputs])

        def run_traced(descriptor: int) -> None:
            self._require_success(self._execute(program, job, Mode.RUN, trace_to=descriptor))

        return profile_call(program, "graven_harness_call", "graven_harness_returned", run_traced)

    def footprint(self) -> Footprint:
        toolchain = self.toolchain
        main = toolchain.support_object("harness/empty.c")
        entry_points = [self.entry, self.setup] if self.setup else [self.entry]
        without = toolchain.link([main]).path
        with_library = toolchain.link([main, *toolchain.objects(self.folder)], keep=entry_points).path
        if toolchain.file_format is not ELF:
            return Footprint(with_library.stat().st_size - without.stat().st_size, None)
        empty, full = read_elf(without), read_elf(with_library)
        return Footprint(full.flash_bytes - empty.flash_bytes, full.static_bytes - empty.static_bytes)

    def program(self, *, hooked: bool = False) -> Program:
        """The library linked with the driver that calls it."""
        pointers = ",".join(f"graven_arguments[{index}]" for index in range(len(self.arguments)))
        names = {"ENTRY": self.entry, "ARGUMENTS": pointers, "SETUP": self.setup}
        if self.setup_takes_last:
            names |= {"SETUP_LAST": str(len(self.arguments) - 1)}
        if threads := self.threads:
            names |= {"THREADS": threads.tag}
            names |= {"START": f"{threads.tag}_start", "COUNT": str(threads.count)} if threads.pool else {}
        library_flags = []
        if hooked:
            if self.hooks is None:
                raise ToolchainError("sections need the library's hooks; give the harness `hooks`")
            names |= {"BEFORE": self.hooks.before, "AFTER": self.hooks.after}
            library_flags.append(f"-D{self.hooks.macro}")
        macros = [f"-DGRAVEN_HARNESS_{macro}={value}" for macro, value in names.items() if value is not None]
        binding_flags = [*library_flags, *macros, "-include", f"./{self.header}"]
        driver_flags = board_for(self.target).defines if self.target.features.bare_metal else []
        if is_counted_by_trace(self.target):
            driver_flags = ["-DCOUNTED_BY_TRACE"]

        toolchain = self.toolchain
        library = toolchain.objects(*self.sources, flags=library_flags)
        binding = toolchain.support_object("harness/binding.c", binding_flags, beside=self.folder)
        return toolchain.link([toolchain.support_object("harness/driver.c", driver_flags), binding, *library])

    def _job(
        self,
        steps: Sequence[Sequence[Data]],
        *,
        odd_addresses: bool = False,
        scratch_offset: int = 0,
        resume: bytes | None = None,
    ) -> DriverRun:
        guarded = not self.toolchain.options.checks_addresses
        placements = []
        for argument in self.arguments:
            offset = argument.alignment if odd_addresses else 0
            if argument.role is Role.SCRATCH:
                offset += scratch_offset
            placements.append(Placement.of(argument, offset=offset, guarded=guarded))
        return DriverRun(placements, steps, self.target.features.byte_order or sys.byteorder, resume)

    def _measure(self, inputs: Sequence[Data], seconds: float, *, hooked: bool) -> _Outcome:
        job = self._job([inputs])
        if is_counted_by_trace(self.target):
            return self._count(self.program(hooked=hooked), job, weigh=not hooked)
        budget_ns = 0 if self.target.features.bare_metal else max(1, round(seconds * 1e9))
        outcome = self._execute(self.program(hooked=hooked), job, Mode.MEASURE, budget_ns=budget_ns)
        self._require_success(outcome)
        return outcome

    def _count(self, program: Program, job: DriverRun, *, weigh: bool) -> _Outcome:
        clock = InstructionClock(read_elf(program.path).symbol(CLOCK_FUNCTION).address, self.target)

        def run_traced(descriptor: int) -> None:
            self._require_success(self._execute(program, job, Mode.MEASURE, trace_to=descriptor))

        follow(clock.read, run_traced)
        outcome = self._execute(program, job, Mode.MEASURE, readings=clock.readings)
        if not (weigh and clock.weighted_readings):
            return outcome
        weighted = self._execute(program, job, Mode.MEASURE, readings=clock.weighted_readings)
        return outcome._replace(weighted_cost=weighted.measures[0])

    def _require_success(self, outcome: _Outcome) -> None:
        if status := outcome.steps[0].status:
            raise StatusError(self.entry, status)

    def _in_units(self, cost: int, outcome: _Outcome) -> tuple[float | None, int | None]:
        """Seconds or instructions. Time under an emulator says nothing of the machine it emulates."""
        if self.target.features.bare_metal or is_counted_by_trace(self.target):
            return None, max(cost, 0)
        return None if outcome.emulated else max(cost, 1) / 1e9, None

    def _execute(
        self,
        program: Program,
        job: DriverRun,
        mode: Mode,
        *,
        fill: int = DEFAULT_FILL,
        budget_ns: int = 0,
        trace_to: int | None = None,
        readings: Sequence[int] = (),
    ) -> _Outcome:
        with tempfile.TemporaryDirectory(prefix="graven-", ignore_cleanup_errors=True) as name:
            folder = Path(name)
            with (folder / "job.bin").open("wb") as request:
                job.write(request, mode, fill, budget_ns)
            (folder / "clock.bin").write_bytes(struct.pack(f"<{len(readings)}Q", *readings))
            completed = program.run(cwd=folder, timeout=self.timeout, trace_to=trace_to)
            with (folder / "result.bin").open("rb") as result:
                return _Outcome(job.read_steps(result), job.read_measures(result), completed.emulated)
