"""What a reference needs to carry the states of `--state` from step to step."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graven.compilation import Request
from graven.reference_runtimes.feedback import Feedback
from graven_graph.frontend.ports import position_of, zero_of


def split_outputs(request: Request, outputs: Sequence[str]) -> tuple[tuple[str, ...], tuple[Feedback, ...]]:
    """The file's outputs that the library returns, and those that are fed back."""
    if not request.states:
        return tuple(outputs), ()
    model, fed = request.read_file(), {}
    for output_name, input_name in request.states.items():
        source = position_of(output_name, model.outline.outputs, "--state", "output")
        target = position_of(input_name, model.outline.inputs, "--state", "input")
        port, scale = model.outline.inputs[target], model.outline.outputs[source].quantization
        scales = (scale, port.quantization) if scale and port.quantization else None
        fed[source] = Feedback(
            outputs[source], target, np.array(zero_of(port, model.graph.inputs[target]).data), scales
        )
    returned = tuple(name for position, name in enumerate(outputs) if position not in fed)
    return returned, tuple(sorted(fed.values(), key=lambda each: each.position))
