"""microTVM's C interface, `tvmgen_N.h`, over a static workspace."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from graven_codegen.entry_points import EntryPoints
from graven_codegen.header import run_parameters
from graven_codegen.header_layout import (
    banner,
    define,
    function_text,
    header_file,
    join_sections,
    segment_macro,
)
from graven_codegen.identifiers import c_identifier
from graven_codegen.wrapping import wrapped

_TWO_NAMES = """\
/* microTVM called an output by its name in the model or by its position, so each has both names. */
#if defined(__GNUC__)
#define GV_WITH_UNIONS __extension__
#pragma GCC diagnostic ignored "-Wmissing-braces" /* an initialiser such as {buffer} must stay valid */
#else
#define GV_WITH_UNIONS
#endif"""

# Keywords that start with an underscore, and the macros of the compiler and of the included headers.
_RESERVED = re.compile(
    r"_(Align(as|of)|Atomic|Bool|Complex|Generic|Imaginary|Noreturn|Pragma|Static_assert|Thread_local)"
    r"|__\w+__|[A-Z0-9_]+_(MIN|MAX|BIT|WIDTH)|(TVMGEN|GRAVEN|GV)_\w+"
)


def tvmgen_files(entry: EntryPoints, workspace_section: str | None = None) -> dict[str, str]:
    """`tvmgen_N.h` and `tvmgen_N.c`."""
    prefix = f"tvmgen_{entry.name}"
    taken = {"WORKSPACE"}
    inputs = [[field] for field in _fields(entry, (argument.name for argument in entry.inputs), taken)]
    outputs = [[field] for field in _fields(entry, (argument.name for argument in entry.outputs), taken)]
    for index, fields in enumerate(outputs):
        by_position = "output" if len(outputs) == 1 else f"output{index}"
        if by_position.upper() not in taken:
            fields.append(by_position)
    pool_names = [pool.name for pool in entry.pools]
    if entry.takes_blob:
        pool_names.append("blob")
    pools = [[field] for field in _fields(entry, pool_names, set())]
    structs = {"inputs": inputs, "outputs": outputs} | ({"workspace_pools": pools} if pools else {})

    sizes = {"workspace": entry.workspace_bytes}
    for fields, argument in zip([*inputs, *outputs], [*entry.inputs, *entry.outputs], strict=True):
        sizes |= dict.fromkeys(fields, argument.bytes)
    sizes |= {f"{pool.name}_workspace_pool": max(pool.bytes, 1) for pool in entry.pools}
    run = f"int32_t {prefix}_run({', '.join(f'struct {prefix}_{role} *{role}' for role in structs)})"
    reset = f"void {prefix}_reset(void)"
    header = [
        "\n".join(define(f"{prefix}_{name}_size".upper(), size) for name, size in sizes.items()),
        _TWO_NAMES if any(len(fields) > 1 for fields in outputs) else "",
        *(_struct(f"{prefix}_{role}", members) for role, members in structs.items()),
        f"/* Returns 0 on success. It uses a static workspace, so it is not re-entrant. */\n{run};",
        f"/* Returns to the initial state, which the first run sets by itself. */\n{reset};",
    ]
    subject = f"The microTVM interface of {entry.name}"
    source = [
        banner(subject),
        f'#include "{prefix}.h"\n#include "{entry.name}.h"',
        _workspace(entry, workspace_section),
        function_text(reset, _reset_body(entry)),
        function_text(run, _run_body(entry, structs)),
    ]
    return {
        f"{prefix}.h": header_file(f"{prefix}.h", subject, header),
        f"{prefix}.c": wrapped(join_sections(source)),
    }


def _fields(entry: EntryPoints, names: Iterable[str], taken: set[str]) -> Iterator[str]:
    """TVM's spelling of each name, changed only where that is no identifier or is already in use."""
    for name in names:
        stem = re.sub(r"[^A-Za-z0-9]", "_", name)
        is_keyword = c_identifier(stem) == f"{stem}_v" and not stem.endswith("_t")
        if _RESERVED.fullmatch(stem) or stem.startswith(entry.macro("")):
            stem = c_identifier(stem.lower())
        elif is_keyword or not re.match(r"_*[A-Za-z]|_+[0-9]", stem):
            stem = c_identifier(stem)
        field, count = stem, 1
        while field.upper() in taken:
            count += 1
            field = f"{stem}_{count}"
        taken.add(field.upper())
        yield field


def _struct(name: str, members: Sequence[Sequence[str]]) -> str:
    lines = []
    # C has no empty struct, and a model may have no inputs.
    for fields in members or [["unused"]]:
        pointers = " ".join(f"void *{field};" for field in fields)
        lines.append(f"union {{ {pointers} }};" if len(fields) > 1 else pointers)
    has_unions = any(len(fields) > 1 for fields in members)
    head = f"GV_WITH_UNIONS struct {name}" if has_unions else f"struct {name}"
    return f"{function_text(head, lines)};"


def _workspace(entry: EntryPoints, section: str | None) -> str:
    size, alignment = entry.macro("workspace_bytes"), entry.macro("workspace_align")
    attribute = ""
    if section:
        attribute = (
            f'{segment_macro("GV_SEGMENT", "__DATA")}\n__attribute__((section(GV_SEGMENT "{section}")))\n'
        )
    return (
        "/* Aligned by hand, since C99 has no way to ask for it. */\n"
        f"{attribute}static unsigned char gv_memory[{size} + {alignment} - 1];\n"
        "static bool gv_is_reset;\n\n"
    ) + function_text(
        "static void *gv_workspace(void)", [f"return gv_memory + (0u - (uintptr_t)gv_memory) % {alignment};"]
    )


def _reset_body(entry: EntryPoints) -> list[str]:
    """An updatable model's initial state is in the blob, which only the next run is given."""
    if entry.is_updatable:
        return ["gv_is_reset = false;"]
    return [f"{entry.name}_reset(gv_workspace());", "gv_is_reset = true;"]


def _run_body(entry: EntryPoints, structs: Mapping[str, Sequence[Sequence[str]]]) -> list[str]:
    members = [f"{role}->{fields[0]}" for role, group in structs.items() for fields in group]
    _, *types = run_parameters(entry).values()
    arguments = ["gv_workspace()", *(f"({of}){member}" for of, member in zip(types, members, strict=True))]
    start = [f"if (!gv_is_reset) tvmgen_{entry.name}_reset();"]
    if entry.is_updatable:
        start = [
            f"if (!gv_is_reset) {entry.name}_reset(gv_workspace(), {members[-1]});",
            f"if (!gv_is_reset) gv_is_reset = {entry.name}_check_blob_header({members[-1]}) == 0;",
        ]
    return [
        *(f"(void){role};" for role, group in structs.items() if not group),
        *start,
        f"return {entry.name}_run({', '.join(arguments)});",
    ]
