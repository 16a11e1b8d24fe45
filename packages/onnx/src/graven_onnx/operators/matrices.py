"""Matrix products and determinants."""

import graven_ir as ir
from graven_graph import Value, ops, require
from graven_onnx.operators.positions import positions
from graven_onnx.operators.precision import for_products, in_float32
from graven_onnx.registry import operator
from graven_runtime import DataType


@operator("MatMul")
@in_float32
def matmul(a: Value, b: Value) -> Value:
    return ops.matmul(a, b, result=a.dtype)


@operator("Gemm", since=7)
@in_float32
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
) -> Value:
    require(a.rank and b.rank == 2, f"it takes matrices, not {a.type} and {b.type}")
    left = ops.move_axis(a, -1, -2) if trans_a and a.rank > 1 else a
    right = ops.transpose(b) if trans_b else b
    # Integer terms that a fraction scales down may exceed their type, though the result does not.
    is_fractional = a.dtype.is_integer and (alpha % 1 or beta % 1)
    wide = (ir.INT64 if a.dtype.bits < 64 else ir.FLOAT64) if is_fractional else a.dtype
    y = _scaled(matmul(ops.cast(left, wide), ops.cast(right, wide)), alpha, a.dtype)
    if c is not None and beta != 0:
        y += ops.broadcast_to(_scaled(ops.cast(c, wide), beta, a.dtype), y.shape)
    return ops.cast(y, a.dtype)


def _scaled(x: Value, factor: float, of: DataType) -> Value:
    """A term of a result of the type `of`. That of integers is rounded towards zero."""
    if not (of.is_integer and factor % 1):
        return x * factor
    return ops.cast(ops.apply("trunc", ops.cast(x, ir.FLOAT64) * factor), x.dtype)


@operator("Det")
@in_float32
def determinant(x: Value) -> Value:
    """By Gaussian elimination with partial pivoting."""
    require(x.rank >= 2 and x.shape[-1] == x.shape[-2], f"{x.type} holds no square matrices")
    rows = positions(x.shape, -2)

    def eliminate(k: Value, a: Value, product: Value) -> list[Value]:
        def at_k(matrix: Value, axis: int) -> Value:
            return ops.take(matrix, k[None], axis, checked=False)

        best = ops.arg_reduce("max", ops.where(rows >= k, ops.apply("abs", at_k(a, -1)), -1), -2)
        pivot_row = ops.reduce("add", ops.where(rows.eq(best), a, 0), -2)
        pivot, swapped = at_k(pivot_row, -1), ops.where(rows.eq(best), at_k(a, -2), a)
        factors = ops.where(pivot.eq(0), 0, at_k(swapped, -1) / pivot)
        return [
            ops.constant(True),
            swapped - factors * pivot_row,
            product * for_products(ops.where(best.eq(k), pivot, -pivot)),
        ]

    ones = for_products(ops.full((*x.shape[:-2], 1, 1), 1, x.dtype))
    product = ops.loop(eliminate, [x, ones], x.shape[-1])[1] if x.size else ones
    return ops.cast(product[..., 0, 0], x.dtype)
