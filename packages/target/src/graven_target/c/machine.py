"""From the options of a `c` target to the features of the machine they describe."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..errors import TargetError, unknown_name
from ..features import Architecture, Features
from ..machine_names import unknown_machine
from .boards import board_modifiers
from .microcontrollers import CORES, FLOAT_ABIS, PROFILES, UNITS, microcontroller_features
from .processors import PROCESSORS, processor_features
from .riscv import RISCV_ISA
from .triples import TRIPLES

_ALIGNMENTS = (1, 2, 4, 8, 16, 32, 64)
ALIGNMENT_OPTIONS = ("workspace-byte-alignment", "constants-byte-alignment")


def machine_features(options: Mapping[str, Any]) -> Features:
    """Derives the features, and refuses options that are unknown or contradict each other."""
    features = _instruction_set(options)
    requested = {name: options[name] for name in ALIGNMENT_OPTIONS if name in options}
    for name, alignment in requested.items():
        if alignment not in _ALIGNMENTS:
            raise TargetError(f"-{name}={alignment} must be a power of two from 1 to {_ALIGNMENTS[-1]}")
    return replace(features, alignment=max([features.alignment, *requested.values()]))


def _instruction_set(options: Mapping[str, Any]) -> Features:
    architecture = _architecture(options)
    # `mcpu` says more than `march`, which microTVM projects often give as well.
    name, *modifiers = options.get("mcpu", options.get("march", "")).split("+")
    is_microcontroller = name in CORES or name in PROFILES
    if is_microcontroller:
        modifiers = board_modifiers(options.get("model", ""), modifiers)
        # A unit that either option removes is not there.
        removals = {f"no{unit}" for unit in UNITS}
        if "mcpu" in options:
            modifiers += [each for each in options.get("march", "").split("+") if each in removals]
    modifiers += [_as_modifier(attribute) for attribute in options.get("mattr", ())]
    float_abi = options.get("mfloat-abi")
    if float_abi is not None and float_abi not in FLOAT_ABIS:
        raise unknown_name("float ABI", float_abi, FLOAT_ABIS)

    if is_microcontroller:
        return microcontroller_features(name, modifiers, float_abi)
    if float_abi is not None and architecture is not Architecture.ARM:
        raise TargetError("-mfloat-abi applies to 32-bit Arm only; name a core with -mcpu")
    if architecture is not None:
        return processor_features(architecture, name or None, modifiers, float_abi)
    if modifiers:
        raise TargetError("-mattr needs a machine to apply to; name one with -mcpu, -march or -mtriple")
    return Features()


def _as_modifier(attribute: str) -> str:
    return f"no{attribute[1:]}" if attribute.startswith("-") else attribute.removeprefix("+")


def _architecture(options: Mapping[str, Any]) -> Architecture | None:
    named = {
        f"-{option}={options[option]}": lookup(options[option])
        for option, lookup in (("mcpu", _of_name), ("march", _of_name), ("mtriple", _of_triple))
        if option in options
    }
    is_32_bit_system = options.get("mtriple", "").startswith("arm") and (
        _of_triple(options["mtriple"]) is Architecture.ARM
    )
    if is_32_bit_system and set(named.values()) == {Architecture.ARM, Architecture.AARCH64}:
        # A 64-bit core in its 32-bit mode, as in a Raspberry Pi 3 or 4.
        return Architecture.ARM
    if len(set(named.values())) > 1:
        sides = " but ".join(f"{option} is {architecture}" for option, architecture in named.items())
        raise TargetError(f"the options describe different machines: {sides}")
    return next(iter(named.values()), None)


def _of_name(text: str) -> Architecture:
    name = text.partition("+")[0]
    if name in CORES or name in PROFILES:
        return Architecture.ARM
    if name in PROCESSORS:
        return PROCESSORS[name].architecture
    if isa := RISCV_ISA.fullmatch(name):
        return Architecture(f"riscv{isa[1]}")
    raise unknown_machine("cpu or architecture", name, [*CORES, *PROFILES, *PROCESSORS, "rv32imac", "native"])


def _of_triple(triple: str) -> Architecture:
    name = triple.partition("-")[0]
    if name not in TRIPLES:
        raise unknown_machine("architecture in -mtriple", name, TRIPLES)
    return TRIPLES[name]
