"""A machine: all that kernels and the schedule know of an instruction set.

Machines are prioritised attributes of a target kind. Graven's own are in `graven_compiler.machines`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, TypeAlias

import graven_ir as ir
from graven_codegen import ANY_OPERATION, TUNED_LEVEL, Definition, Form, OpaqueVectors, spelling
from graven_compiler.kernels.instructions.words import add_high_product
from graven_compiler.options import Optimize
from graven_runtime import DataType
from graven_target import Features, Target, get_kind

if TYPE_CHECKING:
    from graven_compiler.kernels.lanes import Lanes
    from graven_compiler.kernels.plan import Kernel
    from graven_compiler.kernels.scalar_tile.tiles import ScalarTile

LimitsOf: TypeAlias = Callable[[ir.Expr], ir.Limits]
"""Gives bounds on an integer, which for an element of a constant are narrower than its own."""
Speller: TypeAlias = Callable[[ir.Call], Form | Definition | None]


@dataclass(frozen=True, kw_only=True)
class ScalarUnit:
    """The general registers of a machine whose scalar code Graven tunes itself."""

    registers: int
    has_floats: bool = False
    has_unaligned_words: bool = False
    has_dual_multiply: bool = False
    """Whether one instruction adds two products of int16."""
    is_plain_c: bool = False
    """Whether the registers are unknown, so that code is ISO C for either byte order, and loops stay whole
    for the compiler to vectorise."""
    tiles_by_sum: Mapping[DataType, tuple[ScalarTile, ...]] = field(default_factory=dict)
    """By the type of their sums, tiles that replace the usual ones of one product at a time."""
    byte_tiles: tuple[ScalarTile, ...] = ()
    """For int8 by int8, where they beat one product at a time. The fastest first; the last has one pixel."""
    halfword_tiles: tuple[ScalarTile, ...] = ()
    """The same for int16 by int8."""
    add_high_product: Callable[[ir.Expr, ir.Expr, ir.Expr, bool], ir.Expr] = add_high_product
    """Adds the high word of a product to a total, rounded if asked."""
    clamp_to_byte: Callable[[ir.Expr, int, int], ir.Expr] = ir.clamp
    """Clamps a number below 2**30 to bounds that are at most 255 apart."""
    clamp_to_halfword: Callable[[ir.Expr, int, int], ir.Expr] = ir.clamp
    """The same for bounds that are at most 65,535 apart."""
    round_to_halfword: Callable[[ir.Expr, str, int], ir.Expr] | None = None
    """The int16 of a float32 by `rint` or `round`, plus a zero point, where that beats the C library."""


@dataclass(frozen=True)
class DotProduct:
    """An instruction that adds to each 32-bit lane the products of the inputs and weights in that lane."""

    add: Callable[[ir.Expr, ir.Expr, ir.Expr], ir.Expr]
    """Takes the inputs, the weights and the totals."""
    inputs: DataType
    weights: DataType
    input_offset: int = 0
    """What must be added to each input to fit its type: 128, if int8 is to be read as uint8."""
    temporaries: int = 0
    """The registers that it needs beside its operands."""
    operand: DataType = ir.INT32
    """Holds one lane's inputs, or its weights. It is narrower than the total if the instruction widens."""

    @property
    def depth(self) -> int:
        """The products in each lane."""
        return self.operand.bytes // self.inputs.bytes

    @property
    def total(self) -> DataType:
        return ir.FLOAT32 if self.inputs.is_float else ir.INT32


@dataclass(frozen=True, kw_only=True)
class VectorUnit:
    bytes: int
    registers: int
    """Of vectors, however many of the machine's own each takes."""
    group: int = 1
    """The machine's registers in one vector, which is also how much longer an instruction takes."""
    lanes: type[Lanes]
    """How elementwise expressions are computed in its vectors."""
    rescale: Callable[[ir.Expr, LimitsOf], ir.Expr] = lambda element, _: element
    """Rewrites the rescalings and clamps of one element in the unit's own instructions."""
    has_floats: bool = True
    fuses_floats: bool = True
    """Whether one instruction multiplies and adds floats, so that the product needs no register."""
    dot_products: tuple[DotProduct, ...] = ()
    """The best first."""
    takes_scalars: bool = False
    """Whether a product takes one factor from a scalar register, so that it needs no vector and no band."""
    is_in_order: bool = False
    """Whether the time of a loop is the sum of its instructions, and not that of its longest chain."""
    loads_first: bool = False
    """Whether a step's loads all come before its products, so that each pixel's input needs a register."""
    has_interleaves: bool = False
    """Whether one instruction takes the lanes of two vectors in turns."""
    table_widths: tuple[int, ...] = ()
    """The numbers of lanes in which it spells `look_up_bytes`."""
    table_pairs: int = 0
    """The most pairs of vectors from which `look_up_words` picks faster than a load for each lane."""
    totals: int = 4
    """How many vectors a reduction sums side by side, to hide the latency of one."""
    caches: tuple[int, int] = (16 << 10, 384 << 10)
    """The bytes that a kernel may expect to stay in the first and the second level."""

    @property
    def words(self) -> int:
        """The lanes of 32 bits in a vector."""
        return self.bytes // 4

    @property
    def alignment(self) -> int:
        return self.bytes // self.group


