"""The inner function of a convolution: one tile's windows times the filters of many channels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import graven_ir as ir
from graven_compiler.kernels.instructions.words import pin
from graven_compiler.kernels.problem.contraction import Contraction
from graven_compiler.kernels.scalar_tile.finishing import Finish
from graven_compiler.kernels.scalar_tile.im2col import FILLER, Im2col
from graven_compiler.kernels.scalar_tile.operands import filters_and_offsets, may_gain_offsets
from graven_compiler.kernels.scalar_tile.records import Reader, Records
from graven_compiler.kernels.scalar_tile.scaled_products import ScaledProducts, scales_in_order
from graven_compiler.kernels.scalar_tile.tile_sums import LongTileSums, TileSums
from graven_compiler.kernels.scalar_tile.tiles import ScalarTile, StepOperands
from graven_graph import Array


@dataclass(frozen=True)
class TileFunction:
    """It takes `(inputs, output, record, *finish.arguments)`, and computes one block of channels at a time.

    Each block has a record, which holds all that it reads from flash, in the order of reading:

        | biases | weight offsets, if any | weights of step 0 | of step 1 | ... | multipliers | shifts |

    The scales of groups of weights, if there are any, follow the weights.
    Weights that other layers share have records of their own, whose address follows `record`.
    """

    contraction: Contraction
    tile: ScalarTile
    im2col: Im2col
    finish: Finish
    channels: Array
    """The channels that this function computes, by group, by block and by place in the block."""

    @cached_property
    def record_runs(self) -> list[Records]:
        """The run that holds the weights is the last."""
        fields, of = self._fields(), self.contraction.weights.dtype
        if self.contraction.lead is None:
            return [Records(fields, of)]
        shared: dict[str, Array] = {
            name: fields.pop(name) for name in ("weights", "scales") if name in fields
        }
        return [Records(fields), Records(shared, of)]

    def _fields(self) -> dict[str, Array]:
        (filters, offsets), order = filters_and_offsets(self.contraction), self.im2col.order
        blocks = self.channels.reshape(-1, self.channels.shape[2])
        in_order = filters[blocks][..., order] * (order != FILLER)
        by_step = in_order.reshape(*blocks.shape, -1, self.tile.depth).swapaxes(1, 2)
        fields = {"bias": self.finish.bias[blocks]}
        if self._has_offsets:
            fields["offset"] = offsets[blocks]
        fields["weights"] = self.tile.pack(by_step)
        if scales := self.contraction.group_scales:
            fields["scales"] = scales_in_order(scales, blocks, order)
        return fields | self.finish.fields(blocks)

    @property
    def _has_offsets(self) -> bool:
        offsets = filters_and_offsets(self.contraction)[1][self.channels]
        return bool(offsets.any()) or may_gain_offsets(self.contraction)

    @property
    def _steps(self) -> int:
        return len(self.im2col.order) // self.tile.depth

    def for_pixels(self, pixels: int) -> ir.Function:
        _, blocks, width = self.channels.shape
        terms = len(self.im2col.order)
        comment = f"{pixels} pixel(s) by {blocks} x {width} channels, each a sum of {terms} products"
        builder = ir.Builder(f"tile_{pixels}x{width}", linkage=ir.Linkage.PRIVATE, comment=comment)
        self._write(builder, pixels)
        return builder.finish()

    def _write(self, builder: ir.Builder, pixels: int) -> None:
        (_, blocks, width), pitch = self.channels.shape, self.contraction.conv.shape[3]
        inputs = builder.buffer("windows", self.im2col.element, const=True)
        output = builder.buffer("output", self.finish.value.dtype)
        reader = Reader(builder, *self.record_runs)
        finish_channel = self.finish.declare(builder, reader)
        correction = self.tile.correction(builder, inputs, len(self.im2col.order))
        input_sums = self._input_sums(builder, inputs, pixels) if self._has_offsets else None
        with builder.loop(blocks, "block"):
            starts = self._initial_sums(reader, pixels, correction, input_sums)
            sums = (LongTileSums if self.tile.has_long_sums else TileSums)(
                builder, starts, self.contraction.addends
            )
            add = self._add_scaled_products if self.contraction.group_scales else self._add_products
            add(builder, sums, builder.pointer("inputs", inputs), reader)
            results = [self.tile.decoded(totals) for totals in sums.finish()]
            for channel in range(width):
                finished = finish_channel(channel)
                for pixel in range(pixels):
                    total = results[pixel][channel].cast(self.contraction.sum_type)
                    builder.store(output, pixel * pitch + channel, finished(total))
            reader.next_record()
            builder.advance(output, width)
            pin(builder, *reader.pointers, output)

    def _initial_sums(
        self,
        reader: Reader,
        pixels: int,
        correction: ir.Expr | None,
        input_sums: ir.Buffer | None,
    ) -> list[Sequence[ir.Expr]]:
        """The biases, and what makes up for storing other weights than the layer's own."""
        channels = range(self.channels.shape[2])
        of = ir.INT64 if self.tile.has_long_sums else self.contraction.sum_type
        biases = [reader.read("bias", channel).cast(of) for channel in channels]
        if correction is not None:
            biases = [bias + correction.cast(of) for bias in biases]
        starts = self.tile.encoded(biases)
        if input_sums is None:
            return [starts] * pixels
        offsets = self.tile.encoded([reader.read("offset", channel).cast(of) for channel in channels])
        return [
            [starts[each] + offsets[each] * input_sums[pixel].cast(of) for each in channels]
            for pixel in range(pixels)
        ]

    def _input_sums(self, builder: ir.Builder, inputs: ir.Buffer, pixels: int) -> ir.Buffer:
        """The sum of each pixel's window, for the weights' offsets. A tile leaves them no registers."""
        tile, im2col = self.tile, self.im2col
        real_inputs = (im2col.order != FILLER).reshape(-1, tile.depth).sum(axis=1).tolist()
        full_steps = next((step for step, count in enumerate(real_inputs) if count < tile.depth), self._steps)
        periods = full_steps // im2col.period
        totals = [builder.variable("input_sum", ir.as_index(0)) for _ in range(pixels)]

        def add(pointer: ir.Buffer, steps: range) -> None:
            for step in steps:
                for pixel, total in enumerate(totals):
                    position = im2col.position(step) + pixel * im2col.spacing
                    builder.assign(total, tile.plus_inputs(total, pointer, position, real_inputs[step]))

        if periods:
            with builder.loop(periods, "k") as k:
                add(
                    builder.pointer("inputs", inputs, k * im2col.position(im2col.period)),
                    range(im2col.period),
                )
        add(inputs, range(periods * im2col.period, self._steps))
        sums = builder.array("input_sums", ir.INT32, pixels)
        for pixel, total in enumerate(totals):
            builder.store(sums, pixel, total)
        return sums

    def _straight_and_unrolled_steps(self) -> tuple[int, int]:
        """How many steps come before the loop, and how many each of its passes takes.

        Both are whole periods of the im2col buffer. If the first is all the steps, there is no loop.
        """
        tile, period = self.tile, self.im2col.period
        unrolled = period * max(round(tile.unroll / period), 1)
        if not tile.peels_first_step:
            return self._steps % unrolled, unrolled
        passes = (self._steps - 1) // unrolled
        return self._steps - passes * unrolled if passes > 1 else self._steps, unrolled

    def _add_scaled_products(
        self, builder: ir.Builder, sums: TileSums, inputs: ir.Buffer, reader: Reader
    ) -> None:
        weights_per_step = self.record_runs[-1].fields["weights"].shape[1] // self._steps
        products = ScaledProducts(builder, self.contraction, self.tile, self.im2col.spacing, weights_per_step)
        products.add(sums, inputs, reader)

    def _add_products(self, builder: ir.Builder, sums: TileSums, inputs: ir.Buffer, reader: Reader) -> None:
        """The loop moves both pointers and has no counter, for which there is no register."""
        im2col, steps = self.im2col, self._steps
        straight, unrolled = self._straight_and_unrolled_steps()
        weights_per_step = self.record_runs[-1].fields["weights"].shape[1] // steps

        def take_steps(first: int, count: int) -> None:
            for step in range(count):
                weight = partial(_weight, reader, (first + step) * weights_per_step)
                self.tile.accumulate(
                    sums.registers,
                    StepOperands(builder, inputs, im2col.position(step), im2col.spacing, weight),
                )
                if im2col.period > 1:
                    # Neighbouring steps read the same inputs, but there are no registers to keep them in.
                    pin(builder, inputs)

        def move_past(first: int, count: int) -> None:
            builder.advance(inputs, im2col.position(count))
            reader.move_to("weights", (first + count) * weights_per_step)
            pin(builder, inputs, reader.pointers[-1])

        take_steps(0, straight)
        if straight < steps:
            move_past(0, straight)
            end = builder.let("end", inputs.address(im2col.position(steps - straight)).cast(ir.UINT32))
            with builder.repeat_while(inputs.address().cast(ir.UINT32).ne(end), test_last=True):
                take_steps(straight, unrolled)
                move_past(straight, unrolled)
                sums.blocks.count(unrolled * self.tile.depth)
            reader.assume_at("weights", steps * weights_per_step)


def _weight(reader: Reader, first: int, index: int) -> ir.Expr:
    return reader.read("weights", first + index)
