"""Slices, gathers and scatters."""

from testkit.tflite.cases.registry import ANY, IMAGE, alike, case


def indices(b, shape, extent):
    return b.input(shape, "int32", within=(0, extent - 1))


@case("f 8 16 32 b", ANY)
def slices(b, t):
    x = b.input(IMAGE, t)
    return [
        b.op("SLICE", x, [1, 0, 2, 1], [1, -1, 3, 2], out=(1, 5, 3, 2)),
        b.op("SLICE", x, indices(b, (4,), 2), [1, 3, 5, 2], out=(1, 3, 5, 2)),
        b.op("STRIDED_SLICE", x, [0, -1, 1, 0], [2, 0, 99, 0], [1, -2, 2, 1], out=(2, 2, 3, 4), end_mask=8),
        b.op(
            "STRIDED_SLICE",
            x,
            [1, 3, -2, 0],
            [2, 0, -1, 3],
            [1, -1, 1, 1],
            out=(4, 3),
            begin_mask=2,
            shrink_axis_mask=5,
        ),
    ]


@case("", "f 8")
def slices_with_masks(b, t):
    x, at = b.input(IMAGE, t), b.input((1,), "int32", within=(0, 1))
    return [
        b.op(
            "STRIDED_SLICE",
            x,
            [0, 0, 1],
            [0, 0, 3],
            [1] * 3,
            out=(2, 5, 6, 1, 2),
            ellipsis_mask=1,
            new_axis_mask=2,
        ),
        b.op("STRIDED_SLICE", x, [0, 1, 2, 1], [1, 2, 3, 2], [1] * 4, out=(1, 2, 3, 2), offset=True),
        b.op("STRIDED_SLICE", x, at, b.op("ADD", at, [1]), [1], out=(5, 6, 4), shrink_axis_mask=1),
    ]


@case("", "f")
def slices_with_ends_as_distances(b, t):
    x = b.input((8,), t)
    forms = [(-3, 3, 1, 0), (-6, 4, 2, 0), (-2, -3, -1, 0), (5, -3, -1, 1), (5, 2, 1, 1), (-20, 2, 1, 0)]
    return [
        b.op("STRIDED_SLICE", x, [at], [far], [step], out=(far // step,), begin_mask=mask, offset=True)
        for at, far, step, mask in forms
    ]


@case("f 8 16 32", "f 8 32")
def dynamic_update_slice(b, t):
    x = b.input((4, 3, 5), t)
    return b.op("DYNAMIC_UPDATE_SLICE", x, *alike(b, x, (2, 3, 1)), b.input((3,), "int32", within=(-2, 6)))


@case("f 8", ANY)
def gather(b, t):
    x = b.input(IMAGE, t)
    return [
        b.op("GATHER", x, indices(b, (3, 2), 6), out=(2, 5, 3, 2, 4), axis=-2),
        b.op("GATHER", x, indices(b, (2, 3), 6), out=(2, 5, 3, 4), axis=2, batch_dims=1),
        b.op("GATHER", x, [4, 0, 1], out=(2, 3, 6, 4), axis=1),
        b.op("GATHER_ND", b.input((3, 3, 2), t), indices(b, (4, 2), 3), out=(4, 2)),
    ]


@case("", "f 32")
def scatter_nd(b, t):
    return b.op(
        "SCATTER_ND", indices(b, (6, 2), 3), b.input((6, 2), t), [3, 4, 2], out=b.tensor((3, 4, 2), t)
    )


@case("f 8", "f 8")
def embedding_lookup(b, t):
    tables = [b.weights((9, 4), t, 1), *[b.weights((9, 4), "int8", 1)] * (t == "float32")]
    return [
        b.op("EMBEDDING_LOOKUP", indices(b, (5,), 9), table, out=b.like(tables[0], (5, 4)))
        for table in tables
    ]
