"""The sizes past which a file is refused. Real models stay far below them."""

MAX_OPERATORS = 100_000
"""In the whole model, counting a subgraph once for each place that calls it."""
MAX_TENSORS = 400_000
MAX_NESTING = 16
"""How deep subgraphs may call each other."""
MAX_RESIZED_EXTENT = 1 << 16
MAX_UNROLLED_TRIPS = 4096
"""Of a loop whose shapes depend on its counter."""
MAX_FILTER_BANK_WEIGHTS = 1 << 24
"""Its channels times the bins of its spectrum."""
