"""Write the tensors of an .npz, .npy, .safetensors or .params file as C data. This needs no C compiler.

example:
  graven embed weights.safetensors --target native -o weights/
"""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from graven.cli.advice import build_cost_view
from graven.cli.display import Outcome
from graven.cli.option_groups import add_library, add_package
from graven.files.parameters import read_parameters
from graven.files.sources import SourceFile
from graven.packaging import PackageFormat, package
from graven_codegen import library_name
from graven_linker import LinkOptions, embed


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("params", metavar="PARAMS", type=Path, help="the file of tensors")
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="DIR", help="the folder to write")
    add_package(parser)
    add_library(parser, "portable")


def run(arguments: Namespace) -> Outcome:
    options = LinkOptions.parse(
        storage=arguments.storage or "auto",
        interface=arguments.interface or "plain",
        scopes=arguments.scope or (),
        pins=arguments.pin or (),
    )
    form = PackageFormat.parse(arguments.package)
    name = library_name(arguments.params.stem) if arguments.name is None else arguments.name
    parameters, source = read_parameters(arguments.params), SourceFile.read(arguments.params)
    options = replace(options, model_sha256=source.sha256)
    # It is saved at once, so a check of the file can stand in for a copy of it.
    library = embed(name, parameters, arguments.target, options, copy=False)
    library = package(library, arguments.target, form)
    library.save(arguments.output, last_check=source.check_unchanged)
    manifest = library.manifest
    stored = f"{manifest['parameter_bytes']:,} bytes in the {manifest['storage']} form"
    return Outcome(manifest, [*build_cost_view(manifest), f"wrote {name} to {arguments.output}: {stored}"])
