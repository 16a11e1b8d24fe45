"""Registers the `c` kind and its tags, as a plug-in would register its own."""

from typing import Any

from graven_runtime import DeviceType

from ..errors import TargetError
from ..kind import register_kind
from ..tags import register_tag
from .machine import ALIGNMENT_OPTIONS, machine_features
from .microcontrollers import CORES
from .native import native_options
from .processors import CORTEX_A_32

_MACHINE_NAMES = ("mcpu", "march", "mtriple", "mfloat-abi")

# What TVM 0.8 kept in the target. Graven accepts them so that old strings parse, and they change nothing.
_EXECUTOR_OPTIONS = {
    "system-lib": bool,
    "link-params": bool,
    "unpacked-api": bool,
    "runtime": str,
    "executor": str,
    "interface-api": str,
}

_CORTEX_M = tuple(core for core in CORES if core.startswith("cortex-m"))

_CHIPS = {
    "rp2040": {"mcpu": "cortex-m0plus"},
    # Its Arm cores, with the float ABI of the Pico SDK.
    "rp2350": {"mcpu": "cortex-m33", "mfloat-abi": "softfp"},
    "esp32": {"mtriple": "xtensa"},
    "esp32s3": {"mtriple": "xtensa"},
    "esp32c3": {"march": "rv32imc"},
    "esp32c6": {"march": "rv32imac"},
}


def register_c() -> None:
    kind = register_kind(
        "c", DeviceType.CPU, default_keys=["cpu"], parser=_normalise, features=machine_features
    )
    options = {
        **dict.fromkeys(_MACHINE_NAMES, str),
        "mattr": list[str],
        **dict.fromkeys(ALIGNMENT_OPTIONS, int),
        **_EXECUTOR_OPTIONS,
    }
    for name, option_type in options.items():
        kind.add_option(name, option_type)

    register_tag("portable", {"kind": "c"})
    register_tag("native", {"kind": "c", "mcpu": "native"})
    register_tag("x86-64-v3", {"kind": "c", "march": "x86-64-v3"})
    register_tag("i686", {"kind": "c", "mtriple": "i686"})
    register_tag("aarch64", {"kind": "c", "mtriple": "aarch64"})
    register_tag("ppc32", {"kind": "c", "mtriple": "powerpc"})
    register_tag("riscv32", {"kind": "c", "mtriple": "riscv32"})
    register_tag("riscv32-vector", {"kind": "c", "march": "rv32imac_zve32x_zvl128b"})
    register_tag("riscv64-vector", {"kind": "c", "march": "rv64gcv"})
    register_tag("wasm32", {"kind": "c", "mtriple": "wasm32"})
    register_tag("armv7-neon", {"kind": "c", "march": "armv7-a"})
    for core in (*CORTEX_A_32, *_CORTEX_M):
        register_tag(core, {"kind": "c", "mcpu": core})
    for chip, machine in _CHIPS.items():
        register_tag(chip, {"kind": "c", "model": chip, **machine})


def _normalise(config: dict[str, Any]) -> dict[str, Any]:
    config = config | {name: config[name].strip().lower() for name in _MACHINE_NAMES if name in config}
    if "mattr" in config:
        config["mattr"] = [attribute.strip().lower() for attribute in config["mattr"]]
    if "native" in (config.get("mcpu"), config.get("march")):
        config = _resolve_native(config)
    if machine_features(config).bare_metal:
        config["keys"] = [*config.get("keys", ()), "arm_cpu", "cpu"]
    return config


def _resolve_native(config: dict[str, Any]) -> dict[str, Any]:
    for name in ("mcpu", "march", "mtriple"):
        if (value := config.pop(name, "native")) != "native":
            raise TargetError(f"'native' already says which machine this is; remove -{name}={value}")
    native = native_options()
    attributes = [*native.get("mattr", ()), *config.get("mattr", ())]
    return config | native | ({"mattr": attributes} if attributes else {})
