"""The names of cores and chips, as people type them."""

import pytest

from graven_target import Target, TargetError, micro

# From Arm's comparison table of the Cortex-M processors.
ARCHITECTURES = {
    "armv6-m": ("m0", "m0plus", "m1"),
    "armv7-m": ("m3",),
    "armv7e-m": ("m4", "m7"),
    "armv8-m.base": ("m23",),
    "armv8-m.main": ("m33", "m35p"),
    "armv8.1-m.main": ("m52", "m55", "m85"),
}


@pytest.mark.parametrize(("architecture", "cores"), ARCHITECTURES.items())
def test_every_cortex_m_core_is_a_tag(architecture, cores):
    for core in cores:
        features = Target.parse(f"cortex-{core}").features
        assert features.arm_architecture == architecture
        assert features.has_mve_float == (architecture == "armv8.1-m.main")


def test_chips_have_the_features_of_their_cores():
    assert Target.parse("rp2040").features == Target.parse("cortex-m0plus").features
    assert Target.parse("rp2350").features == Target.parse("cortex-m33 -mfloat-abi=softfp").features
    assert Target.parse("esp32c3").features.cflags == ("-march=rv32imc", "-mabi=ilp32")
    assert Target.parse("esp32c6").features.cflags == ("-march=rv32imac", "-mabi=ilp32")
    for chip in "esp32", "esp32s3":
        features = Target.parse(chip).features
        assert (features.architecture, features.pointer_bits, features.guard) == ("xtensa", 32, None)


@pytest.mark.parametrize(
    ("typed", "tag"),
    [
        ("ESP32-C3", "esp32c3"),
        ("Cortex-M0+", "cortex-m0plus"),
        ("cortex_m4", "cortex-m4"),
        ("x86_64_v3", "x86-64-v3"),
    ],
)
def test_punctuation_does_not_matter(typed, tag):
    assert Target.parse(typed) == Target.parse(tag)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("cortx-m3", "cortex-m3"),
        ("m33", "cortex-m33"),
        ("Cortex-M4F", "cortex-m4"),
        ("cortex-m77", "cortex-m7"),
        ("cortez-m55", "cortex-m55"),
        ("portible", "portable"),
        ("natvie", "native"),
        ("c -mcpu=haswel", "haswell"),
    ],
)
def test_a_slip_gets_a_hint(typed, meant):
    with pytest.raises(TargetError, match=f"did you mean '{meant}'"):
        Target.parse(typed)


@pytest.mark.parametrize(
    "typed",
    [
        *("cortex-m", "cortex-m2", "cortex-m5", "cortex-m35", "cortex-r4", "cortex-r7", "cortex-a3"),
        *("cortex-m4+nofp", "esp32s2", "esp32c2", "esp32h2", "rp2050", "riscv64", "x86-64-v2", "armv6"),
        *("c -mcpu=cortex-m6", "c -mcpu=coffeelake", "c -march=armv6", "c -mtriple=armv5te"),
        "c -mcpu=braswell",
    ],
)
def test_another_machine_is_never_suggested(typed):
    with pytest.raises(TargetError, match="Valid: ") as refusal:
        Target.parse(typed)
    assert "did you mean" not in str(refusal.value)


def test_a_core_without_a_tag_is_pointed_to_target_strings():
    with pytest.raises(TargetError, match="c -mcpu=CORE"):
        Target.parse("cortex-a53")


def test_another_board_is_never_suggested():
    with pytest.raises(TargetError) as refusal:
        micro("nrf52810")
    assert "did you mean" not in str(refusal.value)
