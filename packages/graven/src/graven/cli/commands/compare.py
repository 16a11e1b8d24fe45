"""Build a model in several number formats, and compare each with the original on sample inputs.

With nothing to compare it with, a float model's weights are tried in every format.

examples:
  graven compare kws.tflite --input samples.npy --weights float16,int8 --compute posit16
  graven compare net.onnx net_int8.onnx --input test.npy --quantize w8a8,w4a8 --calibrate samples.npy
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from graven.analysis.comparison import FormatResult, compare_formats, weight_format_names
from graven.cli.display import Outcome, table
from graven.cli.option_groups import (
    add_calibration,
    add_ends,
    add_format_details,
    add_model,
    add_optimization,
    add_state,
    add_target,
    options_of,
)
from graven.files.arrays import read_array, read_arrays
from graven_datatype import list_formats
from graven_graph.quantizer import Scheme


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser)
    others = "other files of the same model, such as those that another tool quantised"
    parser.add_argument("other_models", nargs="*", type=Path, metavar="OTHER", help=others)
    add = parser.add_argument_group("the comparison").add_argument
    stacked = "samples stacked along a first axis; an .npz for several inputs"
    add("--input", required=True, type=Path, metavar="X.npy", help=stacked)
    add("--labels", type=Path, metavar="Y.npy", help="the right class of each sample, to show accuracy")
    for option, dest, what in (
        ("--weights", "weight_formats", "weights"),
        ("--compute", "compute_formats", "arithmetic"),
    ):
        add(
            option,
            dest=dest,
            action="append",
            default=[],
            metavar="DTYPE,...|all",
            help=f"formats for the {what}",
        )
    schemes = "schemes to quantise it by"
    add("--quantize", dest="schemes", action="append", default=[], metavar="SCHEME,...|all", help=schemes)
    add_calibration(add)
    add_state(add)
    add_ends(add)
    add_format_details(add)
    add_target(parser, "native")
    add_optimization(parser)


def run(arguments: Namespace) -> Outcome:
    results = compare_formats(
        arguments.model,
        read_arrays(arguments.input),
        arguments.target,
        weight_formats=_listed(arguments.weight_formats, weight_format_names()) or None,
        schemes=_listed(arguments.schemes, list(Scheme)),
        other_models=arguments.other_models,
        compute_formats=_listed(
            arguments.compute_formats, [format.name for format in list_formats() if format.is_signed]
        ),
        labels=arguments.labels and read_array(arguments.labels),
        **options_of(arguments),
    )
    rows = [_cells(result, results[0]) for result in results]
    # The reference has every figure that this target and model can give.
    headings = [heading for heading, cell in rows[0].items() if cell is not None]
    view = table(headings, [[row[heading] for heading in headings] for row in rows])
    notes = [f"\n{each.use} in {each.dtype}: {each.refusal}" for each in results if each.refusal]
    return Outcome({"formats": list(map(asdict, results))}, [view, *notes])


def _listed(texts: Sequence[str], everything: Sequence[str]) -> list[str]:
    names = " ".join(texts).replace(",", " ").split()
    return [each for name in names for each in (everything if name.lower() == "all" else [name])]


def _cells(result: FormatResult, reference: FormatResult) -> dict[str, object]:
    def shown(value: float | None, style: str) -> str | None:
        return None if value is None else style.format(value)

    cost, reference_cost = (each.seconds or each.instructions for each in (result, reference))
    return {
        "format": result.dtype,
        "for": "" if result is reference else result.use,
        ">flash": result.flash_bytes,
        ">RAM": result.ram_bytes,
        ">time" if reference.seconds else ">instructions": shown(
            cost / reference_cost if cost and reference_cost else None, "{:.2f}x"
        ),
        ">max error": shown(result.max_error, "{:.2g}"),
        ">mean error": shown(result.mean_error, "{:.2g}"),
        ">top-1": shown(result.top1_agreement, "{:.1%}"),
        ">accuracy": shown(result.accuracy, "{:.1%}"),
    }
