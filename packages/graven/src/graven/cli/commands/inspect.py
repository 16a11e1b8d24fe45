"""Show a model's inputs, outputs, operators and sizes, and everything that would block its compilation.

examples:
  graven inspect net.onnx
  graven inspect kws.tflite --target cortex-m4 --report kws.html
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from graven.analysis.inspection import Inspection, examine
from graven.cli.advice import faster_targets_view
from graven.cli.cost_views import missed_view, precision_view, totals_view
from graven.cli.display import Outcome, table
from graven.cli.option_groups import add_compilation, add_report, request_of
from graven.cli.stream_views import likely_states_view, streaming_view
from graven.files.outputs import check_replaceable
from graven.options import dims_text
from graven.report import write_report
from graven_graph.frontend import blocker_lines


def add_arguments(parser: ArgumentParser) -> None:
    add_report(parser)
    add_compilation(parser, "portable")


def run(arguments: Namespace) -> Outcome:
    if arguments.report:
        check_replaceable(arguments.report)
    found, artifact = examine(request_of(arguments))
    view = [
        f"{arguments.model} ({found.format})\n",
        *_contents(found),
        *_sizes(found),
        *likely_states_view(found.likely_states),
    ]
    if found.compiled and artifact:
        view += [f"\nNothing blocks it. Compiled for {found.compiled.target}:", totals_view(found.compiled)]
        view += [*missed_view(found.compiled), *precision_view(found.compiled.calibration)]
        view += streaming_view(found.compiled.streaming)
        if arguments.report:
            write_report(arguments.report, found.compiled, artifact.manifest)
            view.append(f"\nwrote {arguments.report}")
        view += faster_targets_view(arguments)
    else:
        consequence = ", so there is no report" if arguments.report else ""
        view.append(f"\nIt does not compile{consequence}:")
        view += [*blocker_lines(found.blockers), *filter(None, [found.advice])]
    return Outcome(asdict(found), view)


def _contents(found: Inspection) -> list[object]:
    ports = [
        (role, port["name"], f"{port['dtype'] or '?'}[{', '.join(map(str, port['shape']))}]", _scales(port))
        for role, group in (("input", found.inputs), ("output", found.outputs))
        for port in group
    ]
    operators = [(use.operator, use.count, use.macs or None) for use in found.operators]
    sizes = f"\n{found.parameter_bytes:,} bytes of parameters"
    if found.state_bytes:
        sizes += f", {found.state_bytes:,} bytes of state"
    if not found.blockers:
        sizes += f", {found.macs:,} MACs"
    elif found.macs:
        sizes += f", at least {found.macs:,} MACs"
        if any(isinstance(extent, str) for port in found.inputs for extent in port["shape"][:1]):
            sizes += " for a batch of 1"
    listing = table(["operator", ">count", ">MACs"], operators)
    return [table(["", "name", "type", "quantisation"], ports), "", listing, sizes]


def _sizes(found: Inspection) -> list[object]:
    if not found.sizes:
        return []
    rows = [
        (dims_text(each.dims), _shapes(each.inputs), _shapes(each.outputs), each.macs) for each in found.sizes
    ]
    heading = "\nThose shapes and MACs are the last size's. The library has these:"
    return [heading, table(["size", "inputs", "outputs", ">MACs"], rows)]


def _shapes(ports: Sequence[Mapping[str, Any]]) -> str:
    return " ".join(str(port["shape"]) for port in ports)


def _scales(port: Mapping[str, Any]) -> str:
    known = port["quantization"]
    if not known:
        return ""
    if known["axis"] is not None:
        return f"{len(known['scales'])} scales along axis {known['axis']}"
    return f"scale {known['scales'][0]:.9g}, zero point {known['zero_points'][0]}"
