"""TVM's packed interface: entry points, the function registry and `_lookup_linked_param`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files

from graven_codegen.entry_points import EntryPoints, Status
from graven_codegen.header import run_parameters
from graven_codegen.header_layout import banner, function_text, header_file, initialiser, join_sections
from graven_codegen.identifiers import c_comment, c_string
from graven_codegen.wrapping import wrapped
from graven_runtime import packed_header

_LOOKUP = "_lookup_linked_param"
_PARAMETERS = (
    "TVMValue *args, int *type_codes, int num_args,\n"
    "    TVMValue *out_value, int *out_type_code, void *resource_handle"
)
_ARGUMENTS = "args, type_codes, num_args, out_value, out_type_code, resource_handle"


def packed_files(
    name: str, entry: EntryPoints | None, addresses: Mapping[int, str], includes: Sequence[str]
) -> dict[str, str]:
    """`N_packed.h` and `N_packed.c`. `addresses` are the parameters by id, as `includes` name them."""
    functions = {_LOOKUP: f"{name}_{_LOOKUP}"}
    definitions = [_lookup(functions[_LOOKUP], addresses)]
    if entry:
        run, reset = f"{name}_run_packed", f"{name}_reset_packed"
        functions |= {run: run, reset: reset}
        checks = files("graven_codegen").joinpath("packed_arguments.h").read_text(encoding="ascii")
        definitions += [checks.rstrip(), _run(run, entry), _reset(reset, entry)]

    main = f" = {c_string(f'{name}_run_packed')};"
    prefixed = [
        *(f"int {function}({_PARAMETERS});" for function in functions.values()),
        f"const TVMModule *{name}_TVMSystemLibEntryPoint(void);",
        *([f"extern const char {name}___tvm_main__[];"] if entry else []),
    ]
    entry_point = "TVMSystemLibEntryPoint"
    bare = {
        f"int {_LOOKUP}({_PARAMETERS})": f" {{\n  return {functions[_LOOKUP]}({_ARGUMENTS});\n}}",
        f"const TVMModule *{entry_point}(void)": f" {{\n  return {name}_{entry_point}();\n}}",
        **({"const char __tvm_main__[]": main} if entry else {}),
    }
    switch = f"{name.upper()}_NO_TVM_NAMES"
    header = [
        # A copy in each library, so that no file belongs to two of them.
        packed_header().rstrip(),
        "\n".join(prefixed),
        c_comment(f"Build with -D{switch} to link several packed libraries into one program."),
        "\n".join([f"#ifndef {switch}", *(f"extern {declaration};" for declaration in bare), "#endif"]),
    ]
    subject = f"The packed interface of {name}"
    source = [
        banner(subject),
        "\n".join(f'#include "{include}"' for include in [*includes, f"{name}_packed.h"]),
        *definitions,
        _registry(name, functions),
        f"const char {name}___tvm_main__[]{main}" if entry else "",
        "\n".join([f"#ifndef {switch}", *map("".join, bare.items()), "#endif"]),
    ]
    return {
        f"{name}_packed.h": header_file(f"{name}_packed.h", subject, header),
        f"{name}_packed.c": wrapped(join_sections(source)),
    }


def _packed_function(name: str, body: Sequence[str]) -> str:
    return function_text(f"int {name}({_PARAMETERS})", ["(void)resource_handle;", *body])


def _fail_if(condition: str, message: str) -> Iterator[str]:
    yield f"if ({condition}) {{"
    yield f"  return graven_packed_fail(out_value, out_type_code, {c_string(message)});"
    yield "}"


def _lookup(function: str, addresses: Mapping[int, str]) -> str:
    is_wrong = "num_args != 1 || (type_codes[0] != GRAVEN_ARG_INT && type_codes[0] != GRAVEN_ARG_UINT)"
    body = [
        "const void *address = NULL;",
        *_fail_if(is_wrong, f"{_LOOKUP} takes one argument, an integer id"),
        "switch (args[0].v_int64) {",
        *(f"  case {number}: address = {symbol}; break;" for number, symbol in addresses.items()),
        "  default: break;",
        "}",
        "/* As a pointer: a 64-bit integer would read back as NULL on a 32-bit big-endian machine. */",
        "out_value->v_handle = (void *)(uintptr_t)address;",
        "*out_type_code = address != NULL ? GRAVEN_ARG_HANDLE : GRAVEN_ARG_NULL;",
        "return 0;",
    ]
    return _packed_function(function, body)


def _run(function: str, entry: EntryPoints) -> str:
    parameters = run_parameters(entry)
    tensors = entry.named_inputs | entry.named_outputs
    body = [f"void *addresses[{len(parameters)}];", "int32_t status;"]
    checks = [
        *_fail_if(
            f"num_args != {len(parameters)}",
            f"{function} takes {len(parameters)} arguments: {', '.join(parameters)[:2000]}",
        )
    ]
    for index, name in enumerate(parameters):
        if tensor := tensors.get(name):
            expected = [int(tensor.dtype.code), tensor.dtype.bits, len(tensor.shape), *tensor.shape]
            body.append(f"static const int64_t expected_{index}[] = {initialiser(expected)};")
            wanted = f"a dense, aligned {tensor.dtype}{list(tensor.shape)} tensor"
            checks += _check_argument(index, name, "gv_tensor", f"expected_{index}", wanted)
        else:
            checks += _check_memory(index, name, entry)
    arguments = ", ".join(f"({of})addresses[{index}]" for index, of in enumerate(parameters.values()))
    checks.append(f"status = {entry.name}_run({arguments});")
    for status in entry.errors:
        checks += _fail_if(f"status == {entry.status_macro(status)}", status.message)
    return _packed_function(function, [*body, *checks, "return (int)status;"])


def _reset(function: str, entry: EntryPoints) -> str:
    names = ["workspace", "blob"] if entry.is_updatable else ["workspace"]
    wanted = (
        "two arguments, the workspace and the blob" if entry.is_updatable else "one argument, the workspace"
    )
    arguments = ", ".join(f"addresses[{index}]" for index in range(len(names)))
    body = [
        f"void *addresses[{len(names)}];",
        *_fail_if(f"num_args != {len(names)}", f"{function} takes {wanted}"),
        *(line for index, name in enumerate(names) for line in _check_memory(index, name, entry)),
        *_fail_if(
            f"(uintptr_t)addresses[0] % {entry.macro('workspace_align')} != 0",
            Status.MISALIGNED_WORKSPACE.message,
        ),
        f"{entry.name}_reset({arguments});",
        "return 0;",
    ]
    return _packed_function(function, body)


def _check_memory(index: int, name: str, entry: EntryPoints) -> Iterator[str]:
    size = entry.macro(name, "bytes")
    return _check_argument(index, name, "gv_memory", size, f"a dense tensor of {size} bytes or more")


def _check_argument(index: int, name: str, check: str, expected: str, wanted: str) -> Iterator[str]:
    call = f"{check}(&args[{index}], type_codes[{index}], {expected}, &addresses[{index}])"
    return _fail_if(f"!{call}", f"argument {index} ({name}) must be a handle or {wanted}")


def _registry(name: str, functions: Mapping[str, str]) -> str:
    names = "".join(f"{function}\\0" for function in functions)
    size = sum(len(function) + 1 for function in functions) + 1
    body = [
        "/* The count is a member, so that it has this machine's byte order. */",
        f"static const struct {{ uint16_t count; char text[{size}]; }} names = {{",
        f'    {len(functions)}, "{names}"}};',
        f"static const TVMBackendPackedCFunc functions[] = {initialiser(functions.values())};",
        "static const TVMFuncRegistry registry = {(const char *)&names, functions};",
        "static const TVMModule library = {&registry};",
        "return &library;",
    ]
    return function_text(f"const TVMModule *{name}_TVMSystemLibEntryPoint(void)", body)
