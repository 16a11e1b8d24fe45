"""The integer forms of the steps that have no weights."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

import graven_ir as ir
import graven_node
from graven_graph import ops, quantized
from graven_graph.canonical import canonical, present_number_of
from graven_graph.primitives import Map, Reduce, Window
from graven_graph.quantization import Rounding, centered, rescale, saturate
from graven_graph.quantized import Quantized, collapsed, compact
from graven_graph.quantizer.steps import Step
from graven_graph.updatability import is_updatable
from graven_graph.value import Array, Value

WIDEST_TERMS = 2**12
"""The ratio of two scales up to which a sum keeps all of the finer term."""
_LARGEST_OFFSET = 2**29
"""In steps. Beside a sum of up to 2**30, it fits int32."""
_LEAST_GAIN = 2.0**-16
"""Of a step's gain. A dead channel's factor is raised to this, as no scale can be 0."""
_RATIOS = 2.0**-31, 2.0**17
"""Of two scales. Below the first any int32 rounds to 0, and above the second one step saturates 16 bits."""
_LIFT = 9
"""A requantisation takes ratios of so many bits."""
_WIDENED_BITS, _EXACT_BITS = 20, 29
"""Of wide integers that stand for reals: the fewest and the most bits that their peak takes in an int32."""


def rebuilt(step: Step, operands: Mapping[Value, Value], last: int = -1) -> Value:
    """One of the step's parts, computed from other operands. Floats take the type of the new ones."""
    done = dict(operands)
    for part in step.parts[: len(step.parts) + last + 1]:
        new = graven_node.map_children(part, lambda child: done.get(child, child))
        types = [done[each].dtype for each in part.operands if each.dtype == part.dtype and each in done]
        if part.declares_result and types and part.dtype == ir.FLOAT32:
            new = graven_node.replace(new, result=types[0])
        done[part] = canonical(new)
    return done[step.parts[last]]


def affine(x: Quantized, step: Step, gain: float) -> Quantized | None:
    """It costs nothing until the result is requantised. None if `x` must be requantised first.

    `gain` is the largest result over the largest operand. The largest factor may be far greater: batch
    normalisation has a huge one for a channel that is always 0.
    """
    root = step.root
    assert isinstance(root, Map)
    if root.op == "neg":
        return _times(x, np.array(-1.0))
    constant = next(arg for arg in root.args if arg.is_constant)
    numbers = ops.constant_value(constant).astype(np.float64)
    numbers = collapsed(numbers) if root.op in ("min", "max") else compact(numbers)
    match root.op:
        case "max":
            return quantized.clip(x, low=float(numbers))
        case "min":
            return quantized.clip(x, high=float(numbers))
        case "mul" | "div":
            return _times(x, numbers if root.op == "mul" else 1 / numbers, gain)
        case "sub" if constant is root.args[0]:
            negated = _times(x, np.array(-1.0))
            return negated and _plus(negated, numbers)
    return _plus(x, numbers if root.op == "add" else -numbers)


def offsets_may_overflow(x: Quantized, step: Step) -> bool:
    """Whether it takes the numbers to tell if an affine step's offsets fit into this tensor's zero point."""
    is_offset = isinstance(step.root, Map) and step.root.op in ("add", "sub")
    return is_offset and (x.stored.dtype.bits > 16 or (x.stored.dtype.bits > 8 and x.scale.ndim > 0))


def least_scale(step: Step) -> float:
    """Of an affine step's tensor, for its offsets to fit into the zero point. 0 if that would lose one."""
    if not (isinstance(step.root, Map) and step.root.op in ("add", "sub")):
        return 0
    (sizes,) = (np.abs(ops.constant_value(arg)) for arg in step.root.args if arg.is_constant)
    scale = math.ldexp(2, math.frexp(sizes.max())[1]) / _LARGEST_OFFSET
    return scale if scale * 2**16 <= sizes.min() else 0


def within_reach_of(x: Quantized, scale: float) -> Quantized:
    """Integers that a requantisation to that scale takes, however far off theirs is, with the same result.

    A dead layer's scale is tiny, and that of a mask times -1e9 is huge.
    """
    ratio, whole = x.scale.astype(np.float64) / scale, np.rint(x.zero_point)
    of = ir.INT64 if x.stored.dtype == ir.INT64 else ir.INT32
    steps = ops.cast(x.stored, of) - whole.astype(np.int64)
    if of == ir.INT64:
        down = np.where(ratio < _RATIOS[0], 16, 0)
        steps, ratio = steps >> down, ratio * 2**down
    up = np.where(ratio >= 2**_LIFT, _LIFT, 0)
    limit = np.where(up, 2 ** (30 - _LIFT), ir.type_limits(of)[1])
    return replace(
        x,
        stored=ops.clip(steps, -limit, limit) << up,
        scale=np.asarray(np.clip(ratio, *_RATIOS) * scale / 2**up, np.float32),
        zero_point=collapsed(np.asarray(np.rint((x.zero_point - whole) * 2**up))),
    )


