"""The options that several commands share. Each is stored under its keyword in `graven.compile`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from graven.compilation import Request
    from graven.link.serial_port import SerialPort
    from graven.options import Options
    from graven_toolchain import BuildOptions


class DefaultTarget(str):
    """The name of a target that the user did not ask for."""

    __slots__ = ()


def add_compilation(parser: ArgumentParser, default_target: str) -> None:
    """Everything that `graven.compile` takes."""
    add_model(parser)
    add_time(parser)
    add_library(parser, default_target)
    add_link(parser)
    add_optimization(parser)
    add_quantization(parser)
    add_datatypes(parser)


def add_model(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", type=Path, help="a TFLite or ONNX file")
    add = parser.add_argument_group("reading the model").add_argument
    add("--shape", action="append", metavar="INPUT=1,3,32,32", help="pin an input's shape")
    add("--dim", action="append", metavar="batch=1", help="pin a symbolic dimension, or list sizes: n=16,32")
    add("--bind", action="append", metavar="INPUT=VALUE", help="make an input a number, list or .npy file")
    add("--rounding", metavar="tflm|litert", help="whose integer rounding a TFLite model gets (default tflm)")
    add("--signature", metavar="NAME", help="the entry point of a TFLite model that has several")
    add("--inputs", action="append", metavar="TENSOR", help="start at this tensor, not at the model's inputs")
    add("--outputs", action="append", metavar="TENSOR", help="return this tensor, not the model's outputs")
    add("--max-rows", metavar="N", help="a tighter bound for lengths that depend on the data")


def add_time(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("models that run over time").add_argument
    add(
        "--stream",
        action="append",
        metavar="INPUT:AXIS=HOP",
        help="take only the next HOP positions of a window",
    )
    add_state(add)


def add_state(add: Callable[..., object]) -> None:
    add("--state", action="append", metavar="OUTPUT=INPUT", help="make an output that input of the next run")


def add_target(parser: ArgumentParser, default: str) -> None:
    explanation = f"a tag from `graven targets`, a target string or JSON (default {default})"
    parser.add_argument("--target", default=DefaultTarget(default), metavar="T", help=explanation)


def add_library(parser: ArgumentParser, default_target: str) -> None:
    add_target(parser, default_target)
    add = parser.add_argument_group("the library").add_argument
    add("--name", metavar="N", help="the prefix of files and symbols (default: from the file's name)")
    add("--interface", metavar="plain|packed|tvmgen", help="also add one of TVM's interfaces (default plain)")
    add(
        "--storage",
        metavar="typed|string|incbin|blob",
        help="the parameters' form (default: by target and size)",
    )
    add(
        "--scope",
        action="append",
        metavar="NAME:SETTINGS",
        help="a memory, fastest first, such as dtcm:size=64K,section=.dtcm",
    )
    add("--pin", action="append", metavar="PATTERN=SCOPE", help="put the parameters of matching names there")


def add_package(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--package",
        metavar="FORMAT",
        help="add the files for cmake, arduino, platformio, zephyr, esp-idf or wasm",
    )


def add_link(parser: ArgumentParser) -> None:
    explanation = "add N_link.h and N_link.c, with which a board's firmware answers --port"
    parser.add_argument("--link", action="store_true", help=explanation)


def add_optimization(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("optimisation").add_argument
    add("--optimize", metavar="speed|ram|size", help="what to favour (default speed)")
    add("--ram-budget", metavar="BYTES", help="take the fastest plan whose workspace fits, such as 24K")
    add("--flash-budget", metavar="BYTES", help="take the fastest kernels that fit in flash, such as 256K")
    explanation = "with --storage blob: code that also takes the blob of a retrained or recalibrated model"
    add("--updatable", action="store_true", default=None, help=explanation)
    add("--threads", metavar="N", help="add N_run_parallel, which splits a layer into at most N tasks")


def add_quantization(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("quantisation").add_argument
    add("--quantize", metavar="w8a8|w4a8|w8a16|auto", help="make a float model integer, with so many bits")
    add_calibration(add)
    add_ends(add)


def add_ends(add: Callable[..., object]) -> None:
    add("--io", metavar="model|integer", help="integer drops the conversions at the ends (default model)")
    add(
        "--feed",
        action="append",
        metavar="INPUT:SETTINGS",
        help="what the caller has, such as image:uint8,channels-last,mean=127.5,std=127.5",
    )


def add_calibration(add: Callable[..., object]) -> None:
    add("--calibrate", type=Path, metavar="SAMPLES", help="inputs to learn from, stacked along a first axis")
    add("--reset-every", metavar="N", help="a stateful model's samples are sequences of this length")


def add_datatypes(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("datatypes of a float model").add_argument
    add("--weights", metavar="DTYPE", help="store the weights in a type from `graven datatypes`")
    add("--compute", metavar="DTYPE", help="do the arithmetic in this type")
    add_format_details(add)


def add_format_details(add: Callable[..., object]) -> None:
    add("--accumulate", metavar="DTYPE", help="keep the sums of --compute in this type")
    add("--keep-float", action="append", metavar="LAYER", help="leave the matching layers in float32")


def add_inputs(parser: ArgumentParser, *, stackable: bool = True) -> None:
    """For `graven.files.arrays.read_steps`."""
    explanation = "X.npy or INPUT=X.npy for each input, or one .npz with the inputs' names"
    parser.add_argument("--input", action="append", default=[], metavar="FILE", help=explanation)
    if stackable:
        explanation = "each array's first axis holds a series of inputs, which are run in turn"
        parser.add_argument("--stacked", action="store_true", help=explanation)


def add_report(parser: ArgumentParser) -> None:
    parser.add_argument("--report", type=Path, metavar="FILE.html", help="also write a report with charts")


def add_build(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("building the C").add_argument
    add("--cc", metavar="COMPILER", help="gcc, clang or a command (default: the target's usual compiler)")
    add("--cflags", default="", metavar="FLAGS", help="flags to add after -O2, such as '-Os -g'")


def add_port(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("your own board").add_argument
    add("--port", metavar="URL", help="use the board on this serial port: a device or a pyserial URL")
    add("--baud", type=int, metavar="N", help="the port's speed (default 115200)")
    add(
        "--port-buffer", type=int, metavar="BYTES", help="the size of the board's receive buffer (default 16)"
    )
    add("--port-timeout", type=float, metavar="SECONDS", help="how long to wait for each answer")


def port_of(arguments: Namespace) -> SerialPort | None:
    from graven.errors import OptionError
    from graven.link.serial_port import SerialPort

    settings = {
        "baud": arguments.baud,
        "buffer_bytes": arguments.port_buffer,
        "timeout": arguments.port_timeout,
    }
    given = {name: value for name, value in settings.items() if value is not None}
    if arguments.port is None and given:
        raise OptionError("--baud, --port-buffer and --port-timeout need --port")
    return None if arguments.port is None else SerialPort.parse(SerialPort(arguments.port.strip(), **given))


def build_of(arguments: Namespace) -> BuildOptions:
    from graven.errors import OptionError
    from graven_toolchain import BuildOptions, split_command

    try:
        flags = split_command(arguments.cflags)
    except ValueError as error:
        raise OptionError(f"--cflags {arguments.cflags!r}: {error}") from None
    return BuildOptions(compiler=arguments.cc, flags=flags)


def request_of(arguments: Namespace) -> Request:
    from graven.compilation import Request

    return Request.parse(arguments.model, arguments.target, options_of(arguments))


def options_of(arguments: Namespace) -> Options:
    from graven.options import Options

    given = {key: value for key, value in vars(arguments).items() if value is not None}
    return cast("Options", {key: given[key] for key in Options.__annotations__ if key in given})
