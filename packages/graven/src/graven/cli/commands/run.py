"""Compile a model, build it, and run it on your inputs, on this machine, an emulator or your board.

examples:
  graven run kws.tflite --input clip.npy
  graven run vad.onnx --input inputs.npz --output outputs.npz --target cortex-m4
"""

from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from graven.cli.display import Outcome
from graven.cli.option_groups import (
    add_build,
    add_compilation,
    add_inputs,
    add_port,
    build_of,
    port_of,
    request_of,
)
from graven.errors import OptionError
from graven.files.arrays import read_steps, write_arrays
from graven.files.outputs import check_replaceable, replacing
from graven.running.ports import LibraryPort, cut_to_length, without_counts


def add_arguments(parser: ArgumentParser) -> None:
    add_inputs(parser)
    parser.add_argument("-o", "--output", type=Path, metavar="Y.npz", help="save the outputs by name")
    add_compilation(parser, "native")
    add_build(parser)
    add_port(parser)


def run(arguments: Namespace) -> Outcome:
    output: Path | None = arguments.output
    if output:
        if output.suffix.lower() == ".npy":
            raise OptionError(f"outputs are saved by name in an archive; use {output.with_suffix('.npz')}")
        check_replaceable(output)
    request, serial_port = request_of(arguments), port_of(arguments)
    artifact = request.compile(request.read())
    steps = read_steps(
        arguments.input, artifact.inputs, stacked=arguments.stacked, sizes=artifact.inputs_by_size
    )
    results, ports = artifact.run_padded_steps(steps, build_of(arguments), port=serial_port), artifact.outputs
    if arguments.stacked or len(steps) > 1:
        # Arrays of different lengths cannot be stacked, so they keep their padding and their counts.
        columns = list(map(np.stack, zip(*results, strict=True)))
    else:
        ports = without_counts(ports)
        columns = cut_to_length(ports, results[0])
    arrays = dict(zip(_distinct_names(ports), columns, strict=True))

    view, described = [], []
    for port, (name, array) in zip(ports, arrays.items(), strict=True):
        text = np.array2string(array, threshold=200, precision=6)
        described.append({"name": name, "shape": array.shape, "dtype": str(array.dtype), "values": array})
        if port.class_names:
            text += f"\n{np.array2string(np.array(port.class_names)[array], threshold=200)}"
            described[-1]["class_names"] = port.class_names
        view.append(f"{name}: {array.dtype}{list(array.shape)}\n{text}")
    if output:
        with replacing(output) as file:
            write_arrays(file, arrays)
        view.append(f"wrote {output}")
    return Outcome({"name": artifact.name, "target": artifact.target.name, "outputs": described}, view)


def _distinct_names(ports: Sequence[LibraryPort]) -> list[str]:
    """The model's own names, or all the C names if those cannot tell the members of an archive apart."""
    uses = Counter(port.name for port in ports)
    are_usable = all(name and name.isprintable() and count == 1 for name, count in uses.items())
    return [port.name if are_usable else port.c_name for port in ports]
