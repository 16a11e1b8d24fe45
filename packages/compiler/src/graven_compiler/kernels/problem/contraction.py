"""What a convolution sums: its kind, its weights as they are stored, and how large its sums can get."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

import graven_ir as ir
from graven_compiler.kernels.plan import Declined, decline_unless
from graven_compiler.kernels.problem.group_scales import GroupScales
from graven_datatype import find_format, storage_type
from graven_graph import Array, Constant, Conv, Layer, Map, as_learned, is_updatable, ops, topological_order
from graven_node import post_order
from graven_runtime import DataType, dtype

INT4, _INT2, FLOAT4 = dtype("int4"), dtype("int2"), dtype("float4_e2m1fn")
_SCALE_TYPES = ir.FLOAT32, ir.FLOAT16, dtype("bfloat16")
_CHEAP_DECODING_STEPS = 4


@dataclass(frozen=True)
class StoredWeights:
    """Words that one cast turns into the numbers to multiply, by output, row, column and input."""

    words: Array
    dtype: DataType
    name: str
    model_bits: int
    """What each takes in the model's file. Taking a zero point off them may have widened them since."""

    def packed(self, words: Array) -> Constant:
        """The words in another order, under the name and in the type of the original."""
        return as_learned(Constant(words, self.dtype, name=self.name))


