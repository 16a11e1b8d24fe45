"""What a compilation gives: a C library that can be saved, built and called."""

from __future__ import annotations

import logging
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from itertools import groupby
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from graven.errors import OptionError
from graven.link.board import Board
from graven.link.identity import Identity
from graven.link.serial_port import PortLike, SerialPort
from graven.link.server import without_link
from graven.running.loaded import EmulatedModel, LoadedModel, NativeModel, run_failure
from graven.running.ports import (
    Array,
    LibraryPort,
    conform_step,
    cut_to_length,
    in_order,
    size_of_step,
    without_counts,
)
from graven.running.signals import hops_of, in_steps, is_signal
from graven_codegen import thread_pool_source
from graven_linker import Library, Manifest, SizeEntry
from graven_target import Target
from graven_toolchain import Argument, BuildOptions, CallResult, Harness, Hooks, Threads, runs_on_host

_log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Artifact:
    library: Library
    target: Target
    identity: Identity | None = field(default=None, kw_only=True)
    """By which a board is known to have this library. By default, all of its files count."""

    @property
    def name(self) -> str:
        return self.library.name

    @property
    def manifest(self) -> Manifest:
        """What `N.json` will hold, apart from the digests of the files."""
        return self.library.manifest

    @cached_property
    def inputs(self) -> tuple[LibraryPort, ...]:
        ports = list(map(LibraryPort.read, self.manifest["inputs"]))
        for each in self.manifest["streaming"]["inputs"] if "streaming" in self.manifest else ():
            ports[each["position"]] = replace(ports[each["position"]], streamed_axis=each["axis"])
        return tuple(ports)

    @cached_property
    def outputs(self) -> tuple[LibraryPort, ...]:
        return tuple(map(LibraryPort.read, self.manifest["outputs"]))

    @property
    def sizes(self) -> tuple[Artifact, ...]:
        """The library as each of its sizes sees it: with that one's shapes, layers and entry point."""
        listed = self.manifest.get("sizes", ())
        sizes = (_OneSize(self.library, self.target, self, each, identity=self.identity) for each in listed)
        return tuple(sizes) or (self,)

    @property
    def size(self) -> SizeEntry | None:
        """If this is one of a library's several `sizes`, its entry in the manifest."""
        return None

    @property
    def inputs_by_size(self) -> list[tuple[LibraryPort, ...]]:
        return [each.inputs for each in self.sizes]

    def size_for(self, inputs: Sequence[ArrayLike]) -> Artifact:
        """The one of the `sizes` that takes these."""
        return self.sizes[size_of_step(self.inputs_by_size, inputs)]

    def __repr__(self) -> str:
        return f"<Artifact {self.name} for {self.target.name}>"

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Writes the library, all or nothing. A path that ends in `.tar` gets a Model Library Format file."""
        return self.library.save(folder)

    def load(self, build: BuildOptions | None = None) -> LoadedModel:
        """Builds the library. It runs in this process where it can, and otherwise under an emulator."""
        sizes = [(each.manifest, each.harness(build)) for each in self.sizes]
        toolchain = sizes[-1][1].toolchain
        is_native = toolchain.builds_loadable_code and not toolchain.options.checks_addresses
        return NativeModel(sizes) if is_native else EmulatedModel(sizes)

    def hops(self, *signals: ArrayLike) -> list[list[Array]]:
        """The inputs of each call, from a long signal for each streamed input and one array for any other."""
        arrays = zip(self.inputs, in_order(self.inputs, signals, ()), strict=True)
        columns = [
            hops_of(port, np.asarray(each)) if is_signal(port, np.asarray(each)) else [port.conform(each)]
            for port, each in arrays
        ]
        return in_steps(self.inputs, columns)

    def run_steps(
        self,
        steps: Iterable[Sequence[ArrayLike]],
        build: BuildOptions | None = None,
        *,
        port: PortLike | None = None,
    ) -> list[list[Array]]:
        """The outputs of a series of calls from the initial state, outside this process or on a board."""
        own = without_counts(self.outputs)
        return [cut_to_length(own, outputs) for outputs in self.run_padded_steps(steps, build, port=port)]

    def run_padded_steps(
        self,
        steps: Iterable[Sequence[ArrayLike]],
        build: BuildOptions | None = None,
        *,
        port: PortLike | None = None,
    ) -> list[list[Array]]:
        """The same as the C gives them: where a length depends on the data, with padding and a count."""
        sizes, results = self.sizes, list[CallResult]()
        by_size = groupby(steps, partial(size_of_step, [each.inputs for each in sizes]))
        series = [(sizes[at], [conform_step(sizes[at].inputs, step) for step in own]) for at, own in by_size]
        if port is not None:
            with self.board(port, build) as board:
                return board.run([(size.size, step) for size, inputs in series for step in inputs])
        _log.info("building and running %s", self.name)
        for size, inputs in series:
            harness = size.harness(build)
            harness.timeout *= len(inputs)
            results += harness.run(inputs, resume=results[-1].scratch[0] if results else None)
        for result in results:
            if result.status:
                raise run_failure(self.name, result.status)
        return [list(result.outputs) for result in results]

    def harness(self, build: BuildOptions | None = None) -> Harness:
        """Runs and measures the library in a process of its own, with guard bytes around every buffer."""
        name, size = self.name, self.size
        entry = f"{name}_run_parallel" if "threads" in self.manifest else f"{name}_run"
        harness = Harness(
            self._folder.path,
            f"{name}.h",
            self.target,
            entry=f"{entry}_{size['name']}" if size else entry,
            setup=f"{name}_reset",
            setup_takes_last=self.library.is_updatable,
            arguments=self._arguments(),
            hooks=Hooks(f"{name.upper()}_HOOKS", f"{name}_before_layer", f"{name}_after_layer"),
            threads=self._threads(),
            options=build,
        )
        # The harness builds at first use, perhaps after this artifact is gone.
        weakref.finalize(harness, lambda _kept: None, self._folder)
        return harness

    def board(self, port: PortLike, build: BuildOptions | None = None) -> Board:
        """Runs and measures the library on the board whose firmware has it."""
        if build is not None and (build.compiler or build.flags):
            raise OptionError(
                "--cc and --cflags do not go with --port: the board's firmware is built already"
            )
        return Board(self.identity or Identity(self.library), SerialPort.parse(port))

    def _threads(self) -> Threads | None:
        """Under an emulator the tasks run in turn. Here, the pool has at most a thread for each core."""
        if "threads" not in self.manifest:
            return None
        tag = f"{self.name}_threads"
        if not runs_on_host(self.target):
            return Threads(tag)
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return Threads(tag, min(self.manifest["threads"], cores), Path(thread_pool_source(self.name)))

    def _arguments(self) -> list[Argument]:
        manifest = self.manifest
        size, alignment = manifest["workspace_bytes"], manifest["workspace_alignment"]
        arguments = [Argument.scratch(size, alignment, state_bytes=manifest["state_bytes"])]
        arguments += [Argument.input(each.dtype, each.shape, each.name) for each in self.inputs]
        arguments += [Argument.output(each.dtype, each.shape, each.name) for each in self.outputs]
        for pool in manifest["pools"]:
            arguments.append(
                Argument.scratch(pool["bytes"], pool["alignment"], state_bytes=0, name=pool["name"])
            )
        if blob := manifest["blob"]:
            arguments.append(Argument.constant(self._folder.read(blob["file"]), blob["alignment"], "blob"))
        return arguments

    @cached_property
    def _folder(self) -> _TemporaryCopy:
        return _TemporaryCopy(without_link(self.library))


@dataclass(frozen=True, repr=False)
class _OneSize(Artifact):
    whole: Artifact
    entry: SizeEntry

    @property
    def size(self) -> SizeEntry:
        return self.entry

    @property
    def manifest(self) -> Manifest:
        manifest, entry = self.library.manifest.copy(), self.entry
        del manifest["sizes"]
        manifest["inputs"], manifest["outputs"] = entry["inputs"], entry["outputs"]
        manifest["layers"], manifest["buffers"] = entry["layers"], entry["buffers"]
        return manifest

    @cached_property
    def _folder(self) -> _TemporaryCopy:
        return self.whole._folder


class _TemporaryCopy:
    """The library's files, for as long as this object lives."""

    def __init__(self, library: Library) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="graven-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)
        library.save(self.path)
        self.read = cache(library.read)
        """The harnesses of all sizes hold one copy of a blob."""
