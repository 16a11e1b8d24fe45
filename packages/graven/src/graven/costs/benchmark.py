"""`graven.bench`: what a compiled model costs, in all and layer by layer."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Unpack, cast

from numpy.typing import ArrayLike

from graven.artifact import Artifact
from graven.compilation import Request
from graven.costs.layers import LayerCost, layer_costs
from graven.link.serial_port import PortLike, SerialPort
from graven.options import Options
from graven.running.loaded import run_failure
from graven.running.ports import conform_step
from graven.running.sample_inputs import sample_steps
from graven_graph import Calibration, Model
from graven_linker import StreamingEntry
from graven_target import TargetLike
from graven_toolchain import BuildOptions, StatusError

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Costs:
    """Of one call. A figure is None if it was not measured, or the target's way of running cannot give it."""

    name: str
    target: str
    seconds: float | None = None
    instructions: int | None = None
    weighted_instructions: int | None = None
    """With RISC-V's vectors: each instruction counted once for every register of its largest group."""
    estimated_cycles: int | None = None
    """On a Cortex-M4 with no wait states, from the instructions that ran and Arm's published timings."""
    cycles: int | None = None
    """Measured on the board of `--port`."""
    macs: int
    flash_bytes: int | None = None
    parameter_bytes: int
    ram_bytes: int
    """The sum of the five figures that follow."""
    workspace_bytes: int
    pool_bytes: int
    input_output_bytes: int
    static_bytes: int | None = None
    stack_bytes: int | None = None
    layers: list[LayerCost]
    calibration: Calibration | None = None
    """What `--quantize` cost in accuracy."""
    streaming: StreamingEntry | None = None
    """With `--stream`, which layers are incremental."""
    threads: int = 1
    """Those that `seconds` was measured on."""
    dims: dict[str, int] = field(default_factory=dict)
    """Which size of a library that has several."""
    sizes: list[Costs] = field(default_factory=list)
    """If every size was measured, the costs of each. The other figures are the last one's."""


def bench(  # type: ignore[misc]
    path: str | os.PathLike[str],
    target: TargetLike = "native",
    *,
    inputs: Sequence[ArrayLike] | None = None,
    build: BuildOptions | None = None,
    cycles: bool = True,
    port: PortLike | None = None,
    **options: Unpack[Options],
) -> Costs:
    """Compiles, builds and measures a model, on the arrays among `inputs` or on generated ones.

    Texts among `inputs` name the tensors to start at, as for `graven.compile`.
    """
    given = [inputs] if isinstance(inputs, str) else inputs or ()
    starts = [each for each in given if isinstance(each, str)]
    arrays = [each for each in given if not isinstance(each, str)] or None
    request = Request.parse(path, target, cast(Options, {**options, "inputs": starts or None}))
    port = None if port is None else SerialPort.parse(port)
    model = request.read()
    return costs_of_sizes(request, model, request.compile(model), arrays, build, cycles=cycles, port=port)


def costs_of_sizes(
    request: Request,
    model: Model,
    artifact: Artifact,
    inputs: Sequence[ArrayLike] | None,
    build: BuildOptions | None,
    *,
    cycles: bool,
    port: PortLike | None = None,
) -> Costs:
    """Measures the size that takes the inputs or, without any, each."""
    if inputs is not None or not request.sizes:
        size = artifact if inputs is None else artifact.size_for(inputs)
        return measured_costs(model, size, inputs, build, cycles=cycles, port=port)
    pairs = zip(request.read_sizes(model), artifact.sizes, strict=True)
    sizes = [measured_costs(own, size, None, build, cycles=cycles, port=port) for own, size in pairs]
    return replace(sizes[-1], sizes=sizes)


def planned_costs(model: Model, artifact: Artifact) -> Costs:
    """What is known without a C compiler."""
    manifest = artifact.manifest
    pool_bytes = sum(pool["bytes"] for pool in manifest["pools"])
    input_output_bytes = sum(port["bytes"] for port in (*manifest["inputs"], *manifest["outputs"]))
    layers = layer_costs(model.outline, manifest, {})
    return Costs(
        name=artifact.name,
        target=artifact.target.name,
        macs=sum(layer.macs for layer in layers),
        parameter_bytes=manifest["parameter_bytes"],
        ram_bytes=manifest["workspace_bytes"] + pool_bytes + input_output_bytes,
        workspace_bytes=manifest["workspace_bytes"],
        pool_bytes=pool_bytes,
        input_output_bytes=input_output_bytes,
        layers=layers,
        calibration=model.calibration,
        streaming=manifest.get("streaming"),
        dims=artifact.size["dims"] if artifact.size else {},
    )


def measured_costs(
    model: Model,
    artifact: Artifact,
    inputs: Sequence[ArrayLike] | None = None,
    build: BuildOptions | None = None,
    *,
    cycles: bool = True,
    port: PortLike | None = None,
) -> Costs:
    step = sample_steps(model.graph, 1)[0] if inputs is None else conform_step(artifact.inputs, inputs)
    if port is not None:
        with artifact.board(port, build) as board:
            timing = board.measure(artifact.size, step)
        layers = layer_costs(model.outline, artifact.manifest, {}, timing.layers)
        return replace(planned_costs(model, artifact), cycles=timing.cycles, layers=layers)
    harness, features = artifact.harness(build), artifact.target.features
    _log.info("building and measuring %s", artifact.name)
    try:
        total = harness.measure(step)
    except StatusError as error:
        raise run_failure(artifact.name, error.status) from None
    sections, estimated_cycles = {}, None
    if total.seconds is not None or total.instructions is not None:
        _log.info("building and measuring each layer")
        first = artifact.size["first_layer"] if artifact.size else 0
        sections = {number - first: cost for number, cost in harness.measure_sections(step).items()}
    if cycles and features.bare_metal and not features.has_mve:
        _log.info("tracing %s instructions to estimate cycles", f"{total.instructions:,}")
        estimated_cycles = harness.profile(step).total.estimated_cycles
    return replace(
        planned_costs(model, artifact),
        seconds=total.seconds,
        threads=harness.threads.count if harness.threads else 1,
        instructions=total.instructions,
        weighted_instructions=total.weighted_instructions,
        estimated_cycles=estimated_cycles,
        flash_bytes=total.flash_bytes,
        ram_bytes=total.ram_bytes,
        static_bytes=total.static_bytes,
        stack_bytes=total.stack_bytes,
        layers=layer_costs(model.outline, artifact.manifest, sections),
    )
