"""The built-in operators, one family to a module. Importing a module registers its operators."""
# ruff: noqa: F401

from graven_onnx.operators import (
    activations,
    arithmetic,
    bounded,
    casts,
    classical,
    constants,
    control,
    convolutions,
    einsum,
    indexing,
    matrices,
    movement,
    ngrams,
    normalization,
    pooling,
    recurrent,
    reductions,
    resize,
    sampling,
    selection,
    sequences,
    shapes,
    signal,
)

# These load the integer rules, which attach to the operators above.
from graven_onnx.operators import quantized, transformers  # isort: skip
