"""What a C file needs before its functions: headers, macros, vector types and inline forms."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence

from graven_codegen.c_types import c_type, vector_typedef
from graven_codegen.header_layout import HAS_GNU_C
from graven_codegen.identifiers import Namespace
from graven_codegen.opaque_vectors import OpaqueVectors
from graven_codegen.wrapping import wrapped
from graven_ir import Support
from graven_node import post_order
from graven_runtime import DataType

# Each layer keeps its own frame, so the stack does not grow with the depth of the model.
# Unless a local array asks for alignment, gcc 12 may use aligned AVX stores on it without aligning the frame.
_MACROS = f"""\
#if {HAS_GNU_C}
#define GV_RESTRICT __restrict
#define GV_INLINE static inline __attribute__((always_inline))
#define GV_PRIVATE static __attribute__((noinline))
#else
#define GV_RESTRICT
#define GV_INLINE static inline
#define GV_PRIVATE static
#endif
#if {HAS_GNU_C} && defined(__AVX__)
#define GV_LOCAL __attribute__((aligned(64)))
#else
#define GV_LOCAL
#endif"""
_MAY_BE_UNUSED = f"""\
#if {HAS_GNU_C}
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-function"
#endif
{{}}
#if {HAS_GNU_C}
#pragma GCC diagnostic pop
#endif"""


class Prelude:
    """Collects, once each and in order of first use, what the printed functions refer to."""

    def __init__(self, opaque_vectors: OpaqueVectors | None = None) -> None:
        self.opaque_vectors = opaque_vectors
        self.headers = {"stdbool.h", "stdint.h"}
        self._typedefs: dict[str, None] = {}
        self._support: dict[str, None] = {}
        self._inline: dict[tuple[str, str, str], str] = {}
        self._names = Namespace()

    def type_name(self, of: DataType) -> str:
        if of.lanes > 1 and self.opaque_vectors:
            self._typedefs[self.opaque_vectors.preamble] = None
            return self.opaque_vectors.type_name(of)
        if of.lanes > 1:
            self._typedefs[vector_typedef(of)] = None
        return c_type(of)

    def aliasing_type_name(self, of: DataType, *, aligned: bool) -> str:
        """A type through which any memory may be read and written as `of`."""
        name = f"gv_{of}_{'aligned' if aligned else 'anywhere'}"
        attributes = "may_alias" if aligned else "may_alias, aligned(1)"
        self._typedefs[f"typedef {self.type_name(of)} {name} __attribute__(({attributes}));"] = None
        return name

    def support(self, root: Support) -> None:
        for piece in post_order([root], lambda piece: piece.requires):
            self.headers.update(piece.headers)
            if piece.source:
                self._support[piece.source.strip()] = None

    def helper_name(self, hint: str) -> str:
        return f"gv_{self._names.claim(hint)}"

    def inline_function(self, hint: str, result: str, params: Sequence[str], body: str) -> str:
        """The name of an inline function with this text."""
        key = result, ", ".join(params) or "void", body
        if key not in self._inline:
            self._inline[key] = self.helper_name(hint)
        return self._inline[key]

    def sections(self, includes: Sequence[str]) -> Iterator[str]:
        system = [f"#include <{header}>" for header in sorted(self.headers)]
        yield "\n".join(system + [f'#include "{header}"' for header in includes])
        yield _MACROS
        if self._typedefs:
            yield "\n".join(self._typedefs)
        if self._support:
            yield _MAY_BE_UNUSED.format("\n\n".join(self._support))
        for (result, params, body), name in self._inline.items():
            yield wrapped(f"GV_INLINE {result} {name}({params}) {{\n{textwrap.indent(body, '  ')}\n}}")
