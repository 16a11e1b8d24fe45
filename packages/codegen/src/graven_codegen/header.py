"""`N.h`: the header of a compiled model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import graven_ir as ir
from graven_codegen.c_types import c_literal, c_type
from graven_codegen.entry_points import Argument, EntryPoints, Size, Status, word_type
from graven_codegen.header_layout import define, function_text, header_file, initialiser, shape_macros
from graven_codegen.identifiers import c_comment, c_string

# The code's arithmetic relies on narrow integers being promoted to 32 bits.
_INT_GUARD = """\
#include <limits.h>
#if INT_MAX < 2147483647
#error "this model needs an int of 32 bits, which 8-bit and 16-bit processors do not have"
#endif"""


def print_header(entry: EntryPoints, more_sections: Sequence[str] = ()) -> str:
    """The header, with the declarations of a blob or another interface after its own."""
    sections = [
        _INT_GUARD,
        "\n".join(_memory_macros(entry)),
        "\n".join(define(entry.status_macro(status), int(status)) for status in (Status.OK, *entry.errors)),
        *(_tensor_macros(entry, "Input", *named) for named in entry.named_inputs.items()),
        *(_tensor_macros(entry, "Output", *named) for named in entry.named_outputs.items()),
        _prototypes(entry),
        _parallel_prototypes(entry) if entry.threads else "",
        *(_size_declarations(entry, size) for size in entry.sizes),
        *(_quantizer(entry, *named) for named in entry.named_inputs.items()),
        *(_dequantizer(entry, *named) for named in entry.named_outputs.items()),
        _hooks(entry),
        *more_sections,
    ]
    return header_file(f"{entry.name}.h", f"The model {entry.name}", sections)


def run_parameters(entry: EntryPoints) -> dict[str, str]:
    """The pointer type of each parameter of `N_run`, by name and in order."""
    return {
        "workspace": "void *",
        **{name: f"const {_element(argument)} *" for name, argument in entry.named_inputs.items()},
        **{name: f"{_element(argument)} *" for name, argument in entry.named_outputs.items()},
        **dict.fromkeys(entry.named_pools, "void *"),
        **({"blob": "const void *"} if entry.takes_blob else {}),
    }


def _element(argument: Argument) -> str:
    return c_type(word_type(argument.dtype))


def _memory_macros(entry: EntryPoints) -> Iterator[str]:
    yield define(entry.macro("workspace_bytes"), entry.workspace_bytes)
    yield define(entry.macro("workspace_align"), entry.workspace_alignment)
    yield c_comment("The leading part of the workspace, which must survive between runs.")
    yield define(entry.macro("state_bytes"), entry.state_bytes)
    for name, pool in entry.named_pools.items():
        yield c_comment(f"The extra pool in the memory scope {pool.name}.")
        yield define(entry.macro(name, "bytes"), max(pool.bytes, 1))
        yield define(entry.macro(name, "align"), pool.alignment)


def _tensor_macros(entry: EntryPoints, role: str, name: str, argument: Argument) -> str:
    prefix = entry.macro(name)
    lines = [c_comment(f"{role} {argument.name}: {argument.dtype}{list(argument.shape)}")]
    if argument.counted_axis is not None:
        length = f"The output {argument.name}_count is its length along axis {argument.counted_axis}."
        lines.append(c_comment(f"{length} The rest is zeros."))
    lines += shape_macros(prefix, argument.shape, argument.count, argument.bytes)
    scales = [c_literal(scale, ir.FLOAT32) for scale in argument.scales]
    zero_points = argument.each_zero_point
    if argument.blob_offsets:
        lines += _macros_on_blob(prefix, argument, *argument.blob_offsets)
    elif len(scales) == 1:
        lines += [define(f"{prefix}_SCALE", scales[0]), define(f"{prefix}_ZERO_POINT", zero_points[0])]
    elif scales:
        lines += [
            define(f"{prefix}_AXIS", argument.axis or 0),
            define(f"{prefix}_SCALES", initialiser(scales)),
            define(f"{prefix}_ZERO_POINTS", initialiser(zero_points)),
        ]
    if argument.seen_range and not entry.is_updatable:
        low, high = (c_literal(end, ir.FLOAT32) for end in argument.seen_range)
        lines += [
            c_comment("It was calibrated on real values from {:.4g} to {:.4g}.".format(*argument.seen_range)),
            define(f"{prefix}_CALIBRATED_MIN", low),
            define(f"{prefix}_CALIBRATED_MAX", high),
        ]
    if argument.class_names:
        lines += [
            define(f"{prefix}_CLASSES", len(argument.class_names)),
            define(f"{prefix}_CLASS_NAMES", _strings(argument.class_names)),
        ]
    return "\n".join(lines)


