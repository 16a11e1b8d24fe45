"""Helium's instructions, by their portable definitions, and the order in which they are issued."""

import numpy as np
import pytest

import graven_ir as ir
from graven_compiler.kernels.inner_product.assembly import advance, dot, interleaved, transfer
from graven_compiler.kernels.instructions.saturating_rescaling import rescale_by_rounding_shifts


@pytest.mark.parametrize("shifts", [(0, 0), (0, 31), (1, 31)])
@pytest.mark.parametrize("rescale", [ir.rescale_twice, ir.rescale_twice_up, ir.rescale_once, ir.rescale_even])
def test_rewriting_keeps_every_bit(rescale, shifts):
    random, count = np.random.default_rng(0), 20_000
    x, multiplier = ir.Var(ir.INT32, "x"), ir.Var(ir.INT32, "multiplier", (0, 2**31 - 1))
    shift = ir.Var(ir.INT32, "shift", shifts)
    sparse = (random.integers(-8, 8, (2, count)) << random.integers(0, 32, (2, count))).astype(np.int32)
    cases = {
        x: sparse[0],
        multiplier: sparse[1] & (2**31 - 1),
        shift: random.integers(*shifts, count, np.int32, True),
    }
    scaled = rescale(x, multiplier, shift)
    for element in scaled, ir.clamp(scaled - 128, -128, 127), ir.clamp(scaled + 5, 4, 259):
        rewritten = rescale_by_rounding_shifts(element, lambda each: each.limits)
        assert rewritten is not element
        np.testing.assert_array_equal(ir.evaluate(rewritten, cases), ir.evaluate(element, cases))


def test_loads_move_between_products_but_not_past_their_readers():
    def load(vector):
        return transfer("vldrb.8", vector, f"r{vector[1]}", 16)

    first, second = dot("r8", "q0", "q1", first=True), dot("r10", "q0", "q2", first=True)
    order = interleaved([*load("q1"), *load("q2"), first, second, *load("q2"), *load("q1")])
    (one,), (two,) = load("q1"), load("q2")
    assert order == [each.text for each in (one, first, two, second, two, one)]


def test_a_long_step_is_split_into_immediates():
    assert [each.text for each in advance("r1", -0x345678)] == [
        f"sub r1, r1, #{part}" for part in (0x678, 0x45000, 0x300000)
    ]
