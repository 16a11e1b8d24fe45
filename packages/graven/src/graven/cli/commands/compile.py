"""Write a model as a C library. Only --package wasm needs a C compiler.

examples:
  graven compile kws.tflite --target cortex-m4 -o kws/
  graven compile net.onnx --dim batch=1 --optimize ram -o net/
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from graven.artifact import Artifact
from graven.cli.advice import build_cost_view, faster_targets_view
from graven.cli.cost_views import calibration_view, totals_view
from graven.cli.display import Outcome
from graven.cli.option_groups import add_compilation, add_package, options_of, request_of
from graven.costs.benchmark import planned_costs
from graven.options import named_files
from graven.packaging import PackageFormat


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="DIR", help="the folder to write")
    parser.add_argument(
        "--dump-ir", action="append", metavar="PASS", help="write the IR after a pass, or `all`, to DIR/ir/"
    )
    add_package(parser)
    add_compilation(parser, "portable")


def run(arguments: Namespace) -> Outcome:
    request = request_of(arguments)
    model = request.read()
    artifact = request.compile(model)
    artifact.save(arguments.output)
    view = [
        *build_cost_view(artifact.manifest),
        f"wrote {artifact.name} for {artifact.target.name} to {arguments.output}",
        *calibration_view(model.calibration),
        totals_view(planned_costs(model, artifact)),
        _next_step(artifact, request.package_format),
        *faster_targets_view(arguments),
    ]
    sources = [request.path, *model.data_files, *named_files(options_of(arguments))]
    return Outcome(
        {**artifact.manifest, "source_files": [path.absolute().as_posix() for path in sources]}, view
    )


def _next_step(artifact: Artifact, form: PackageFormat | None) -> str:
    name, flags = artifact.name, " ".join([artifact.manifest["optimization"], *artifact.manifest["cflags"]])
    if form is PackageFormat.WASM:
        return f"Keep {name}.wasm beside {name}.mjs, import load from that, and call run on what it gives."
    compilers = "gcc or clang and " if artifact.target.features.bare_metal else ""
    build = (
        f"Add the folder to your {form} project" if form else f"Build its .c files with {compilers}{flags}"
    )
    *others, last = [size["entry"] for size in artifact.manifest.get("sizes", ())] or [f"{name}_run"]
    entries = f"{', '.join(others)} or {last}" if others else last
    return f"{build}, include {name}.h, and call {entries}."
