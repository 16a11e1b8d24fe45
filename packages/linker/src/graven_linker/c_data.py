"""Parameters as C text: typed initialisers and string literals."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graven_codegen import (
    DOUBLE_CONSTANTS_GUARD,
    HAS_GNU_C,
    banner,
    c_literal,
    c_string,
    define,
    join_sections,
    segment_macro,
)
from graven_ir import FLOAT64
from graven_linker.declarations import array_declarator, initialised_member
from graven_linker.layout import Linked, StoredArray
from graven_linker.options import Storage
from graven_runtime import DataType

# These many digits lie so close to the value that rounding twice, as x87 compilers do, still gives it.
_FLOAT_FORMATS = {4: "%.8ef", 8: "%.16e"}
_PER_ROW = {1: 16, 2: 12, 4: 6, 8: 4}
_STRING_ROW_BYTES = 256
IF_ARRAYS_ARE_ALIGNED = "#if defined(__x86_64__) /* Its ABI aligns arrays to 16; clang relies on that. */"
_LONG_STRINGS = f'#if {HAS_GNU_C}\n#pragma GCC diagnostic ignored "-Woverlength-strings"\n#endif'


def data_source(linked: Linked, header: str) -> Iterator[bytes]:
    """The C file that defines every array outside the blob, a piece at a time."""
    opening = [banner(f"The parameters of {linked.name}"), f'#include "{header}"', _placement_macro(linked)]
    if linked.storage is Storage.STRING:
        opening += [byte_order_guard(linked), _LONG_STRINGS]
    if any(array.parameter.word == FLOAT64 and array.storage is Storage.TYPED for array in linked.arrays):
        opening.append(DOUBLE_CONSTANTS_GUARD)
    yield join_sections(opening).encode()
    for array in linked.arrays:
        if array.in_blob:
            continue
        symbol = array.symbol
        scope = array.scope.name if array.scope else "DEFAULT"
        place = f"{linked.name.upper()}_PLACE({scope}, {array.alignment})"
        if initialised_member(array) is None:
            start, end = f"\n{place}\nconst {array_declarator(array, symbol)} = {{\n", "};\n"
        else:
            braces, end = ("{{", "}};\n") if array.as_words else ("{", "};\n")
            start = f"\n#undef {symbol}\n{place}\nconst union {symbol} {symbol} = {braces}\n"
        yield start.encode()
        is_string = array.storage is Storage.STRING
        yield from _string_rows(array, linked.byte_order) if is_string else _typed_rows(array)
        yield end.encode()


def byte_order_guard(linked: Linked, *, checked_at_run_time: bool = False) -> str:
    """Stops the build of raw bytes for a machine that would read other words from them."""
    if not linked.has_wide_words:
        return ""
    order = linked.byte_order
    message = f"these parameters are {order}-endian: generate them for this machine, or with --storage typed"
    known = "defined(__BYTE_ORDER__) &&" if checked_at_run_time else "!defined(__BYTE_ORDER__) ||"
    condition = f"{known} __BYTE_ORDER__ != __ORDER_{order.upper()}_ENDIAN__"
    if order == "little" and not checked_at_run_time:
        # Microsoft's compiler names no byte order, as all its machines have this one.
        condition = f"!defined(_MSC_VER) && ({condition})"
    return f"#if {condition}\n#error {c_string(message)}\n#endif"


def _placement_macro(linked: Linked) -> str:
    macro, section = f"{linked.name.upper()}_PLACE", f"{linked.name.upper()}_SECTION_"
    scopes = dict.fromkeys(array.scope for array in linked.arrays if array.scope)
    segment = f"{linked.name.upper()}_SEGMENT"
    attributes = {
        scope.name: f'section({segment} "{scope.section}"),' if scope.section else "" for scope in scopes
    }
    is_optional = linked.target.features.guard is None and not any(attributes.values())
    head, placed = f"{macro}(scope, alignment)", f"{section}##scope aligned(alignment)"
    missing = f"#error {c_string(f'define {head} for this compiler')}"
    return "\n".join(
        [
            "/* Goes before each array, to put it in its section and align it. You may define your own. */",
            f"#ifndef {macro}",
            f"#if {HAS_GNU_C}",
            *([segment_macro(segment, "__TEXT")] if any(attributes.values()) else []),
            *(define(section + name, text).rstrip() for name, text in ({"DEFAULT": ""} | attributes).items()),
            IF_ARRAYS_ARE_ALIGNED,
            define(head, f"__attribute__(({placed}, aligned(16)))"),
            "#else",
            define(head, f"__attribute__(({placed}))"),
            "#endif",
            "#else",
            f"#define {head}" if is_optional else missing,
            "#endif",
            "#endif",
        ]
    )


def _typed_rows(array: StoredArray) -> Iterator[bytes]:
    word = array.parameter.word
    if array.bytes == 0:
        yield b"  0\n"
    for chunk in array.parameter.chunks():
        if array.as_words or word.is_uint:
            item, values = f"0x%0{2 * word.bytes}x", chunk.view(f"u{word.bytes}").tolist()
        elif word.is_float:
            item, values = _FLOAT_FORMATS[word.bytes], chunk.tolist()
        else:
            item, values = "%s", _integer_literals(chunk, word)
        rows, rest = divmod(len(values), _PER_ROW[word.bytes])
        template = _row(item, _PER_ROW[word.bytes]) * rows + _row(item, rest)
        yield (template % tuple(values)).encode()


def _row(item: str, count: int) -> str:
    return f"  {', '.join([item] * count)},\n" if count else ""


def _integer_literals(chunk: NDArray[Any], word: DataType) -> list[Any]:
    values: list[Any] = (chunk.view(np.uint8) if word.is_bool else chunk).tolist()
    if word.bits >= 32:
        for position in np.flatnonzero(chunk == np.iinfo(chunk.dtype).min):
            values[position] = c_literal(values[position], word)
    return values


def _string_rows(array: StoredArray, byte_order: str) -> Iterator[bytes]:
    escapes = np.array([f"\\{byte:03o}" for byte in range(256)], "S4")
    width = escapes.itemsize * _STRING_ROW_BYTES
    if array.bytes == 0:
        yield b'""\n'
    for chunk in array.parameter.raw_chunks(byte_order):
        text = escapes[np.frombuffer(chunk, np.uint8)].tobytes()
        yield b"".join(b'"%s"\n' % text[start : start + width] for start in range(0, len(text), width))
