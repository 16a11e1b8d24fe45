"""TFLM's signal operators leave parts of their outputs unwritten. Those count as zero, as in the C."""

from __future__ import annotations

from graven_graph import Array
from graven_tflite.structure import Instruction


def without_unwritten(writer: Instruction, output: Array, run: int) -> Array:
    """The operator's first output, with zeros for whatever the arena held. Runs count from 0."""
    options, written = writer.options, output.copy()
    match writer.operator:
        case "SignalEnergy":
            written[: options["start_index"]] = written[options["end_index"] :] = 0
        case "SignalFramer" if not options["prefill"]:
            early_frames = (options["frame_size"] - 1) // options["frame_step"] - run * output.shape[-2]
            written[..., : max(early_frames, 0), :] = 0
        case "SignalStacker":
            since_first = run - options["stacker_right_context"]
            written *= since_first >= 0 and since_first % options["stacker_step"] == 0
    return written
