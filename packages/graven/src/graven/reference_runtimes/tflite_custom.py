"""Puts the results of TFLite's custom operators into the form that the C gives them.

Several leave parts of their outputs unwritten, with whatever the arena held. Those count as zero.
`SignalFftAutoScale` can overflow a frame that holds -32768, which has no room for any shift.
"""

from __future__ import annotations

import struct
from collections.abc import Mapping

import numpy as np

from graven_graph import Array
from graven_tflite.structure import Declaration, Instruction, Subgraph

_DETECTOR = "TFLite_Detection_PostProcess"


def undeclared_shapes(graph: Subgraph) -> dict[Declaration, list[int]]:
    """Converters leave the shapes of detections empty. TFLM would take each for one number."""
    shapes: dict[Declaration, list[int]] = {}
    for each in graph.instructions:
        if each.operator == _DETECTOR:
            rows = int(each.options["max_detections"] * each.options["max_classes_per_detection"])
            shapes |= dict(zip(each.outputs, ([1, rows, 4], [1, rows], [1, rows], [1]), strict=True))
    return {tensor: shape for tensor, shape in shapes.items() if list(tensor.shape) != shape}


def also_read(writer: Instruction) -> tuple[Declaration, ...]:
    """The tensors that `corrected` needs, besides the one that it corrects."""
    if writer.operator == "SignalFftAutoScale":
        return tuple(filter(None, writer.inputs))
    return writer.outputs[-1:] if writer.operator == _DETECTOR else ()


def corrected(
    writer: Instruction, tensor: Declaration, arrays: Mapping[Declaration, Array], run: int
) -> Array:
    """One output of the operator. Runs count from 0."""
    options, written = writer.options, np.array(arrays[tensor])
    match writer.operator, writer.outputs.index(tensor):
        case "SignalFftAutoScale", position:
            (samples,) = (arrays[each] for each in also_read(writer))
            if np.any(samples == np.iinfo(np.int16).min):
                written[...] = samples if position == 0 else 0
        case "SignalEnergy", 0:
            written[: options["start_index"]] = written[options["end_index"] :] = 0
        case "SignalFramer", 0 if not options["prefill"]:
            early_frames = (options["frame_size"] - 1) // options["frame_step"] - run * written.shape[-2]
            written[..., : max(early_frames, 0), :] = 0
        case "SignalStacker", 0:
            since_first = run - options["stacker_right_context"]
            written *= since_first >= 0 and since_first % options["stacker_step"] == 0
        case "TFLite_Detection_PostProcess", 0 | 1 | 2:
            places = 1 if options.get("use_regular_nms") else int(options["max_classes_per_detection"])
            detection, place = np.divmod(np.arange(written.shape[1]), places)
            written[
                :, (detection >= arrays[writer.outputs[-1]].item()) | (place >= options["num_classes"])
            ] = 0
        case "MaxPoolingWithArgmax2D", 1:
            # XNNPACK keeps the bits of an integer in each float, and counts through a window by columns.
            width, height = struct.unpack_from("<2i", writer.custom_options, 12)
            column, row = np.divmod(written.view(np.int32), height)
            written = (row * width + column).astype(np.float32) + np.float32(0.1)
    return written