class Contraction:
    def __init__(self, layer: Layer, peers: Sequence[Conv] = (), *, leaves_scales: bool = False) -> None:
        self._layer, self._leaves_scales = layer, leaves_scales
        self.peers = peers
        """If other layers have the same weights, all of them."""
        self.lead = max(peers, key=lambda conv: conv.macs, default=None)
        """The one of those that has the most work.

        A kernel then packs the weights apart from all else, and in an order that suits the lead, so that the
        linker finds equal arrays and stores one.
        """
        self.conv = conv = layer.anchor_as(Conv)
        self.inputs = conv.weights.shape[3]
        """The input channels of one group."""
        self.outputs = conv.shape[3] // conv.groups
        """The output channels of one group."""
        self.terms = math.prod(conv.weights.shape[1:])
        """The products in each sum."""

    @property
    def kind(self) -> Literal["dense", "grouped", "depthwise"]:
        """In a depthwise one, each group has one input channel, and may have several outputs."""
        if self.conv.groups == 1:
            return "dense"
        return "depthwise" if self.inputs == 1 else "grouped"

    @property
    def pixels(self) -> int:
        """How often a run uses each weight: in this layer or, if there is one, in the lead."""
        return math.prod((self.conv if self.lead is None else self.lead).shape[:3])

    @property
    def has_known_weights(self) -> bool:
        return self._layer.is_known(self.conv.weights)

    @cached_property
    def group_scales(self) -> GroupScales | None:
        return GroupScales.of(self.conv) if self.has_known_weights else None

    @property
    def addends(self) -> int:
        """What each total adds up: products or, if there are `group_scales`, the sums of groups."""
        return self.terms if self.group_scales is None else self.group_scales.count

    @cached_property
    def unscaled(self) -> Contraction:
        """For a kernel that applies any `group_scales` itself: the same, with their `steps` as `weights`."""
        return Contraction(self._layer, self.peers, leaves_scales=True) if self.group_scales else self

    @cached_property
    def weights(self) -> StoredWeights:
        """Raises `Declined` if a kernel could not simply rearrange them."""
        weights = self.conv.weights
        if self.group_scales:
            decline_unless(self._leaves_scales, "it has no form for weights with a scale for each group")
            weights = self.group_scales.steps
        decline_unless(self.has_known_weights, "its weights are computed at run time")
        match weights:
            case Constant() if weights.dtype.bits >= 8 or not weights.dtype.is_integer:
                return StoredWeights(weights.data, weights.dtype, weights.name, weights.dtype.bits)
            case Map(op="cast", args=(Constant() as narrow,)) if not weights.dtype.is_integer:
                of = INT4 if narrow.dtype == _INT2 else narrow.dtype
                return StoredWeights(narrow.data, of, narrow.name, narrow.dtype.bits)
        if not weights.dtype.is_integer:
            raise Declined("its weights take more than a cast to decode")
        numbers = ops.constant_value(weights)
        leaves = (part for part in topological_order([weights]) if isinstance(part, Constant))
        stored = max(leaves, key=lambda leaf: leaf.size)
        limits = int(numbers.min()), int(numbers.max())
        if is_updatable() and stored.dtype.bits >= 8:
            limits = ir.type_limits(weights.dtype)
        of = next((of for of in (ir.INT8, ir.INT16) if ir.fits(limits, of)), weights.dtype)
        return StoredWeights(numbers.astype(of.numpy), of, stored.name, stored.dtype.bits)

    @cached_property
    def weights_and_offsets(self) -> tuple[Array, Array]:
        """The weights with a row for each channel, and for each channel a number to add to all of them.

        Bytes that had a zero point taken off have nine bits. With the offsets, they are bytes again.
        """
        channels = self.conv.shape[3]
        weights, offsets = self.weights.words.reshape(channels, -1), np.zeros(channels, np.int16)
        if self.weights.dtype != ir.INT16 or self.sum_type != ir.INT32:
            return weights, offsets
        return _centered_in(8, weights) or (weights, offsets)

    @cached_property
    def nibbles_and_offsets(self) -> tuple[Array, Array] | None:
        """The same with weights from -8 to 7, if the model has integers of four bits or fewer."""
        if self.weights.model_bits > 4 or not self.weights.dtype.is_int:
            return None
        return _centered_in(4, self.weights.words.reshape(self.conv.shape[3], -1))

    @cached_property
    def largest_sums(self) -> Array:
        """For each channel of an integer convolution, a bound on its sum and on any part of it."""
        largest_input = max(*map(abs, ir.type_limits(self.conv.source.dtype)), abs(self.conv.fill))
        return np.asarray(self.magnitudes.sum(axis=(1, 2, 3)) * largest_input)

    @property
    def magnitudes(self) -> Array:
        """Of the integer weights. In updatable code, at least the largest that their width allows."""
        stored = self.weights
        magnitudes = np.abs(stored.words, dtype=np.float64)
        has_zero_point = stored.dtype.bits > stored.model_bits
        return (
            np.maximum(magnitudes, 2.0 ** (stored.model_bits - 1 + has_zero_point))
            if is_updatable()
            else magnitudes
        )

    @cached_property
    def sum_type(self) -> DataType:
        """The convolution's own type, unless that is int64 and the weights keep every sum within int32."""
        fits_words = self.conv.dtype == ir.INT64 and self.largest_sums.max() < 2**31
        return ir.INT32 if fits_words else self.conv.dtype

    @cached_property
    def has_finite_weights(self) -> bool:
        return bool(np.isfinite(ops.constant_value(self.conv.weights)).all())

    def decline_unless_scales_are_plain(
        self, *other_weights: DataType, has_zero_points: bool = False
    ) -> None:
        """Any `group_scales` must be floats of 16 or 32 bits, for int4, int8 or those other weights."""
        if self.group_scales:
            takes_them = has_zero_points or self.group_scales.zero_points is None
            decline_unless(takes_them, "it has no form for weights with a zero point for each group")
            scales, weights = self.group_scales.stored.dtype, self.weights.dtype
            is_plain = scales in _SCALE_TYPES and weights in (INT4, ir.INT8, *other_weights)
            decline_unless(is_plain, f"it has no form for weights of {weights} with scales of {scales}")

    def decline_unless_words_hold_sums(self) -> None:
        decline_unless(self.sum_type != ir.INT64, "its sums may not fit 32 bits")

    def decline_unless_padding_can_be_multiplied(self, is_padded: bool) -> None:
        """For the kernels that copy padding beside the inputs. Float padding must take no part in a sum."""
        conv = self.conv
        if is_padded and conv.dtype.is_float:
            decline_unless(self.has_finite_weights, "padding would turn an infinite weight into NaN")
        if is_padded and conv.source.dtype.is_integer:
            fits = ir.fits((conv.fill, conv.fill), conv.source.dtype)
            decline_unless(fits, f"its padding, {conv.fill}, is no {conv.source.dtype}")

    def decline_unless_types(
        self, inputs: tuple[DataType, ...], weights: tuple[DataType, ...], *, has_nibbles: bool = False
    ) -> None:
        """Unless the kernel has a form for them, it also declines weights of under a byte."""
        source, stored = self.conv.source.dtype, self.weights
        decline_unless(
            stored.model_bits >= 8 or has_nibbles, f"it has no form for weights of {stored.model_bits} bits"
        )
        is_known = source in inputs and stored.dtype in weights
        decline_unless(is_known, f"it has no form for {source} by {stored.dtype}")


def is_costly_to_decode(of: DataType) -> bool:
    """Whether a weight of this type takes more than a few operations to become a float32."""
    format = find_format(of)
    if format is None or format.decode_inline is None:
        return of.is_custom
    steps = post_order([format.decode_inline(ir.Var(storage_type(of), "word"))], ir.operands)
    return sum(isinstance(step, ir.Call) for step in steps) > _CHEAP_DECODING_STEPS


def _centered_in(bits: int, filters: Array) -> tuple[Array, Array] | None:
    """Each row less the smallest offset with which it fits so many signed bits, and those offsets."""
    least, most = filters.min(axis=1).astype(np.int32), filters.max(axis=1).astype(np.int32)
    if np.any(most - least >= 1 << bits):
        return None
    reach = 1 << (bits - 1)
    offsets = np.clip(0, most - (reach - 1), least + reach).astype(np.int16)
    return (filters - offsets[:, None]).astype(np.int8), offsets
