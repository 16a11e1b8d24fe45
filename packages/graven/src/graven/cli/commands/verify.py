"""Build a model's C, and compare it with the format's own runtime. A mismatch gives exit status 1.

examples:
  graven verify kws.tflite --target cortex-m4
  graven verify net.onnx --input clips.npy --stacked --self-test net/
"""

import math
import re
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path

from graven.cli.display import Outcome, table
from graven.cli.option_groups import add_build, add_compilation, add_inputs, build_of, request_of
from graven.errors import OptionError
from graven.files.arrays import read_steps
from graven.running.sample_inputs import Range
from graven.verification import Difference, Verification, Verifier
from graven.verification.references import REFERENCES

MISMATCH = 1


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


def run(arguments: Namespace) -> Outcome:
    steps, input_range = arguments.steps, _range(arguments.range)
    if arguments.input and (steps is not None or input_range):
        raise OptionError("--steps and --range are for generated inputs, so they do not go with --input")
    verifier = Verifier(request_of(arguments), build_of(arguments), arguments.reference, arguments.tolerance)
    if arguments.input:
        steps = read_steps(arguments.input, verifier.artifact.inputs, stacked=arguments.stacked)
    result = verifier.verify(steps, input_range, layers=arguments.layers, self_test=arguments.self_test)
    view = _view(result)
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
    verdict = "agrees with" if result.agrees else "DIFFERS from"
    title = REFERENCES[result.reference].title
    view: list[object] = [f"{result.name} for {result.target} {verdict} {title} over {_steps(result.steps)}"]
    if result.outputs:
        headings = ["output", ">largest error", ">allowed", ">values beyond", ">distinct results"]
        view += ["", table(headings, map(_row, result.outputs))]
    if layer := result.first_differing_layer:
        found = layer.difference
        view.append(
            f'\nThe first layer that differs is {layer.operator} "{layer.name}":\n'
            f"{found.differing_values:,} of {found.values:,} values are off by up to "
            f"{found.largest_error:.3g}, where {found.allowed_error:.3g} is allowed."
        )
        if layer.only_when_fused:
            view.append("It differs only when it is fused with the layers before it.")
    return [*view, *result.notes]


def _row(output: Difference) -> tuple[object, ...]:
    errors = f"{output.largest_error:.3g}", f"{output.allowed_error:.3g}"
    return output.name, *errors, f"{output.differing_values:,} of {output.values:,}", output.distinct_results


def _steps(count: int) -> str:
    return "1 step" if count == 1 else f"{count} steps"
