"""Features of Arm's Cortex-M and Cortex-R cores."""

from collections.abc import Sequence
from typing import NamedTuple

from ..errors import TargetError, unknown_name
from ..features import Architecture, Features, guard_condition


class Core(NamedTuple):
    architecture: str
    units: tuple[str, ...] = ()
    """Those of `UNITS` that the core has."""
    removable: tuple[str, ...] = ()
    """Units that both gcc and clang can be told are missing."""
    is_recent: bool = False
    """Whether gcc 12 or clang 14 refuses its name, so that its flags give the architecture instead."""


UNITS = ("dsp", "fp", "fp.dp", "mve", "mve.fp")
_REQUIRES = {"fp.dp": {"fp"}, "mve": {"dsp"}, "mve.fp": {"mve", "dsp", "fp"}}

CORES = {
    "cortex-m0": Core("armv6-m"),
    "cortex-m0plus": Core("armv6-m"),
    "cortex-m1": Core("armv6-m"),
    "cortex-m3": Core("armv7-m"),
    "cortex-m4": Core("armv7e-m", ("dsp", "fp"), ("fp",)),
    "cortex-m7": Core("armv7e-m", ("dsp", "fp", "fp.dp"), ("fp", "fp.dp")),
    "cortex-m23": Core("armv8-m.base"),
    "cortex-m33": Core("armv8-m.main", ("dsp", "fp"), ("dsp", "fp")),
    "cortex-m35p": Core("armv8-m.main", ("dsp", "fp"), ("dsp", "fp")),
    "cortex-m52": Core("armv8.1-m.main", UNITS, is_recent=True),
    "cortex-m55": Core("armv8.1-m.main", UNITS, ("dsp", "fp", "mve", "mve.fp")),
    "cortex-m85": Core("armv8.1-m.main", UNITS, is_recent=True),
    # TVM gave the R profile no DSP kernels either, and its FPU is an option that `-mcpu` leaves open.
    "cortex-r5": Core("armv7-r"),
}


class Profile(NamedTuple):
    units: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()


PROFILES = {
    "armv6-m": Profile(),
    "armv7-m": Profile(),
    "armv7e-m": Profile(("dsp",), ("fp", "fp.dp")),
    "armv7-r": Profile(),
    "armv8-m.base": Profile(),
    "armv8-m.main": Profile((), ("dsp", "fp", "fp.dp")),
    "armv8.1-m.main": Profile((), UNITS),
}

FLOAT_ABIS = ("soft", "softfp", "hard")


def microcontroller_features(name: str, modifiers: Sequence[str], float_abi: str | None) -> Features:
    """Features of a core or an architecture, after modifiers such as `nodsp` or `mve`."""
    if name in CORES:
        architecture, present, removable, is_recent = CORES[name]
        units = _apply(modifiers, name, present, available=present)
        machine = [f"-mcpu={name}" + "".join(f"+no{unit}" for unit in _first_missing(units, removable))]
        if is_recent:
            machine = _architecture_flags(architecture, [unit for unit in present if unit in units])
    else:
        architecture, (present, optional) = name, PROFILES[name]
        units = _apply(modifiers, name, present, available=present + optional)
        machine = _architecture_flags(name, [unit for unit in optional if unit in units])

    uses_float_registers = bool(units & {"fp", "mve"})
    if float_abi == "hard" and not uses_float_registers:
        raise TargetError(f"-mfloat-abi=hard needs an FPU, and this {name} has none; use soft")
    if float_abi == "soft":
        # Helium works in the floating-point registers, which this ABI puts out of reach.
        units -= {"fp", "mve", "mve.fp"}
    elif float_abi is None and uses_float_registers:
        float_abi = "hard"

    thumb1 = architecture in ("armv6-m", "armv8-m.base")
    cflags = [*machine, "-mthumb"]
    if float_abi:
        cflags.append(f"-mfloat-abi={float_abi}")
    if not thumb1:
        # The default of gcc, but not of clang on bare metal.
        cflags.append("-munaligned-access")
    # Likewise. The kernels' inner loops need every register.
    cflags.append("-fomit-frame-pointer")
    return Features(
        architecture=Architecture.ARM,
        pointer_bits=32,
        byte_order="little",
        alignment=16 if "mve" in units else 8,
        unaligned_access=not thumb1,
        bare_metal=True,
        arm_architecture=architecture,
        thumb1=thumb1,
        has_dsp="dsp" in units,
        has_mve="mve" in units,
        has_mve_float="mve.fp" in units,
        has_fpu="fp" in units,
        cflags=tuple(cflags),
        guard=_guard(thumb1, units),
    )


def _apply(
    modifiers: Sequence[str], name: str, present: Sequence[str], *, available: Sequence[str]
) -> set[str]:
    units = set(present)
    for modifier in modifiers:
        unit = modifier.removeprefix("no")
        if unit not in UNITS:
            raise unknown_name("Arm extension", modifier, [*UNITS, *(f"no{unit}" for unit in UNITS)])
        if unit != modifier:
            units = {kept for kept in units if kept != unit and unit not in _REQUIRES.get(kept, ())}
        elif unit in available:
            units |= {unit, *_REQUIRES.get(unit, ())}
        else:
            raise TargetError(f"{name} cannot have the extension {unit!r}")
    return units


def _first_missing(units: set[str], removable: Sequence[str]) -> list[str]:
    """The missing units whose absence does not already follow from another's."""
    missing = [unit for unit in removable if unit not in units]
    return [unit for unit in missing if _REQUIRES.get(unit, set()).isdisjoint(missing)]


def _architecture_flags(name: str, added: Sequence[str]) -> list[str]:
    # To gcc and clang `+fp` means different FPUs, so the FPU gets a flag of its own.
    march = f"-march={name}" + "".join(f"+{unit}" for unit in added if not unit.startswith("fp"))
    if "fp.dp" in added:
        return [march, "-mfpu=fpv5-d16"]
    if "fp" in added:
        return [march, "-mfpu=fpv4-sp-d16" if name == "armv7e-m" else "-mfpu=fpv5-sp-d16"]
    # Unless told otherwise, clang takes Helium to imply an FPU.
    return [f"{march}+nofp" if "mve" in added else march]


def _guard(thumb1: bool, units: set[str]) -> str:
    # The FPU is left out: plain C arithmetic builds under any float ABI.
    conditions = ["defined(__thumb__)" if thumb1 else "defined(__thumb2__)"]
    if "dsp" in units:
        conditions.append("defined(__ARM_FEATURE_DSP)")
    if "mve" in units:
        conditions.append("defined(__ARM_FEATURE_MVE)")
    if "mve.fp" in units:
        conditions.append("(__ARM_FEATURE_MVE & 2)")
    return guard_condition("little", *conditions)
