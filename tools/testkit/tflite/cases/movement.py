"""Operators that rearrange or make tensors."""

from testkit.tflite.cases.registry import ANY, IMAGE, MANY, alike, case


@case("f 8 16 32 64 b", ANY)
def reshape(b, t):
    x = b.input(IMAGE, t)
    return [b.op("RESHAPE", x, [-1, 8], out=(30, 8)), b.op("RESHAPE", x, out=(4, 60), new_shape=[4, -1])]


@case("f 8 16", ANY)
def squeeze_and_expand(b, t):
    x = b.input((1, 3, 1, 2), t)
    squeezed = [b.op("SQUEEZE", x, out=(3, 2)), b.op("SQUEEZE", x, out=(1, 3, 2), squeeze_dims=[-2])]
    return [*squeezed, b.op("EXPAND_DIMS", x, -1, out=(1, 3, 1, 2, 1))]


@case("f 8 16", ANY)
def transpose(b, t):
    return b.op("TRANSPOSE", b.input(IMAGE, t), [2, 0, 3, 1], out=(6, 2, 4, 5))


@case("f 8 16 32", ANY)
def reverse(b, t):
    return b.op("REVERSE_V2", b.input(IMAGE, t), [1, 2])


@case("f 8 16 32", ANY)
def pad(b, t):
    x, amounts = b.input(IMAGE, t), [[0, 0], [1, 2], [0, 1], [3, 0]]
    fill = b.constant([7], t, x.scale, x.zero_point)
    return [b.op("PAD", x, amounts, out=(2, 8, 7, 7)), b.op("PADV2", x, amounts, fill, out=(2, 8, 7, 7))]


@case("f 8", ANY)
def mirror_pad(b, t):
    x, amounts = b.input(IMAGE, t), [[0, 0], [4, 2], [0, 1], [3, 0]]
    return [b.op("MIRROR_PAD", x, amounts, out=(2, 11, 7, 7), mode=mode) for mode in ("REFLECT", "SYMMETRIC")]


@case("f 8 16 32 64 b", ANY)
def concatenation(b, t):
    x = b.input(IMAGE, t)
    return b.op("CONCATENATION", x, *alike(b, x, (2, 5, 1, 4)), x, out=(2, 5, 13, 4), axis=-2)


@case("", "u")
def concatenation_of_scales(b, t):
    return b.op("CONCATENATION", b.input(MANY, t), b.input(MANY, t), out=b.tensor((16, 64), t))


@case("f 8 16 32", ANY)
def pack_and_unpack(b, t):
    x = b.input((3, 2, 4), t)
    packed = b.op("PACK", x, *alike(b, x, x.shape), out=(3, 2, 4, 2), axis=-1, values_count=2)
    return [packed, *b.op("UNPACK", x, out=[b.like(x, (3, 4)) for _ in range(2)], axis=1, num=2)]


@case("f 8 16 32", ANY)
def split(b, t):
    x = b.input(IMAGE, t)
    even = b.op("SPLIT", 2, x, out=[b.like(x, (2, 5, 2, 4)) for _ in range(3)], num_splits=3)
    uneven = [b.like(x, (2, size, 6, 4)) for size in (1, 4)]
    return even + b.op("SPLIT_V", x, [1, -1], -3, out=uneven, num_splits=2)


@case("f 8", "f 8 u")
def blocks(b, t):
    x = b.input((4, 4, 6, 4), t)
    return [
        b.op("SPACE_TO_DEPTH", x, out=(4, 2, 3, 16), block_size=2),
        b.op("DEPTH_TO_SPACE", x, out=(4, 8, 12, 1), block_size=2),
        b.op("BATCH_TO_SPACE_ND", x, [2, 2], [[0, 1], [2, 0]], out=(1, 7, 10, 4)),
        b.op("BATCH_TO_SPACE_ND", b.input((4, 3, 2), t), [2], [[1, 0]], out=(2, 5, 2)),
    ]


@case("", "f 8 u")
def space_to_batch(b, t):
    return [
        b.op("SPACE_TO_BATCH_ND", b.input(IMAGE, t), [2, 3], [[1, 0], [1, 2]], out=(12, 3, 3, 4)),
        b.op("SPACE_TO_BATCH_ND", b.input((2, 5, 3), t), [2], [[2, 1]], out=(4, 4, 3)),
    ]


@case("f 8", "")
def space_to_batch_unpadded(b, t):
    """TFLM pads with whatever its arena held."""
    return b.op("SPACE_TO_BATCH_ND", b.input((2, 4, 6, 3), t), [2, 3], [[0, 0], [0, 0]], out=(12, 2, 2, 3))


@case("f 8 16", "f 8 u 16", "RESIZE_NEAREST_NEIGHBOR")
@case("f 8", "f 8 u 16", "RESIZE_BILINEAR")
def resize(b, t, name):
    x = b.input((1, 5, 6, 2), t)
    forms = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
    return [b.op(name, x, size, out=(1, *size, 2), **form) for form in forms for size in ([10, 12], [3, 7])]


@case("f 8 16 32", ANY)
def broadcast_to(b, t):
    return b.op("BROADCAST_TO", b.input((3, 1), t), [2, 3, 4], out=(2, 3, 4))


@case("", ANY)
def tile(b, t):
    return b.op("TILE", b.input((2, 3), t), [3, 2], out=(6, 6))


@case("f 8 32", "f 8 32")
def fill(b, t):
    x = b.input((), t)
    return b.op("FILL", [2, 3], x, out=b.like(x, (2, 3)))


@case("32", "32")
def shape(b, t):
    extents = b.op("SHAPE", b.input(IMAGE), out=b.tensor((4,), t), out_type=2)
    return [extents, b.op("BROADCAST_ARGS", [5, 1, 1], extents, out=(4,))]


@case("", "f 32")
def made_from_numbers(b, t):
    ends = [b.constant(number, t) for number in (10, 1, -2)]
    hot = b.op(
        "ONE_HOT", b.input((3, 2), "int32", within=(-1, 4)), 4, *ends[:2], out=b.tensor((3, 4, 2), t), axis=1
    )
    return [hot, b.op("RANGE", *ends, out=(5,)), b.op("RANK", hot, out=b.tensor((), "int32"))]
