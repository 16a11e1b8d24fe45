"""Parameters as a binary file that the assembler includes."""

from __future__ import annotations

from collections.abc import Iterator

from graven_codegen import banner, c_comment, join_sections
from graven_linker.c_data import IF_ARRAYS_ARE_ALIGNED, byte_order_guard
from graven_linker.layout import Linked

DATA_SUFFIX = ".bin"

_ABI_ALIGNMENT = rf"""{IF_ARRAYS_ARE_ALIGNED}
#define GV_ABI_ALIGNMENT ".balign 16\n"
#else
#define GV_ABI_ALIGNMENT ""
#endif"""

# Mach-O names a section with its segment. A DLL's symbols cannot replace another's, so COFF hides nothing.
_ASSEMBLY_MACROS = r"""#define GV_QUOTE(text) #text
#define GV_TEXT(macro) GV_QUOTE(macro)
#define GV_LABEL(name) GV_TEXT(__USER_LABEL_PREFIX__) #name
#if defined(__ELF__)
#define GV_READ_ONLY(name) ".rodata." #name
#define GV_OPEN(section) ".pushsection " section ",\"a\",%progbits\n"
#define GV_HIDE(name) ".hidden " GV_LABEL(name) "\n"
#define GV_CLOSE(name, size) ".type " #name ",%object\n.size " #name "," #size "\n.popsection\n"
#elif defined(__wasm__)
#define GV_READ_ONLY(name) ".rodata." #name
#define GV_OPEN(section) ".section " section ",\"\",@\n"
#define GV_HIDE(name) ".hidden " #name "\n"
#define GV_CLOSE(name, size) ".type " #name ",@object\n.size " #name "," #size "\n"
#elif defined(__APPLE__)
#define GV_READ_ONLY(name) "__const"
#define GV_OPEN(section) ".section __TEXT," section "\n"
#define GV_HIDE(name) ".private_extern " GV_LABEL(name) "\n"
#define GV_CLOSE(name, size) ".text\n"
#else
#define GV_READ_ONLY(name) ".rdata"
#define GV_OPEN(section) ".section " section ",\"dr\"\n"
#define GV_HIDE(name) ""
#define GV_CLOSE(name, size) ".text\n"
#endif
/* The assembler gets the path as C spells it, with its backslashes escaped, and adds the suffix itself. */
#define GV_INCLUDE(offset, size) \
  ".irp path," GV_TEXT(GV_FILE) "\n.incbin \"\\path\\()" GV_SUFFIX "\"," #offset "," #size "\n.endr\n"
#define GV_ARRAY(name, section, alignment, offset, size)                            \
  __asm__(GV_OPEN(section) GV_ABI_ALIGNMENT ".balign " #alignment "\n"              \
          ".globl " GV_LABEL(name) "\n" GV_VISIBILITY(name) GV_LABEL(name) ":\n"    \
          GV_INCLUDE(offset, size) GV_CLOSE(name, size))"""


def incbin_source(linked: Linked) -> str:
    """The C file of top-level assembly. Its data file has the same path, with `.bin` added."""
    lines, offset = [], 0
    for array in linked.arrays:
        named = array.scope and array.scope.section
        section = f'"{named}"' if named else f"GV_READ_ONLY({array.symbol})"
        # The digest changes this file with the data, so any build system or cache sees that it must rebuild.
        lines.append(c_comment(f"SHA-256 {array.digest.hex()}"))
        lines.append(
            f"GV_ARRAY({array.symbol}, {section}, {array.alignment}, {offset}, {array.reserved_bytes});"
        )
        offset += array.reserved_bytes
    return join_sections(
        [
            banner(f"The parameters of {linked.name}"),
            "#include <stdint.h>",
            byte_order_guard(linked),
            _path_macros(linked.name),
            _visibility_macro(linked.name),
            _ABI_ALIGNMENT,
            _ASSEMBLY_MACROS,
            "\n".join(lines),
        ]
    )


def _path_macros(name: str) -> str:
    macro = file_macro(name)
    return f"""/* A build that rewrites __FILE__ must define {macro} as the quoted path of the data. */
#ifdef {macro}
#define GV_FILE {macro}
#define GV_SUFFIX ""
#else
#define GV_FILE __FILE__
#define GV_SUFFIX "{DATA_SUFFIX}"
#endif"""


def _visibility_macro(name: str) -> str:
    """`-fvisibility` does not reach assembly, and no macro reveals it, so the default is the safe one."""
    macro = f"{name.upper()}_EXPORT_DATA"
    return f"""/* A shared library keeps the data to itself, unless {macro} is defined. */
#ifdef {macro}
#define GV_VISIBILITY(name) ""
#else
#define GV_VISIBILITY(name) GV_HIDE(name)
#endif"""


def incbin_data(linked: Linked) -> Iterator[bytes | memoryview]:
    for array in linked.arrays:
        yield from array.parameter.raw_chunks(linked.byte_order)
        yield bytes(array.reserved_bytes - array.bytes)


def file_macro(name: str) -> str:
    return f"{name.upper()}_DATA_FILE"
