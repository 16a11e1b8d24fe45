"""Build a model's C, and compare it with the format's own runtime. A mismatch gives exit status 1.

examples:
  graven verify kws.tflite --target cortex-m4
  graven verify kws.tflite --target cortex-m4 --port /dev/ttyACM0
  graven verify net.onnx --input clips.npy --stacked --self-test net/
"""

import math
import re
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path

from graven.cli.display import Outcome, table
from graven.cli.option_groups import (
    add_build,
    add_compilation,
    add_inputs,
    add_port,
    build_of,
    port_of,
    request_of,
)
from graven.costs.calibration import error_in_words
from graven.errors import OptionError
from graven.files.arrays import read_steps
from graven.options import dims_text
from graven.running.sample_inputs import Range
from graven.verification import Difference, Verification, verifier_for
from graven.verification.references import REFERENCES, TITLES

MISMATCH = 1
_OPINIONS_SHOWN = 12


def add_arguments(parser: ArgumentParser) -> None:
    add_inputs(parser)
    add = parser.add_argument
    add("--steps", type=int, metavar="N", help="how many inputs to generate, in place of --input")
    add("--range", metavar="LOW,HIGH", help="of generated floats")
    add("--reference", metavar="RUNTIME", help=f"{', '.join(REFERENCES)} (default: by the model)")
    add("--tolerance", type=float, metavar="SHARE", help="the allowed error, as a share of the largest value")
    add("--layers", action="store_true", help="compare every inner tensor too")
    add("--self-test", type=Path, metavar="DIR", help="write the library with a C test to run on the board")
    add_compilation(parser, "native")
    add_build(parser)
    add_port(parser)


def run(arguments: Namespace) -> Outcome:
    steps, input_range = arguments.steps, _range(arguments.range)
    if arguments.input and (steps is not None or input_range):
        raise OptionError("--steps and --range are for generated inputs, so they do not go with --input")
    verifier = verifier_for(
        request_of(arguments),
        build_of(arguments),
        arguments.reference,
        arguments.tolerance,
        port_of(arguments),
    )
    if arguments.input:
        artifact = verifier.artifact
        steps = read_steps(
            arguments.input, artifact.inputs, stacked=arguments.stacked, sizes=artifact.inputs_by_size
        )
    result = verifier.verify(steps, input_range, layers=arguments.layers, self_test=arguments.self_test)
    view = [part for each in result.sizes for part in (*_view(each), "")] or _view(result)
    if result.self_test_steps:
        view.append(f"wrote the library, with a self-test of {_steps(result.self_test_steps)}")
    elif arguments.self_test:
        view.append("No self-test was written.")
    return Outcome(asdict(result), view, 0 if result.agrees else MISMATCH)


def _range(text: str | None) -> Range | None:
    if text is None:
        return None
    try:
        low, high = map(float, re.split(r"[,:\s]+", text.strip("()[] ")))
    except ValueError:
        low = high = math.nan
    if not -math.inf < low <= high < math.inf:
        raise OptionError(f"--range {text!r} must be two numbers, the lower first, as in -1,1")
    return low, high


def _view(result: Verification) -> list[object]:
    size = f" with {dims_text(result.dims)}" if result.dims else ""
    board = f" on {result.port}" if result.port else ""
    view: list[object] = [f"{result.name}{size} for {result.target}{board} {_verdict(result)}"]
    if result.outputs:
        headings = ["output", ">largest error", ">allowed", ">values beyond", ">distinct results"]
        view += ["", table(headings, map(_row, result.outputs))]
    if layer := result.first_differing_layer:
        found = layer.difference
        largest, allowed = _errors(found)
        view.append(
            f'\nThe first layer that differs is {layer.operator} "{layer.name}":\n'
            f"{found.differing_values:,} of {found.values:,} values are off by up to "
            f"{largest}, where {allowed} is allowed."
        )
        if layer.only_when_fused:
            view.append("It differs only when it is fused with the layers before it.")
    if result.runtime:
        view.append(f"\nThat graph against {TITLES[result.runtime]} on the file:")
        view += [f"  {each.name}: {error_in_words(each)}" for each in result.distances]
    return [*view, *_opinions(result), *result.notes]


def _verdict(result: Verification) -> str:
    title, steps = TITLES[result.reference], _steps(result.steps)
    if result.off == "reference":
        return f"agrees with a second opinion over {steps}; {title} is off"
    if result.off == "both":
        return f"DIFFERS from the model's meaning over {steps}; the C and {title} are both off"
    if result.distances and not result.agrees and not any(each.differing_values for each in result.outputs):
        return f"agrees with {title} over {steps}, but DIFFERS from {TITLES[str(result.runtime)]}"
    verdict = f"{'agrees with' if result.agrees else 'DIFFERS from'} {title} over {steps}"
    if result.off == "neither":
        return f"{verdict}, as closely as rounding allows"
    return f"{verdict}; the C is off" if result.off else verdict


def _opinions(result: Verification) -> list[object]:
    opinions, title = result.second_opinions, TITLES[result.reference]
    if not opinions:
        return []
    sides = {"c": "the C", "reference": title, "both": "both", "neither": "neither"}
    rows = [
        (
            each.title,
            each.tensor,
            sides[each.sides_with],
            f"{each.c_error:.3g}",
            f"{each.reference_error:.3g}",
        )
        for each in opinions[:_OPINIONS_SHOWN]
    ]
    headings = ["second opinion", "on", "sides with", ">the C's error", ">the reference's"]
    more = [f"and {len(opinions) - len(rows):,} more"] if len(opinions) > len(rows) else []
    return ["", table(headings, rows), *more]


def _row(output: Difference) -> tuple[object, ...]:
    beyond = f"{output.differing_values:,} of {output.values:,}"
    return output.name, *_errors(output), beyond, output.distinct_results


def _errors(difference: Difference) -> list[str]:
    """The largest and the allowed one."""
    errors, step = (difference.largest_error, difference.allowed_error), difference.quantization_step
    if not step or not all(map(math.isfinite, errors)):
        return [f"{error:.3g}" for error in errors]
    return [_steps(round(error / step)) for error in errors]


def _steps(count: int) -> str:
    return "1 step" if count == 1 else f"{count} steps"
