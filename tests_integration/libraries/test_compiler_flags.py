"""A flag that breaks what generated C assumes gives the right values, or stops the build with its cause."""

import numpy as np
import pytest

from graven_toolchain import BuildError, BuildOptions, Toolchain
from testkit.agreement import assert_agree
from testkit.pitfall_trials import compiled, network, onnx_model, reference
from testkit.tflite.references import varied_steps

FLOATS = onnx_model("(float[8] x) => (float[8] y, bool[8] n) { y = Sigmoid(x) n = IsNaN(x) }")
EDGES = [[np.float32([-100, 100, 0, -3.3, np.inf, -np.inf, np.nan, 7])]]
ASSOCIATIVE = "-fassociative-math -fno-signed-zeros -fno-trapping-math"
INEXACT = [
    *("-ffast-math", "-Ofast", "-ffinite-math-only", "-funsafe-math-optimizations", "-freciprocal-math"),
    *(ASSOCIATIVE, "-ffast-math -fno-finite-math-only"),
]


def options(flags, compiler=None):
    return BuildOptions(compiler=compiler, flags=["-Wall", "-Wextra", "-Werror", *flags.split()])


def assert_right(model, steps, target, flags, compiler=None):
    results = compiled(model, target).harness(options(flags, compiler)).run(steps, odd_addresses=True)
    assert_agree([result.outputs for result in results], reference(model, steps), 1e-6)


def assert_refused(artifact, flags, message, compiler=None):
    with pytest.raises(BuildError, match=message):
        Toolchain(artifact.target, options(flags, compiler)).objects(artifact.harness().folder)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_inexact_float_arithmetic_is_refused_and_the_remedy_works(compiler):
    artifact = compiled(FLOATS, "x86-64-v3")
    for flags in INEXACT:
        assert_refused(artifact, flags, "needs exact float arithmetic", compiler)
    assert_right(FLOATS, EDGES, "x86-64-v3", "-w -ffast-math -fno-fast-math", compiler)


def test_sums_alone_need_exact_arithmetic_too():
    model = onnx_model("(float[8] x) => (float[8] y) { y = Add(x, x) }")
    assert_refused(compiled(model), "-ffast-math", "needs exact float arithmetic")


def test_clang_for_a_microcontroller_does_not_reassociate():
    """It gives no sign of the flag there. `(x + 2**23) - 2**23` rounds `x`."""
    model = onnx_model("(float[2] x) => (float[2] y) { s = Add(x, k) y = Sub(s, k) }", k=np.float32(2**23))
    assert_right(model, [[np.float32([1.25, 2.75])]], "cortex-m4", "-funsafe-math-optimizations", "clang")


@pytest.mark.parametrize(
    ("target", "flags"),
    [
        ("portable", "-Ofast -fsingle-precision-constant -fshort-enums"),
        ("x86-64-v3", "-ffast-math"),
        ("portable", "-mfpmath=387"),
        ("aarch64", "-ffast-math"),
        ("cortex-m4", "-ffast-math -mno-unaligned-access"),
        ("cortex-m55", "-ffast-math -fsingle-precision-constant"),
    ],
)
def test_an_integer_model_needs_none_of_it(target, flags):
    model = network()
    assert_right(model, varied_steps(model, 2), target, flags)


def test_excess_precision_is_refused_only_where_floats_are_rounded():
    text = "(float[8] x) => (int8[8] y) { y = QuantizeLinear(x, s, z) }"
    quantizer = onnx_model(text, s=np.float32(0.1), z=np.int8(0))
    assert_refused(compiled(quantizer), "-mfpmath=387", "excess precision", "gcc")
    assert_right(FLOATS, EDGES, "portable", "-mfpmath=387", "gcc")


def test_single_precision_constants_are_refused_only_where_there_are_doubles():
    doubles = onnx_model("(double[2] x) => (double[2] y) { y = Mul(x, k) }", k=np.float64(0.1))
    assert_refused(compiled(doubles), "-fsingle-precision-constant", "double_precision_constants", "gcc")
    assert_right(FLOATS, EDGES, "portable", "-fsingle-precision-constant", "gcc")


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_helium_refuses_strict_alignment_and_the_other_byte_order(compiler):
    artifact = compiled(network(), "cortex-m55")
    assert_refused(artifact, "-mno-unaligned-access", "-munaligned-access", compiler)
    assert_refused(artifact, "-mbig-endian", "generated for the target", compiler)


@pytest.mark.parametrize(
    ("target", "compiler"),
    [("x86-64-v3", "gcc"), ("x86-64-v3", "clang"), ("aarch64", "clang"), ("cortex-m4", "gcc")],
)
def test_no_fused_multiply_add_changes_a_rounded_result(target, compiler):
    """Each product is rounded to exactly the negative of what is added. A fused one leaves its error."""
    text = """(float[40] a, float[40] b, float[40] c) => (int32[40] y) {
        p = Mul(a, b) s = Add(p, c) wide = Mul(s, k) y = Cast<to=6>(wide) }"""
    a, b = np.random.default_rng(0).uniform(1, 2, (2, 40)).astype(np.float32)
    assert_right(onnx_model(text, k=np.float32(2**30)), [[a, b, -(a * b)]], target, "", compiler)
