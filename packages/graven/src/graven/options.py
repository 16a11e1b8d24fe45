"""The options of a compilation, under the names that they have on the command line."""

from __future__ import annotations

import json
import operator
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias, TypedDict, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from graven.errors import OptionError
from graven.files.arrays import read_array
from graven.packaging import PackageFormat
from graven.quantizing.samples import SampleSource
from graven_compiler import CompileOptions, Optimize
from graven_graph import ImportOptions
from graven_graph.hops import Stream
from graven_graph.passes import Datatypes
from graven_linker import LinkOptions, Pin
from graven_runtime import DataTypeLike, GravenError, suggest
from graven_target import MemoryScope, parse_size

MAX_THREADS = 256
MAX_SIZES = 64

T = TypeVar("T")
Text = TypeVar("Text", bound=str)

Assignments: TypeAlias = Mapping[str, T | str] | Iterable[str]
"""Values by name, or texts of the form `NAME=VALUE`."""


class Options(TypedDict, total=False):
    """The keywords of `graven.compile` besides the target. docs/command-line.md explains each."""

    name: str
    shape: Assignments[Sequence[int]]
    dim: Assignments[int | Sequence[int]]
    bind: Assignments[ArrayLike | os.PathLike[str]]
    rounding: str
    signature: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    state: Assignments[str]
    stream: Assignments[int]
    max_rows: int | str
    optimize: str
    ram_budget: int | str
    flash_budget: int | str
    threads: int | str
    weights: DataTypeLike
    compute: DataTypeLike
    accumulate: DataTypeLike
    keep_float: Sequence[str]
    quantize: str
    calibrate: SampleSource
    reset_every: int | str
    io: str
    feed: Mapping[str, str] | Iterable[str]
    storage: str
    updatable: bool
    interface: str
    scope: Iterable[str | MemoryScope]
    pin: Iterable[str | Pin] | Mapping[str, str]
    link: bool
    package: str
    dump_ir: str | Iterable[str]


def check_names(options: Options) -> Options:
    """Refuses unknown options, and leaves out those that are None."""
    known = Options.__annotations__
    for name in sorted(options.keys() - known.keys()):
        raise OptionError(f"there is no option {name!r}{suggest(name, known)}")
    return cast(Options, {name: value for name, value in options.items() if value is not None})


def import_options(options: Options) -> ImportOptions:
    inputs, outputs = options.get("inputs"), options.get("outputs")
    if outputs is not None:
        outputs = [outputs] if isinstance(outputs, str) else outputs
        outputs = [*outputs, *(name for name in paired_states(options) if name not in outputs)]
    return ImportOptions(
        shapes=_assignments("shape", options.get("shape", ()), _shape, "INPUT=1,3,32,32"),
        dims={name: extents[-1] for name, extents in _dims(options).items()},
        bindings=_assignments("bind", options.get("bind", ()), _constant, "INPUT=8, =[1,2] or =FILE.npy"),
        rounding=choice("rounding", options.get("rounding", "tflm"), ("tflm", "litert")),
        signature=options.get("signature"),
        outputs=outputs,
        inputs=[inputs] if isinstance(inputs, str) else inputs,
        max_rows=_max_rows(options["max_rows"]) if "max_rows" in options else None,
    )


def _max_rows(given: int | str) -> int:
    if not (str(given).strip().isdecimal() and int(given) > 0):
        raise OptionError(f"--max-rows must be a whole number above 0, not {given!r}")
    return int(given)


def sizes(options: Options) -> tuple[dict[str, int], ...]:
    """If `--dim` has lists, the extents of their dimensions in each size."""
    lists = {name: extents for name, extents in _dims(options).items() if len(extents) > 1}
    if len(set(map(len, lists.values()))) > 1:
        lengths = " and ".join(f"{name} has {len(extents)}" for name, extents in lists.items())
        raise OptionError(f"the lists of --dim pair up in order, so they must be equally long, but {lengths}")
    found = tuple(dict(zip(lists, extents, strict=True)) for extents in zip(*lists.values(), strict=True))
    if len(found) > MAX_SIZES:
        raise OptionError(f"--dim has {len(found)} sizes; the limit is {MAX_SIZES}")
    for size in (each for at, each in enumerate(found) if each in found[:at]):
        raise OptionError(f"--dim has the size {dims_text(size)} twice")
    if found:
        _refuse_what_needs_one_size(options)
    return found


def _refuse_what_needs_one_size(options: Options) -> None:
    fitted = "samples have one shape, and weights that were fitted to each size could not be shared"
    is_module = PackageFormat.parse(options.get("package")) is PackageFormat.WASM
    for option, is_given, reason in (
        ("--quantize", "quantize" in options, fitted),
        ("--calibrate", "calibrate" in options, fitted),
        ("--stream", bool(streams(options)), "it keeps a window of one size"),
        ("--flash-budget", "flash_budget" in options, "it is for one size"),
        ("--updatable", _updatable(options), "it is for one size"),
        ("--package wasm", is_module, "its module has one entry point"),
    ):
        if is_given:
            raise OptionError(f"{option} does not go with a list in --dim: {reason}")


def dims_text(dims: Mapping[str, int]) -> str:
    return " ".join(f"{name}={extent}" for name, extent in dims.items())


def _dims(options: Options) -> dict[str, tuple[int, ...]]:
    return _assignments("dim", options.get("dim", ()), _extents, "batch=1 or tokens=16,32,64")


def paired_states(options: Options) -> dict[str, str]:
    return _assignments("state", options.get("state", ()), _name, "OUTPUT=INPUT")


