"""Features of RISC-V processors, from an instruction set string such as `rv32imac_zve32x_zvl128b`."""

import re
from dataclasses import replace

from ..features import Features

RISCV_ISA = re.compile(r"rv(32|64)[ieg][a-rt-wy]*([sxz][a-z0-9]*)?(_[a-z0-9]+)*")
_EXTENSION = re.compile(r"[sxz][a-z0-9]*|[a-z]\d+p\d+|[a-z]")
"""A name that starts with s, x or z runs to the next underscore. Any other is a letter, with any version."""

_ABI_SUFFIXES = {"e": "e", "g": "d", "d": "d", "f": "f"}
"""The first of these extensions that a processor has decides which registers carry arguments."""
_SHORTEST_VECTOR_BITS = 128


def with_riscv_extensions(family: Features, isa: str) -> Features:
    extensions = set(_EXTENSION.findall(isa[4:]))
    letters = {name[0] for name in extensions}
    registers = next((suffix for letter, suffix in _ABI_SUFFIXES.items() if letter in letters), "")
    # gcc does not derive the ABI by itself.
    abi = ("ilp32" if isa.startswith("rv32") else "lp64") + registers
    scalar = replace(family, has_fpu=not letters.isdisjoint("fg"), cflags=(f"-march={isa}", f"-mabi={abi}"))
    # The drafts before version 1.0 have other instructions.
    has_v = not extensions.isdisjoint(["v", "v1p0"])
    lengths = [int(bits) for bits in re.findall(r"zvl(\d+)b", isa)]
    bits = max([_SHORTEST_VECTOR_BITS if has_v else 0, *lengths])
    has_vectors = has_v or any(name.startswith("zve") for name in extensions)
    if not has_vectors or bits < _SHORTEST_VECTOR_BITS:
        return scalar
    conditions = ["defined(__riscv_v_min_vlen)", f"__riscv_v_min_vlen >= {_SHORTEST_VECTOR_BITS}"]
    if has_v:
        conditions.append("defined(__riscv_v)")
    return replace(
        scalar,
        alignment=16,
        vector_sets=frozenset(["zve32x", "v"] if has_v else ["zve32x"]),
        vector_bits=bits,
        guard=" && ".join([str(family.guard), *conditions]),
    )
