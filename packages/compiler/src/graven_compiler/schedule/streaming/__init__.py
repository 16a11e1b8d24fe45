"""Streams: a run of layers advances a few rows at a time, and the tensors between them hold only those."""

from graven_compiler.schedule.streaming.choice import Stage, StreamChooser
from graven_compiler.schedule.streaming.timing import Beat, Timing

__all__ = ["Beat", "Stage", "StreamChooser", "Timing"]
