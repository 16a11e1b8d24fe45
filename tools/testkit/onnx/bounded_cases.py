"""One ONNX model with each operator on tensors whose length depends on the data, and inputs for it.

Each statement gives an output. `rows` is [n, 4] and `others` [m, 4], for n and m from 0 to 7.
"""

import re

import numpy as np

from testkit.onnx.models import model_of

_STATEMENTS = """
    picked = Compress<axis=0>(index, mask)
    rows = Compress<axis=0>(x, mask)
    others = Compress<axis=-2>(x, other_mask)
    flat_picks = Compress(x, mask)
    positive = Greater(x, zero)
    places = NonZero(positive)
    tuples = Transpose(places)
    elements = GatherND(x, tuples)
    same_rows = Gather(x, picked)
    nested = NonZero(rows)
    shape = Shape(rows)
    size = Size(rows)
    n = Gather(shape, first)
    sums = Add(rows, same_rows)
    logs = Log(rows)
    clipped = Clip(rows, zero)
    signs = Cast<to=6>(rows)
    chosen = Where(positive_rows, rows, zero)
    columns = Transpose(rows)
    mixed = MatMul(rows, w)
    dense = Gemm<transB=1>(rows, w, bias)
    shares = Softmax(rows)
    column_shares = Softmax<axis=0>(columns)
    mixed_columns = MatMul(w, columns)
    best = ArgMax<axis=1, keepdims=0>(rows)
    means = ReduceMean(rows, one)
    total = ReduceSum(rows, nought)
    least = ReduceMin<keepdims=0>(rows)
    running = CumSum(rows, first)
    head = Slice(rows, nought, two)
    tail = Slice(rows, minus_two, far)
    odd = Slice(rows, one, minus_one, nought, two)
    backwards = Slice(rows, minus_one, far_back, nought, minus_one)
    all_if_none = Slice(x, nought, far_if_none)
    corner = Slice(x, nought, length)
    after = Slice(x, length, far)
    left, right = Split<axis=1, num_outputs=2>(rows)
    wide = Concat<axis=1>(right, same_rows)
    joined = Concat<axis=0>(rows, x, others, rows)
    joined_columns = Concat<axis=1>(columns, w)
    flat = Reshape(rows, minus_one)
    flat_columns = Reshape(columns, minus_one)
    pairs = Reshape(rows, by_two)
    lifted = Unsqueeze(rows, nought)
    lowered = Squeeze(lifted, nought)
    flattened = Flatten<axis=2>(lifted)
    ones = ConstantOfShape<value=float[1] {1}>(shape)
    spread = Expand(bias, shape)
    tiled = Tile(rows, two_by_one)
    steps = Range(first, n, stride)
    framed = Pad(rows, margins, seven)
    filled_up = Pad(rows, to_seven)
    top, order = TopK<axis=0>(rows, length)
    low, low_order = TopK<axis=0, largest=0>(joined, two)
    reordered = GatherElements<axis=0>(rows, order)
    from_the_end = Gather(joined, minus_two)
    replaced = ScatterND(x, tuples, negated)
    added = ScatterElements<axis=0, reduction="add">(x, order, rows)
    values, firsts, inverse, counts = Unique(x)
    seen, seen_firsts, seen_inverse, seen_counts = Unique<sorted=0>(joined)
    distinct, distinct_firsts, distinct_inverse, distinct_counts = Unique<axis=0>(halves)
    sides, side_firsts, side_inverse, side_counts = Unique<axis=1, sorted=0>(fixed_halves)
    kept = NonMaxSuppression(boxes, scores, three, overlap, zero)
    kept_centers = NonMaxSuppression<center_point_box=1>(boxes, scores, far, overlap)
    kept_rows = NonMaxSuppression(lifted, row_scores, limit, overlap)
    either = If(is_empty) <then_branch = a () => (p) { p = Identity(w) }, else_branch = b () => (q) {
        last = Gather(rows, minus_one) q = Add(rows, last) }>
"""
_INNER = """
    positive_rows = Greater(rows, zero)
    length = Unsqueeze(n, nought)
    missing = Sub(seven_rows, length)
    to_seven = Concat<axis=0>(nought, nought, missing, nought)
    negated = Neg(elements)
    is_high = Greater(joined, zero)
    high = Cast<to=1>(is_high)
    halves = Slice(high, nought, two, one)
    fixed_high = Cast<to=1>(positive)
    fixed_halves = Slice(fixed_high, nought, two)
    three_columns = Slice(columns, one, far)
    row_scores = Unsqueeze(three_columns, nought)
    is_empty = Equal(n, first)
    far_if_none = Where(is_empty, far, length)
"""
_LISTS = {"nought": [0], "one": [1], "two": [2], "three": [3], "minus_one": [-1], "minus_two": [-2]}
_LISTS |= {"far": [2**63 - 1], "far_back": [-(2**63) + 1], "by_two": [-1, 2], "two_by_one": [2, 1]}
_LISTS |= {"margins": [1, 0, 2, -1], "seven_rows": [7], "first": 0, "stride": 2, "index": range(7)}


def bounded_steps(count=8):
    """Few distinct numbers, so that scores and overlaps tie. The first masks pick nothing, and all."""
    random = np.random.default_rng(0)
    return [
        {
            "x": np.float32(random.integers(-2, 4, (7, 4))),
            "mask": random.random(7) < (share := [0, 1, 0.2][step] if step < 3 else 0.6),
            "other_mask": random.random(7) < 1 - share,
            "boxes": np.float32(random.integers(-1, 4, (2, 12, 4))),
            "scores": np.float32(random.integers(0, 4, (2, 2, 12))),
            "limit": np.int64([step]),
        }
        for step in range(count)
    ]


def bounded_model():
    outputs = ", ".join(re.findall(r"^    (\w[\w, ]*) = [A-Z]", _STATEMENTS, re.MULTILINE))
    constants = {name: np.array(numbers, np.int64) for name, numbers in _LISTS.items()}
    constants |= {"zero": np.float32(0), "seven": np.float32(7), "overlap": np.float32([0.25])}
    constants |= {"w": np.float32(np.arange(16).reshape(4, 4) % 5), "bias": np.float32([1, 2, 3, 4])}
    return model_of(_STATEMENTS + _INNER, bounded_steps(1)[0], outputs, **constants)