def _strings(texts: Sequence[str]) -> str:
    """An initialiser with one string on each line of a macro."""
    lines = "".join(f" \\\n  {c_string(text)}," for text in texts)
    return f"{{{lines} \\\n}}"


def _macros_on_blob(prefix: str, argument: Argument, scales_at: int, zero_points_at: int) -> list[str]:
    """The scales and zero points, as macros that take the blob's address."""
    scales, zero_points = (
        f"((const {c_type(of)} *)(const void *)((const unsigned char *)(blob) + {offset}))"
        for of, offset in ((ir.FLOAT32, scales_at), (argument.zero_point_type, zero_points_at))
    )
    if len(argument.scales) == 1:
        return [
            define(f"{prefix}_SCALE(blob)", f"(*{scales})"),
            define(f"{prefix}_ZERO_POINT(blob)", f"(*{zero_points})"),
        ]
    return [
        define(f"{prefix}_AXIS", argument.axis or 0),
        define(f"{prefix}_SCALES(blob)", scales),
        define(f"{prefix}_ZERO_POINTS(blob)", zero_points),
    ]


def _run_prototype(entry: EntryPoints, size: Size | None = None, *, parallel: bool = False) -> str:
    parameters = [f"const struct {entry.name}_threads *{entry.threads_parameter}"] if parallel else []
    parameters += [pointer + name for name, pointer in run_parameters(entry).items()]
    return f"int32_t {entry.run_name(size, parallel=parallel)}({', '.join(parameters)});"


def _prototypes(entry: EntryPoints) -> str:
    blob = ", const void *blob" if entry.is_updatable else ""
    return (
        "/* Sets the initial state. A model that has state needs this before its first run. */\n"
        f"void {entry.name}_reset(void *workspace{blob});\n"
        f"/* Returns {entry.status_macro(Status.OK)} or an error code. No two arguments may overlap. */\n"
        f"{_run_prototype(entry)}"
    )


def _parallel_prototypes(entry: EntryPoints) -> str:
    return "\n".join(
        [
            "/* The most tasks that one layer is split into. */",
            define(entry.macro("most_tasks"), entry.threads),
            f"struct {entry.name}_threads {{",
            "  void *context;",
            "  /* Calls task(argument, i) for each i below count, on any threads, and waits for all. */",
            "  void (*parallel_for)(void *context, void (*task)(void *, int32_t), void *argument,",
            "                       int32_t count);",
            "};",
            f"/* Gives the same bits as {entry.name}_run. Given a null pointer, it takes one thread. */",
            _run_prototype(entry, parallel=True),
        ]
    )


def _size_declarations(entry: EntryPoints, size: Size) -> str:
    dims, own = ", ".join(f"{name}={extent}" for name, extent in size.dims.items()), entry.at(size)
    also = f", which is also that of {entry.run_name()}" if size is entry.sizes[-1] else ""
    lines = [c_comment(f"The size {dims}{also}.")]
    for name, argument in (own.named_inputs | own.named_outputs).items():
        lines += shape_macros(entry.macro(size.name, name), argument.shape, argument.count, argument.bytes)
    lines.append(_run_prototype(entry, size))
    return "\n".join([*lines, _run_prototype(entry, size, parallel=True)] if entry.threads else lines)


