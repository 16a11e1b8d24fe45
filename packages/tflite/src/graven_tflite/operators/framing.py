"""The operators of TFLM's signal library that cut a signal into frames, and join them again.

Most keep samples from run to run. A frame that is not yet valid, which TFLM leaves unwritten, is zero.
"""

from __future__ import annotations

import graven_ir as ir
from graven_graph import Value, ops, require
from graven_tflite.registry import operator
from graven_tflite.tensors import Tensor
from graven_tflite.translation import Call

_SAMPLES = ("int16",)


@operator("SignalWindow", types=_SAMPLES)
def window(_: Call, x: Tensor, weights: Tensor, *, shift: int) -> Value:
    fits = weights.dtype == ir.INT16 and weights.rank == 1 and x.shape[-1:] == weights.shape
    require(fits and 0 <= shift < 32, "it needs an int16 weight for each sample, and a shift below 32")
    return _saturated(ops.cast(x.value, ir.INT32) * ops.cast(weights.value, ir.INT32) >> shift)


def _saturated(x: Value) -> Value:
    return ops.cast(ops.clip(x, *ir.type_limits(ir.INT16)), ir.INT16)


def _after_history(call: Call, x: Value, length: int) -> Value:
    """The last axis, after so many of its samples from earlier runs."""
    if not length:
        return x
    signal = ops.concat([call.read_state("history", ops.full((*x.shape[:-1], length), 0, x.dtype)), x], -1)
    call.write_state("history", signal[..., -length:])
    return signal


@operator("SignalDelay", types=_SAMPLES)
def delay(call: Call, x: Tensor, *, delay_length: int) -> Value:
    require(x.rank and delay_length >= 0, "it takes an axis of samples, and a delay that is not negative")
    return _after_history(call, x.value, delay_length)[..., : x.shape[-1]]


@operator("SignalFramer", types=_SAMPLES)
def framer(call: Call, x: Tensor, *, frame_size: int, frame_step: int, prefill: bool) -> list[Value]:
    """Each step of samples gives one frame. Without `prefill`, the first starts with the first sample."""
    are_whole_steps = x.rank and 0 < frame_step <= x.shape[-1] and x.shape[-1] % frame_step == 0
    require(are_whole_steps, f"{x.value.type} is no whole number of steps of {frame_step}")
    require(frame_size >= (frame_step if prefill else 1), f"frames of {frame_size} are too short")
    early_steps = 0 if prefill else (frame_size - 1) // frame_step
    history = frame_size - frame_step if prefill else early_steps * frame_step
    frames = ops.frames(_after_history(call, x.value, history), frame_size, frame_step)
    if not early_steps:
        return [frames, ops.constant(True)]
    missing, count = call.read_state("missing", ops.constant(early_steps, ir.INT32)), frames.shape[-2]
    call.write_state("missing", ops.maximum(missing - count, 0))
    return [ops.where(ops.arange(count)[:, None] >= missing, frames, 0), missing.eq(0)]


@operator("SignalStacker", types=_SAMPLES)
def stacker(
    call: Call,
    x: Tensor,
    *,
    num_channels: int,
    stacker_left_context: int,
    stacker_right_context: int,
    stacker_step: int,
) -> list[Value]:
    """Gives the latest frames in every `stacker_step`th run. The first frame stands for those before it."""
    earlier = stacker_left_context + stacker_right_context
    require(x.shape == (num_channels,), f"{x.value.type} is no frame of {num_channels} channels")
    are_valid = min(stacker_left_context, stacker_right_context) >= 0 and 0 < stacker_step <= earlier + 1
    require(are_valid, "its contexts cannot be negative, and its step must be from 1 to the frames it stacks")
    if not earlier:
        return [x.value, ops.constant(True)]
    history = call.read_state("history", ops.full((earlier, num_channels), 0, x.dtype))
    stack = ops.concat(
        [ops.where(call.read_state("started", ops.constant(False)), history, x.value), x.value[None]], 0
    )
    missing = call.read_state("missing", ops.constant(stacker_right_context, ir.INT32))
    is_valid = missing.eq(0)
    call.write_state("history", stack[1:])
    call.write_state("started", ops.constant(True))
    call.write_state("missing", ops.where(is_valid, stacker_step, missing) - 1)
    return [ops.reshape(ops.where(is_valid, stack, 0), (-1,)), is_valid]


@operator("SignalOverlapAdd", types=("float32", "int16"))
def overlap_add(call: Call, x: Tensor, *, frame_step: int) -> Value:
    """Adds each frame to what the earlier ones left, and gives its first `frame_step` samples."""
    require(
        x.rank >= 2 and 0 < frame_step <= x.shape[-1],
        f"{x.value.type} has no frames with steps of {frame_step}",
    )
    *outer, count, size = x.shape
    if size == frame_step:
        return ops.reshape(x.value, (*outer, count * size))

    def add(number: Value, tail: Value) -> list[Value]:
        frame = ops.take(x.value, number, -2, checked=False)
        head = frame[..., : size - frame_step]
        total = head + tail if x.is_float else _saturated(ops.cast(head, ir.INT32) + ops.cast(tail, ir.INT32))
        whole = ops.concat([total, frame[..., size - frame_step :]], -1)
        return [whole[..., frame_step:], whole[..., :frame_step]]

    tail = call.read_state("tail", ops.full((*outer, size - frame_step), 0, x.dtype))
    if count == 1:
        tail, steps = add(ops.constant(0, ir.INT32), tail)
    else:
        tail, steps = ops.loop(lambda *args: [ops.constant(True), *add(*args)], [tail], count)
        steps = ops.move_axis(steps, 0, -2)
    call.write_state("tail", tail)
    return ops.reshape(steps, (*outer, count * frame_step))
