"""Measure a model: time, emulated instructions or cycles on your board, flash, RAM, and each layer.

examples:
  graven bench kws.tflite
  graven bench kws.tflite --target cortex-m4 --report kws.html
  graven bench kws.tflite --target cortex-m4 --port /dev/ttyACM0
"""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from graven.cli.cost_views import layers_view, missed_view, precision_view, sizes_view, totals_view
from graven.cli.display import Outcome
from graven.cli.option_groups import (
    add_build,
    add_compilation,
    add_inputs,
    add_port,
    add_report,
    build_of,
    port_of,
    request_of,
)
from graven.cli.stream_views import streaming_view
from graven.costs.benchmark import costs_of_sizes
from graven.costs.tables import effort_unit
from graven.files.arrays import read_steps
from graven.files.outputs import check_replaceable
from graven.options import dims_text
from graven.report import write_report


def add_arguments(parser: ArgumentParser) -> None:
    add_inputs(parser, stackable=False)
    add_report(parser)
    parser.add_argument("--no-cycles", action="store_true", help="skip the slow estimate of Cortex-M4 cycles")
    add_compilation(parser, "native")
    add_build(parser)
    add_port(parser)


def run(arguments: Namespace) -> Outcome:
    if arguments.report:
        check_replaceable(arguments.report)
    request, port = request_of(arguments), port_of(arguments)
    model = request.read()
    artifact = request.compile(model)
    inputs = None
    if arguments.input:
        inputs = read_steps(arguments.input, artifact.inputs, stacked=False, sizes=artifact.inputs_by_size)[0]
    costs = costs_of_sizes(
        request, model, artifact, inputs, build_of(arguments), cycles=not arguments.no_cycles, port=port
    )
    view = [
        layers_view(costs),
        *missed_view(costs),
        *streaming_view(costs.streaming),
        *precision_view(costs.calibration),
        f"\n{costs.name}{f' with {dims_text(costs.dims)}' if costs.dims else ''} for {costs.target}",
        totals_view(costs),
        *sizes_view(costs),
    ]
    if port and costs.cycles is None:
        view.append(f"The model ran, but {costs.name}_link_cycles stands still, so there are no cycles.")
    elif port and effort_unit(costs) != "cycles":
        view.append(f"For the cycles of each layer, build the library with -D{costs.name.upper()}_HOOKS.")
    elif not port and costs.seconds is None and costs.instructions is None:
        view.append("This target runs under an emulator whose time says nothing of the real machine.")
    if arguments.report:
        write_report(
            arguments.report, costs, (artifact if inputs is None else artifact.size_for(inputs)).manifest
        )
        view.append(f"\nwrote {arguments.report}")
    return Outcome(asdict(costs), view)