def _times(x: Quantized, factors: Array, gain: float = math.inf) -> Quantized | None:
    if x.is_clipped:
        return None
    if (factors < 0).any() or (is_updatable() and factors.size > 1):
        # The complement is -1 - x, which unlike -x cannot overflow.
        flipped = x.stored ^ ops.learned(compact(np.where(factors < 0, -1, 0)), x.stored.dtype)
        x = replace(
            x, stored=flipped, zero_point=compact(np.where(factors < 0, -1 - x.zero_point, x.zero_point))
        )
    sizes = np.maximum(np.abs(factors), min(np.abs(factors).max(), gain) * _LEAST_GAIN)
    return replace(x, scale=compact(np.asarray(x.scale * sizes, np.float32))).if_in_range()


def _plus(x: Quantized, amounts: Array) -> Quantized | None:
    zero_point = np.asarray(x.zero_point - amounts / x.scale)
    if x.is_clipped or np.abs(zero_point).max() > _LARGEST_OFFSET:
        return None
    # Half a step matters only among bytes.
    if x.stored.dtype.bits <= 8:
        return replace(x, zero_point=compact(zero_point))
    # With the tensor's rank, an offset that rounds to 0 until the next update does not pass for none.
    whole = np.array(np.rint(zero_point), ndmin=x.stored.rank)
    return replace(x, zero_point=whole if is_updatable() else collapsed(whole))


def sum_of_products(a: Quantized, b: Quantized) -> Quantized | None:
    """As a recurrent cell is updated. Neither product is rounded first, since those errors would pile up."""
    if not all(
        x.stored.dtype == ir.INT32 and x.is_uniform and not x.zero_point and not x.is_clipped for x in (a, b)
    ):
        return None
    unit = 2 * max(a.scale, b.scale, key=float)

    def term(x: Quantized) -> Value:
        fraction, exponent = math.frexp(x.scale / unit)
        return (
            x.stored >> min(1 - exponent, 31)
            if fraction == 0.5 and not is_updatable()
            else rescale(x.stored, x.scale / unit, Rounding.ONCE, shrinks=True)
        )

    return Quantized(term(a) + term(b), np.asarray(unit), np.zeros(()), a.dtype).if_in_range()


def total(x: Quantized, root: Value) -> Quantized | None:
    """The sums of a window, or along some axes."""
    if isinstance(root, Window):
        return quantized.average_pool(x, (root.rows, root.columns), np.ones((1,) * root.rank))
    assert isinstance(root, Reduce)
    terms = x.stored.size // root.size
    if mean := quantized.mean(x, root.axes):
        return quantized.scaled(mean, terms)
    sums = ops.reduce("add", ops.cast(x.stored, ir.INT64), root.axes)
    return replace(x, stored=sums, zero_point=np.asarray(x.zero_point * terms))


def matmul(a: Quantized, b: Quantized) -> Quantized | None:
    if a.is_narrow and b.is_narrow:
        return quantized.matmul(a, b)
    left, right = (
        ops.cast(each.stored, ir.INT16) - ops.learned(int(each.zero_point), ir.INT16) for each in (a, b)
    )
    product = ops.matmul(left, right, result=ir.INT64)
    return Quantized(product, np.asarray(a.scale * b.scale), np.zeros(()), a.dtype).if_in_range()


def below_largest(x: Quantized, step: Step) -> Quantized:
    """It keeps the scale, so nothing is rounded. Bytes hold every difference if the largest is 127."""
    own, largest = (
        rebuilt(step, {step.operands[0]: x.stored}, step.parts.index(arg) - len(step.parts))
        if arg in step.parts
        else x.stored
        for arg in step.root.operands
    )
    zero_point = 127 if x.is_narrow else 0
    difference = saturate(centered(own, largest) + zero_point, x.stored.dtype)
    return replace(x, stored=difference, zero_point=np.asarray(float(zero_point)))


def compared(x: Quantized, comparison: Map) -> Value:
    if comparison.op == "isnan":
        return ops.broadcast_to(ops.constant(np.zeros((1,) * comparison.rank, bool)), comparison.shape)
    number = present_number_of(comparison.args[1])
    assert number is not None
    threshold = np.clip(number / float(x.scale) + float(x.zero_point), -(2**20), 2**20)
    whole = math.floor(threshold) if comparison.op in ("gt", "le") else math.ceil(threshold)
    return ops.apply(comparison.op, ops.cast(x.stored, ir.INT32), ops.learned(whole, ir.INT32))


def widened(integers: Value, peak: float) -> Quantized:
    """`peak` is the largest magnitude that was seen.

    Small numbers of a wide type move up, so that a constant which is added to them keeps its fraction.
    """
    of, bits = integers.dtype, math.frexp(peak)[1]
    if of.bits <= 8 or (of.bits == 16 and bits > 8):
        return quantized.dequantize(ops.cast(integers, ir.INT8) if of == ir.BOOL else integers, 1, 0)
    down, up = max(bits + 1 - _EXACT_BITS, 0), max(_WIDENED_BITS - bits, 0)
    (low, high), limit = ir.type_limits(of), 2 ** (_EXACT_BITS - up)
    bounds = (ops.learned(bound, of) for bound in (max(low, -limit), min(high, limit)))
    steps = ops.cast(ops.clip(integers >> ops.learned(down, of), *bounds), ir.INT32)
    return quantized.dequantize(steps << ops.learned(up, ir.INT32), 2.0 ** (down - up), 0)
