"""Loop IR to C, with headers and calling interfaces."""

from graven_codegen import half_forms, helium_comparisons, scalar_forms, vector_forms  # noqa: F401 (imported to register their forms)
from graven_codegen.assumptions import DOUBLE_CONSTANTS_GUARD, target_guard
from graven_codegen.c_types import CodegenError, c_literal, c_type, qualified
from graven_codegen.entry_builders import ResetBuilder, RunBuilder, forwarding
from graven_codegen.entry_points import BLOB_ERRORS, Argument, EntryPoints, Pool, Size, Status, word_type
from graven_codegen.forms import (
    ANY_OPERATION,
    GENERIC_LEVEL,
    TUNED_LEVEL,
    Binding,
    Definition,
    Form,
    spelling,
)
from graven_codegen.header import print_header
from graven_codegen.header_layout import (
    HAS_GNU_C,
    banner,
    define,
    function_text,
    header_file,
    initialiser,
    join_sections,
    segment_macro,
    shape_macros,
)
from graven_codegen.identifiers import Namespace, c_comment, c_identifier, c_string
from graven_codegen.library_names import check_library_name, library_name
from graven_codegen.opaque_vectors import (
    OpaqueVectors,
    as_gather,
    as_shuffle,
    on_bytes,
    scalar_if_uniform,
    vector_first,
)
from graven_codegen.packed_interface import packed_files
from graven_codegen.processor_check import processor_check
from graven_codegen.source import print_c
from graven_codegen.spelling_choice import SpellingChoice
from graven_codegen.thread_pool import thread_pool_files, thread_pool_source
from graven_codegen.tvmgen_interface import tvmgen_files

__all__ = [
    "ANY_OPERATION",
    "BLOB_ERRORS",
    "DOUBLE_CONSTANTS_GUARD",
    "GENERIC_LEVEL",
    "HAS_GNU_C",
    "TUNED_LEVEL",
    "Argument",
    "Binding",
    "CodegenError",
    "Definition",
    "EntryPoints",
    "Form",
    "Namespace",
    "OpaqueVectors",
    "Pool",
    "ResetBuilder",
    "RunBuilder",
    "Size",
    "SpellingChoice",
    "Status",
    "as_gather",
    "as_shuffle",
    "banner",
    "c_comment",
    "c_identifier",
    "c_literal",
    "c_string",
    "c_type",
    "check_library_name",
    "define",
    "forwarding",
    "function_text",
    "header_file",
    "initialiser",
    "join_sections",
    "library_name",
    "on_bytes",
    "packed_files",
    "print_c",
    "print_header",
    "processor_check",
    "qualified",
    "scalar_if_uniform",
    "segment_macro",
    "shape_macros",
    "spelling",
    "target_guard",
    "thread_pool_files",
    "thread_pool_source",
    "tvmgen_files",
    "vector_first",
    "word_type",
]