def _has_helper(argument: Argument) -> bool:
    return bool(argument.scales) and argument.dtype.is_integer and argument.dtype.bits <= 32


def _quantizer(entry: EntryPoints, name: str, argument: Argument) -> str:
    if not _has_helper(argument):
        return ""
    element = _element(argument)
    low, high = (c_literal(limit, word_type(argument.dtype)) for limit in ir.type_limits(argument.dtype))
    whole = c_type(argument.zero_point_type)
    channel, constants = _quantisation_constants(entry.macro(name), argument, whole)
    body = [
        *constants,
        "const float steps = value / scale;",
        f"{whole} whole;",
        f"if (steps != steps) return ({element})zero_point;",
        f"if (steps <= (float)({low} - zero_point)) return {low};",
        f"if (steps >= (float)({high} - zero_point)) return {high};",
        f"whole = ({whole})steps;",
        "whole += (steps - (float)whole >= 0.5f) - (steps - (float)whole <= -0.5f);",
        f"return ({element})(whole + zero_point);",
    ]
    comment = "/* The nearest stored value; a tie goes away from zero. */\n"
    return comment + function_text(
        f"static inline {element} {entry.name}_quantize_{name}(float value{channel})", body
    )


def _dequantizer(entry: EntryPoints, name: str, argument: Argument) -> str:
    if not _has_helper(argument):
        return ""
    whole = c_type(argument.zero_point_type)
    channel, constants = _quantisation_constants(entry.macro(name), argument, whole)
    signature = f"static inline float {entry.name}_dequantize_{name}({_element(argument)} value{channel})"
    return function_text(signature, [*constants, "return (float)(value - zero_point) * scale;"])


def _quantisation_constants(prefix: str, argument: Argument, whole: str) -> tuple[str, list[str]]:
    """A helper's extra parameters, if it needs any, and the lines that declare `scale` and `zero_point`."""
    if argument.blob_offsets:
        is_single = len(argument.scales) == 1
        channel, suffix = ("", "(blob)") if is_single else (", int32_t channel", "S(blob)[channel]")
        return f"{channel}, const void *blob", [
            f"const float scale = {prefix}_SCALE{suffix};",
            f"const {whole} zero_point = {prefix}_ZERO_POINT{suffix};",
        ]
    if len(argument.scales) == 1:
        return "", [
            f"const float scale = {prefix}_SCALE;",
            f"const {whole} zero_point = {prefix}_ZERO_POINT;",
        ]
    return ", int32_t channel", [
        f"static const float scales[] = {prefix}_SCALES;",
        f"static const {whole} zero_points[] = {prefix}_ZERO_POINTS;",
        "const float scale = scales[channel];",
        f"const {whole} zero_point = zero_points[channel];",
    ]


def _hooks(entry: EntryPoints) -> str:
    hooks = {entry.macro(moment): f"{entry.name}_{moment}" for moment in ("before_layer", "after_layer")}
    return "\n".join(
        [
            define(entry.macro("layer_count"), len(entry.layers)),
            define(entry.macro("layer_names"), _strings(entry.layers or [""])),
            c_comment(
                f"Build with -D{entry.macro('hooks')}, and run calls your two functions at each layer."
            ),
            # Always declared, so that a C++ file gives them C linkage even if it lacks the macro.
            *(f"void {function}(int32_t layer);" for function in hooks.values()),
            f"#ifdef {entry.macro('hooks')}",
            *(define(f"{macro}(layer)", f"{function}(layer)") for macro, function in hooks.items()),
            "#else",
            *(define(f"{macro}(layer)", "((void)0)") for macro in hooks),
            "#endif",
        ]
    )
