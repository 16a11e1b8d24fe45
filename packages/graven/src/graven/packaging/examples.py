"""A package's example: it runs the model once and prints the outputs, or prints the first parameter.

Its variables have no underscore in their names, so none can clash with a name of the library.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from graven_codegen import c_type, function_text, join_sections, word_type
from graven_linker import Library, PortEntry, TensorEntry
from graven_runtime import dtype

_MOST_PRINTED = 16


@dataclass(frozen=True)
class _Console:
    """Statements that print a line. `{}` is the text of a message, or an expression."""

    header: str
    text: str
    integer: str
    real: str


_STDIO = _Console("stdio.h", 'puts("{}");', r'printf("%ld\n", (long){});', r'printf("%g\n", (double){});')
_SERIAL = _Console(
    "Arduino.h", 'Serial.println("{}");', "Serial.println((long){});", "Serial.println((double){}, 6);"
)


def program(library: Library, *, entry: str = "main", has_files: bool = False) -> str:
    """A C program. `app_main` is the entry point that returns nothing."""
    start = (
        function_text("int main(void)", ["return demonstrate();"])
        if entry == "main"
        else function_text(f"void {entry}(void)", ["demonstrate();"])
    )
    return join_sections([*_Example(library, _STDIO, has_files).sections(), start])


def sketch(library: Library) -> str:
    setup = function_text("void setup()", ["Serial.begin(115200);", "while (!Serial) {}", "demonstrate();"])
    return join_sections([*_Example(library, _SERIAL, False).sections(), setup, "void loop() {}"])


class BlobSource(NamedTuple):
    """How an example gets its variable `blob`."""

    declarations: list[str]
    loading: list[str]
    size: str
    remedy: str


def blob_source(library: Library, *, has_files: bool) -> BlobSource:
    assert library.manifest["blob"]
    file, prefix = library.manifest["blob"]["file"], library.name.upper()
    size = f"{prefix}_BLOB_BYTES"
    if has_files:
        declarations = [f"alignas({prefix}_BLOB_ALIGN) static unsigned char blob[{size}];"]
        loading = [
            f'FILE *file = fopen("{file}", "rb");',
            "const size_t size = file ? fread(blob, 1, sizeof blob, file) : 0;",
            "if (file) fclose(file);",
        ]
        return BlobSource(declarations, loading, "size", f"run this in the folder that holds {file}")
    declarations = [
        f"#ifndef BLOBADDRESS\n#define BLOBADDRESS 0 /* where you flashed {file} */\n#endif",
        "static const void *const blob = (const void *)BLOBADDRESS;",
    ]
    return BlobSource(declarations, [], size, f"flash {file}, and define BLOBADDRESS as its address")


class _Example:
    def __init__(self, library: Library, console: _Console, has_files: bool) -> None:
        self._library, self._console, self._has_files = library, console, has_files
        self._name, self._prefix, self._manifest = library.name, library.name.upper(), library.manifest
        self._blob_argument = ", blob" if library.is_updatable else ""
        self._inputs = {f"input{index}": each for index, each in enumerate(self._manifest["inputs"])}
        self._outputs = {f"output{index}": each for index, each in enumerate(self._manifest["outputs"])}
        self._pools = {f"pool{index}": each["c_name"] for index, each in enumerate(self._manifest["pools"])}

    def sections(self) -> Iterator[str]:
        if self._library.is_model:
            purpose = f"Runs {self._name} once on zeros, and prints the start of each output."
            memory, body = [*self._memory()], [*self._run()]
        else:
            purpose = f"Prints the start of a tensor of {self._name}."
            memory, body = [], [*self._show_parameter()]
        blob_memory, blob_check = self._blob()
        yield f"/* {purpose} Copy this file before you edit it. */"
        yield f'#include <{self._console.header}>\n#include <stdalign.h>\n\n#include "{self._name}.h"'
        yield "\n".join([*memory, *blob_memory])
        yield function_text("static int demonstrate(void)", [*blob_check, *body, "return 0;"])

    def _macro(self, c_name: str, suffix: str) -> str:
        return f"{self._prefix}_{c_name.upper()}_{suffix}"

    def _memory(self) -> Iterator[str]:
        for variable, pool in {"workspace": "workspace", **self._pools}.items():
            alignment, size = self._macro(pool, "ALIGN"), self._macro(pool, "BYTES")
            yield f"alignas({alignment}) static unsigned char {variable}[{size}];"
        for variable, tensor in (self._inputs | self._outputs).items():
            count = self._macro(tensor["c_name"], "COUNT") if tensor["bytes"] else 1
            yield f"static {c_type(word_type(dtype(tensor['dtype'])))} {variable}[{count}];"

    def _run(self) -> Iterator[str]:
        for variable, tensor in self._inputs.items():
            if tensor["bytes"]:
                zero = self._converted("quantize", tensor, "0.0f") or "0"
                count = self._macro(tensor["c_name"], "COUNT")
                yield f"for (long i = 0; i < {count}; ++i) {variable}[i] = {zero};"
        arguments = ["workspace", *self._inputs, *self._outputs, *self._pools]
        if self._manifest["blob"]:
            arguments.append("blob")
        yield f"{self._name}_reset(workspace{self._blob_argument});"
        yield from self._fail_if(
            f"{self._name}_run({', '.join(arguments)}) != {self._prefix}_STATUS_OK",
            f"{self._name}_run failed",
        )
        for variable, tensor in self._outputs.items():
            real = self._converted("dequantize", tensor, f"{variable}[i]")
            yield from self._show(tensor, real or f"{variable}[i]", is_real=bool(real))

    def _converted(self, helper: str, tensor: PortEntry, value: str) -> str | None:
        """A call of the header's helper for element `i`, if the tensor is quantised."""
        quantization = tensor["quantization"]
        if not (quantization and dtype(tensor["dtype"]).is_integer):
            return None
        if (channels := len(quantization["scales"])) > 1:
            stride = math.prod(tensor["shape"][(quantization["axis"] or 0) + 1 :])
            value += f", (int32_t)(i / {max(stride, 1)} % {channels})"
        return f"{self._name}_{helper}_{tensor['c_name']}({value}{self._blob_argument})"

    def _show_parameter(self) -> Iterator[str]:
        for tensor in self._manifest["parameters"][:1]:
            yield from self._show(
                tensor, tensor["c_name"] + ("(blob)[i]" if self._manifest["blob"] else "[i]")
            )

    def _show(self, tensor: TensorEntry, element: str, *, is_real: bool = False) -> Iterator[str]:
        word = word_type(dtype(tensor["dtype"]))
        statement = self._console.real if is_real or word.is_float else self._console.integer
        yield self._console.text.format(f"{tensor['c_name']}:")
        count = min(tensor["bytes"] // word.bytes, _MOST_PRINTED)
        yield f"for (int i = 0; i < {count}; ++i) {statement.format(element)}"

    def _blob(self) -> tuple[list[str], list[str]]:
        """The lines that declare the blob, and those that load and check it."""
        if not self._manifest["blob"]:
            return [], []
        blob = blob_source(self._library, has_files=self._has_files)
        check = self._fail_if(f"{self._name}_check_blob(blob, {blob.size}) != 0", blob.remedy)
        return blob.declarations, [*blob.loading, *check]

    def _fail_if(self, condition: str, message: str) -> list[str]:
        return [f"if ({condition}) {{", f"  {self._console.text.format(message)}", "  return 1;", "}"]
