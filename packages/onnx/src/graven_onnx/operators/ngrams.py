"""Counts of n-grams in sequences of token numbers."""

from itertools import pairwise
from typing import Literal

import numpy as np

import graven_ir as ir
from graven_graph import Array, Value, ops, require
from graven_onnx.items import Floats, Ints
from graven_onnx.limits import require_small
from graven_onnx.registry import operator


def _occurrences(rows: Value, grams: Array, most_skipped: int) -> Value:
    """How often each row has each n-gram, with up to so many tokens between neighbours, evenly."""
    length, tokens = grams.shape[1], rows.shape[1]
    strides = range(1, min(most_skipped + 1, tokens) + 1 if length > 1 else 2)
    require_small(len(strides) * tokens * length, "its table of positions")
    starts = [(start, stride) for stride in strides for start in range(tokens - stride * (length - 1))]
    positions = np.array([start + stride * np.arange(length) for start, stride in starts], np.int64)
    matches: Value = ops.constant(True)
    for column, wanted in zip(positions.reshape(-1, length).T, grams.T, strict=True):
        matches &= ops.take(rows, column, 1)[:, None].eq(wanted[:, None])
    return ops.reduce("add", ops.cast(matches, ir.INT32), 2, keepdims=False)


@operator("TfIdfVectorizer")
def tf_idf_vectorizer(
    x: Value,
    *,
    mode: Literal["TF", "IDF", "TFIDF"],
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Ints,
    ngram_indexes: Ints,
    pool_int64s: Ints,
    weights: Floats = (),
) -> Value:
    require(x.rank in (1, 2), f"it takes a sequence or a matrix of them, not {x.type}")
    rows, parts = ops.cast(x[None] if x.rank == 1 else x, ir.INT64), []
    for length, (start, end) in enumerate(pairwise([*ngram_counts, len(pool_int64s)]), 1):
        grams = np.array(pool_int64s[start:end], np.int64).reshape(-1, length)
        if min_gram_length <= length <= max_gram_length:
            parts.append(_occurrences(rows, grams, max_skip_count))
        else:
            parts.append(ops.full((rows.shape[0], len(grams)), 0, ir.INT32))
    counts = ops.transpose(ops.concat(parts, 1))
    fits = len(ngram_indexes) == counts.shape[0] and min(ngram_indexes, default=-1) >= 0
    require(fits, f"it needs a column for each of its {counts.shape[0]} n-grams")
    zeros = ops.full((max(ngram_indexes) + 1, rows.shape[0]), 0, ir.INT32)
    totals = ops.transpose(ops.scatter(zeros, ops.constant(ngram_indexes, ir.INT32), counts, "add"))
    y = ops.cast(totals > 0 if mode == "IDF" else totals, ir.FLOAT32)
    if weights and mode != "TF":
        require(len(weights) == len(ngram_indexes), "it needs a weight for each n-gram")
        scales = np.zeros(y.shape[1])
        scales[list(ngram_indexes)] = weights
        y *= scales
    return y[0] if x.rank == 1 else y
