"""`graven.compile`: from a model file to an artifact."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Unpack

from graven.artifact import Artifact
from graven.errors import OptionError
from graven.files.dumps import Dumper
from graven.files.models import model_format, read_model
from graven.files.sources import SourceFile
from graven.link.identity import Identity
from graven.link.server import with_link
from graven.link.settings import settings_of
from graven.options import (
    Options,
    check_names,
    compile_options,
    dims_text,
    dumped_passes,
    import_options,
    paired_states,
    sizes,
    streams,
)
from graven.packaging import PackageFormat, package
from graven.quantizing.settings import Quantizing
from graven_codegen import check_library_name, library_name
from graven_compiler import CompileOptions, ModelSize, compile_graph, compile_sizes, flash_excess
from graven_graph import ImportOptions, Model, pair_states, updatable
from graven_graph.hops import Stream, stream_inputs
from graven_runtime import GravenError
from graven_target import Target, TargetLike

_log = logging.getLogger(__name__)


def compile(
    path: str | os.PathLike[str], target: TargetLike = "portable", **options: Unpack[Options]
) -> Artifact:
    """Compiles a TFLite or ONNX file to C. Needs no C compiler. Every refusal is a `GravenError`."""
    request = Request.parse(path, target, options)
    return request.compile(request.read())


@dataclass(frozen=True)
class Request:
    """A compilation whose options have been checked, in its two halves."""

    path: Path
    name: str
    target: Target
    importing: ImportOptions
    compiling: CompileOptions
    dumped_passes: frozenset[str]
    package_format: PackageFormat | None
    quantizing: Quantizing = field(default_factory=Quantizing, kw_only=True)
    has_link: bool = field(default=False, kw_only=True)
    states: Mapping[str, str] = field(default_factory=dict)
    streams: tuple[Stream, ...] = ()
    sizes: tuple[Mapping[str, int], ...] = ()
    """If `--dim` has lists. What is read is then the last size, and compiling it adds the others."""

    @classmethod
    def parse(cls, path: str | os.PathLike[str], target: TargetLike, given: Options) -> Request:
        options = check_names(given)
        if not os.fspath(path):
            raise OptionError("the model's path is empty; name a .tflite or .onnx file")
        name = check_library_name(options["name"]) if "name" in options else library_name(Path(path).stem)
        settings = import_options(options), compile_options(options), dumped_passes(options)
        listed = sizes(options)
        return cls(
            Path(path),
            name,
            Target.parse(target),
            *settings,
            PackageFormat.parse(options.get("package")),
            quantizing=Quantizing.parse(options),
            has_link=bool(options.get("link")),
            states=paired_states(options),
            streams=streams(options),
            sizes=listed,
        )

    @cached_property
    def _source(self) -> SourceFile:
        # This refuses a folder or a pipe by name, before all of it is read.
        model_format(self.path)
        return SourceFile.read(self.path)

    def at(self, dims: Mapping[str, int]) -> Request:
        """For one of the sizes alone."""
        return replace(
            self, importing=replace(self.importing, dims={**self.importing.dims, **dims}), sizes=()
        )

    def read_sizes(self, last: Model) -> list[Model]:
        """The model in each size, given what `read` gave."""
        models = []
        for dims in self.sizes[:-1]:
            try:
                models.append(self.at(dims).read())
            except GravenError as error:
                raise OptionError(f"with --dim {dims_text(dims)}: {error}") from error
        return [*models, last]

    def read_file(self) -> Model:
        """The model as its file has it."""
        with updatable(self.compiling.link.updatable):
            return read_model(self._source.path, self.importing)

    def read_whole(self) -> Model:
        """The model as the options change it, while it still takes whole windows."""
        has_budget = self.compiling.flash_budget is not None or self.compiling.ram_budget is not None
        with updatable(self.compiling.link.updatable):
            paired = pair_states(self.read_file(), self.states)
            return self.quantizing.applied(paired, self._excess if has_budget else None)

    def _excess(self, whole: Model) -> float:
        return flash_excess(stream_inputs(whole, self.streams).graph, self.target, self.compiling)

    def read(self) -> Model:
        """The model that is compiled."""
        return stream_inputs(self.read_whole(), self.streams)

    def compile(self, model: Model) -> Artifact:
        _log.info("compiling %s for %s", self.name, self.target.name)
        dumper = Dumper(self.dumped_passes, model.outline)
        data_files = [SourceFile.read(path) for path in model.data_files]
        link = replace(self.compiling.link, model_sha256=self._source.sha256)
        options = replace(self.compiling, observe=dumper.observe, link=link)
        if self.sizes:
            pairs = zip(self.sizes, self.read_sizes(model), strict=True)
            listed = [ModelSize(dims, each.graph, each.outline) for dims, each in pairs]
            library = compile_sizes(listed, self.name, self.target, options)
        else:
            library = compile_graph(model.graph, self.name, self.target, options, model.outline)
        dumper.check_complete()
        for source in (self._source, *data_files):
            source.check_unchanged()
        if model.calibration:
            library = library.with_manifest(calibration=asdict(model.calibration))
        if data_files:
            library = library.with_manifest(
                external_data_sha256={self._label(each.path): each.sha256 for each in data_files}
            )
        identity = Identity(library, settings_of(self))
        if self.has_link:
            library = with_link(library, identity)
        library = package(library.with_files(dumper.files), self.target, self.package_format)
        return Artifact(library, self.target, identity=identity)

    def _label(self, data_file: Path) -> str:
        """The file's path as the model names it, so that the manifest is the same in any folder."""
        folders = self.path.parent.resolve(), self.path.resolve().parent
        inside = (data_file.relative_to(each) for each in folders if data_file.is_relative_to(each))
        return next(inside, Path(data_file.name)).as_posix()