def streams(options: Options) -> tuple[Stream, ...]:
    form, found = "INPUT:AXIS=HOP", []
    for key, hop in _assignments("stream", options.get("stream", ()), _extent, form).items():
        name, colon, axis = str(key).rpartition(":")
        if not (colon and re.fullmatch(r"\s*-?[0-9]{1,9}\s*", axis)):
            raise OptionError(f"--stream {f'{key}={hop}'!r} must have the form {form}")
        found.append(Stream(name.strip(), int(axis), hop))
    if found and paired_states(options):
        raise OptionError("--stream does not go with --state: a model that has state streams already")
    return tuple(found)


def compile_options(options: Options) -> CompileOptions:
    optimize = choice("optimize", options.get("optimize", "speed"), tuple(Optimize))
    link = LinkOptions.parse(
        storage=options.get("storage", "auto"),
        interface=options.get("interface", "plain"),
        scopes=options.get("scope", ()),
        pins=options.get("pin", ()),
    )
    # With samples, the model's layers are changed before it is compiled.
    has_samples = "quantize" in options or "calibrate" in options
    return CompileOptions(
        optimize=optimize,
        ram_budget=_size(options.get("ram_budget")),
        flash_budget=_size(options.get("flash_budget")),
        threads=_threads(options.get("threads")),
        datatypes=Datatypes(
            weights=None if has_samples else options.get("weights"),
            compute=options.get("compute"),
            accumulate=options.get("accumulate"),
            keep_float=() if has_samples else options.get("keep_float", ()),
        ),
        link=replace(
            link, optimization="-Os" if optimize is Optimize.SIZE else "-O2", updatable=_updatable(options)
        ),
    )


def _updatable(options: Options) -> bool:
    given = options.get("updatable", False)
    if given not in (True, False):
        raise OptionError(f"updatable is True or False, not {given!r}")
    return bool(given)


def _threads(given: int | str | None) -> int | None:
    if given is None:
        return None
    if not re.fullmatch(r"\s*[0-9]{1,9}\s*", str(given)) or not 1 <= int(given) <= MAX_THREADS:
        raise OptionError(f"--threads takes a number from 1 to {MAX_THREADS}, not {given!r}")
    return int(given)


def _size(given: int | str | None) -> int | None:
    return None if given is None else parse_size(str(given))


def named_files(options: Options) -> list[Path]:
    """Those that a compilation reads besides the model's own."""
    values = _assignments("bind", options.get("bind", ()), lambda value: value, "INPUT=VALUE").values()
    files = [Path(value) for value in values if _names_a_file(value)]
    samples = options.get("calibrate")
    return [*files, Path(samples).expanduser()] if isinstance(samples, str | os.PathLike) else files


def dumped_passes(options: Options) -> frozenset[str]:
    given = options.get("dump_ir", ())
    names = (given if isinstance(given, str) else ",".join(given)).lower().replace("-", "_")
    return frozenset(names.replace(",", " ").split())


def choice(option: str, given: str, choices: Sequence[Text]) -> Text:
    for each in choices:
        if each == str(given).strip().lower():
            return each
    raise OptionError(f"--{option} cannot be {given!r}; choose from {', '.join(choices)}")


def _assignments(option: str, given: Assignments[Any], read: Callable[[Any], T], form: str) -> dict[str, T]:
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        # Names may hold "=", and values never do.
        parts = (str(text).rpartition("=") for text in ([given] if isinstance(given, str) else given))
        pairs = [(name.strip(), value.strip()) for name, _, value in parts]
    values = {}
    for name, value in pairs:
        if name in values:
            raise OptionError(f"--{option} is given twice for {name!r}")
        try:
            if not name:
                raise TypeError
            values[name] = read(value)
        except (TypeError, ValueError, RecursionError) as error:
            if isinstance(error, GravenError):
                raise
            typed = f"{name}={value}" if name else value
            raise OptionError(f"--{option} {typed!r} must have the form {form}") from None
    return values


def _shape(value: str | Sequence[int]) -> tuple[int, ...]:
    if isinstance(value, str):
        inner = value.strip().strip("()[]").strip().removesuffix(",")
        return tuple(map(_extent, re.split(r"\s*[,xX]\s*|\s+", inner))) if inner else ()
    return tuple(map(_extent, value))


def _extents(value: str | int | Sequence[int]) -> tuple[int, ...]:
    if isinstance(value, str):
        inner = value.strip().strip("()[]").strip().removesuffix(",")
        return tuple(map(_extent, re.split(r"\s*,\s*|\s+", inner)))
    extents = tuple(map(_extent, np.atleast_1d(value).tolist()))
    if not extents:
        raise ValueError
    return extents


def _extent(value: str | int) -> int:
    extent = int(value) if isinstance(value, str) else operator.index(value)
    if extent < 0:
        raise ValueError
    return extent


def _name(value: object) -> str:
    if not (isinstance(value, str) and value):
        raise TypeError
    return value


def _names_a_file(value: object) -> bool:
    return isinstance(value, os.PathLike) or (isinstance(value, str) and value.lower().endswith(".npy"))


def _constant(value: Any) -> ArrayLike:
    if _names_a_file(value):
        return read_array(value)
    if isinstance(value, str):
        text = value.lower().replace("(", "[").replace(")", "]")
        value = json.loads(f"[{text}]" if "," in text and not text.startswith("[") else text)
    array = np.asarray(value)
    if array.dtype.kind in "OSU":
        raise TypeError
    return array