@dataclass(frozen=True, kw_only=True, eq=False)
class Machine:
    kernels: tuple[Kernel, ...] = ()
    """In order of preference. The generic kernels follow them."""
    scalars: ScalarUnit | None = None
    vectors: VectorUnit | None = None
    spellings: Mapping[str, Speller] = field(default_factory=dict)
    """By operation, its C form. What has none is printed from its portable definition."""
    opaque_vectors: OpaqueVectors | None = None
    """Its vector types, if they are not those of the GNU extension."""
    has_ample_memory: bool = False
    """Whether `--optimize speed` should never give up time to save memory, unless a budget asks."""
    keeps_loops: bool = False
    """Whether to tell clang not to unroll, because it then runs out of registers."""
    decoded_weight_bytes: int = 0
    """The most workspace that `speed` spends on decoding a loop's narrow weights once, ahead of the loop."""
    call_cost: float = 80
    """What one call of a layer's function costs, in multiply-accumulates."""
    tile_pixels: int = 4
    """A row whose pixels are no multiple of this leaves part of a convolution's last tile idle."""

    @property
    def tunes_scalar_loops(self) -> bool:
        """Whether kernels unroll and reorder loops for the registers, which would hinder a vectoriser."""
        return self.scalars is not None and not self.scalars.is_plain_c


Description: TypeAlias = Callable[[Features], Machine | None]


def machine(name: str, *, level: int = TUNED_LEVEL, kind: str = "c") -> Callable[[Description], Description]:
    """Registers a function that gives the machine for some features, or None for lower levels to try."""

    def register(describe: Description) -> Description:
        described = cache(describe)

        def spell(call: ir.Call, features: Features) -> Form | Definition | None:
            found = described(features)
            return found.spellings[call.op](call) if found and call.op in found.spellings else None

        def opaque_vectors(features: Features) -> OpaqueVectors | None:
            found = described(features)
            return found.opaque_vectors if found else None

        get_kind(kind).set_attr(f"machine.{name}", described, level)
        get_kind(kind).set_attr(f"opaque_vectors.{name}", opaque_vectors, level)
        spelling(ANY_OPERATION, name=name, level=level, kind=kind)(spell)
        return described

    return register


@dataclass(frozen=True)
class Goal:
    """What kernels are chosen and tuned for."""

    target: Target
    optimize: Optimize
    spends_flash: bool = False
    """Whether there is room for a kernel that trades flash for time."""
    lacks_flash: bool = False
    """Whether it is a tight budget, and not the user's own goal, that asks for short code."""
    threads: int = 1
    """The most tasks that may share a layer."""

    @property
    def reason_for_short_code(self) -> str:
        """What a layer reports when it passes over a faster kernel for its length."""
        if self.lacks_flash:
            return "--flash-budget has no room for its code"
        return "--optimize size takes the shorter code"

    def shortened(self) -> Goal:
        """The goal of a layer that gives up speed to fit a budget of flash."""
        return replace(self, optimize=Optimize.SIZE, lacks_flash=True)

    @property
    def features(self) -> Features:
        return self.target.features

    @cached_property
    def machine(self) -> Machine:
        found = (describe(self.features) for describe in self.target.kind.ranked_attrs("machine."))
        return next(filter(None, found), Machine())

    @property
    def scalars(self) -> ScalarUnit:
        """For the kernels that only machines with such a unit list."""
        assert self.machine.scalars is not None
        return self.machine.scalars

    @property
    def vectors(self) -> VectorUnit:
        """For the kernels that only machines with such a unit list."""
        assert self.machine.vectors is not None
        return self.machine.vectors
