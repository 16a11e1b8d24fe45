"""The sizes past which a file is refused. Real models stay far below them."""

from graven_graph.frontend import require_supported

MAX_FILE_BYTES = 2**31 - 1
"""Protocol Buffers' own limit. Larger models keep their weights in external data."""
MAX_NODES = 100_000
"""In the file, and again once functions are expanded and loops unrolled."""
MAX_NESTING = 24
"""Subgraphs and function calls inside each other."""
MAX_UNROLLED = 4096
"""Tensors in a sequence, and iterations of a loop whose shapes change."""
MAX_KNOWN_ELEMENTS = 1 << 22
"""Of an array that an operator works out while it is imported: shapes, indices, filter taps."""


def require_small(count: float, what: str) -> None:
    require_supported(
        count <= MAX_KNOWN_ELEMENTS, f"{what} has {count} elements; the limit is {MAX_KNOWN_ELEMENTS}"
    )
