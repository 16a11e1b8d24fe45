"""Row streaming: a run of layers advances row by row, and the tensors between them are ring buffers."""

from graven_compiler.schedule.streaming.choice import Stage, StreamChooser
from graven_compiler.schedule.streaming.timing import Beat, Timing

__all__ = ["Beat", "Stage", "StreamChooser", "Timing"]
