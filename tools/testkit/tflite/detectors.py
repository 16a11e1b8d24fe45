"""Uses of the operators that detectors and MediaPipe's models end in, with inputs on which much ties.

Only LiteRT runs them, and MediaPipe's only with XNNPACK. Each adds its inputs and operators to a builder.
"""

import struct
from functools import partial

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from flatbuffers import flexbuffers

BOXES = 24


def _float(b, number):
    return b.constant(number, "float32")


def _open(b, shape, dtype="float32"):
    """A tensor whose first extent depends on the data, as the converter declares it."""
    tensor = b.tensor((1, *shape), dtype)
    b.graph.tensors[tensor.index].shapeSignature = [-1, *shape]
    return tensor


def suppression(b, most=10, sigma=None, boxes=None, scores=None):
    """Each box has corners of both signs, in either order, so that none is empty."""
    if boxes is None:
        sizes = b.op("ADD", b.op("ABS", b.input((BOXES, 4), "float32")), _float(b, 1))
        boxes = b.op("MUL", sizes, _float(b, np.resize([[-1, -1, 1, 1], [1, -1, -1, 1]], sizes.shape)))
        boxes = b.op("ADD", boxes, _float(b, np.arange(BOXES)[:, None] % 3 * 4))
        scores = b.input((BOXES,), "float32")
    inputs = boxes, scores, b.constant(most), _float(b, 0.5), _float(b, 0)
    indices, count = b.tensor((most,), "int32"), b.tensor((), "int32")
    if sigma is None:
        return b.op("NON_MAX_SUPPRESSION_V4", *inputs, out=[indices, count])
    out = [indices, b.tensor((most,), "float32"), count]
    return b.op("NON_MAX_SUPPRESSION_V5", *inputs, _float(b, sigma), out=out)


def post_process(b, dtype="float32", classes=3, background=1, anchors=BOXES, **options):
    quantization = (1.0, 3) if dtype == "uint8" else ()
    encodings = b.input((1, anchors, 6), dtype, *quantization)
    scores = b.input((1, anchors, classes + background), dtype, *quantization)
    centers = np.hstack([b.random.integers(0, 4, (anchors, 2)), b.random.integers(3, 6, (anchors, 2))])
    defaults = {"max_detections": 8, "max_classes_per_detection": 1, "num_classes": classes}
    defaults |= {"nms_score_threshold": 2.0, "nms_iou_threshold": 0.3}
    defaults |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 7.0}
    return b.op(
        "TFLite_Detection_PostProcess",
        encodings,
        scores,
        b.constant(centers + 3 * bool(quantization), dtype, *quantization),
        out=[b.tensor((), "float32") for _ in range(4)],
        custom_options=flexbuffers.Dumps(defaults | options),
    )


def masked_head(b):
    """Picks by a mask, as `tf.boolean_mask` converts; suppresses; and cuts to the count."""
    x, scores = b.input((BOXES, 4), "float32"), b.input((BOXES,), "float32")
    mask = b.op("GREATER", scores, _float(b, 2), out=b.tensor((BOXES,), "bool"))
    places = b.op("WHERE", mask, out=_open(b, (1,), "int64"))
    picked = b.op("SQUEEZE", places, out=_open(b, (), "int64"), squeeze_dims=[1])
    sizes = b.op("EXP", b.op("GATHER", x, picked, out=_open(b, (4,))), out=_open(b, (4,)))
    boxes = b.op("MUL", sizes, _float(b, [-1, -1, 1, 1]), out=_open(b, (4,)))
    own = b.op("GATHER_ND", scores, places, out=_open(b, ()))
    indices, count = suppression(b, 3, boxes=boxes, scores=own)
    length = b.reshape(count, [1])
    kept = b.op("SLICE", indices, [0], length, out=_open(b, (), "int32"))
    rows = b.op("GATHER", boxes, kept, out=_open(b, (4,)))
    areas = b.op("SUM", rows, [1], out=_open(b, ()))
    table = b.op(
        "CONCATENATION", rows, b.op("EXPAND_DIMS", areas, 1, out=_open(b, (1,))), out=_open(b, (5,)), axis=1
    )
    missing = b.op("SUB", b.constant(3), count)
    margins = b.op("PACK", 0, missing, 0, 0, out=b.tensor((4,), "int32"), values_count=4)
    return [
        table,
        b.op("PAD", table, b.reshape(margins, [2, 2]), out=(3, 5)),
        b.op(
            "STRIDED_SLICE", boxes, [-2, 1], [0, 2], [1, 1], out=_open(b, ()), end_mask=1, shrink_axis_mask=2
        ),
        b.op("RESHAPE", b.op("TRANSPOSE", rows, [1, 0], out=(4, 1)), [-1], out=_open(b, ())),
        b.op("RANGE", 0, count, 1, out=_open(b, (), "int32")),
        b.op(
            "FILL",
            b.op("SHAPE", own, out=b.tensor((1,), "int32"), out_type=2),
            _float(b, 2),
            out=_open(b, ()),
        ),
        *b.op("TOPK_V2", own, count, out=[_open(b, ()), _open(b, (), "int32")]),
        *b.op("UNIQUE", scores, out=[_open(b, ()), b.tensor((BOXES,), "int32")], idx_out_type=2),
    ]


def densify(b, block=(1, 1), index_type="Uint8Vector"):
    """Rows of blocks in compressed sparse rows."""
    grid = b.random.random((4 // block[0], 8 // block[1])) < 0.4
    stored = b.constant(b.random.normal(size=grid.sum() * np.prod(block)), "float32")
    whole = [schema.DimensionMetadataT(denseSize=size) for size in (len(grid), *(n for n in block if n > 1))]
    kind = schema.SparseIndexVector
    compressed = schema.DimensionMetadataT(
        schema.DimensionType.SPARSE_CSR,
        arraySegmentsType=kind.Int32Vector,
        arraySegments=schema.Int32VectorT([0, *np.cumsum(grid.sum(1)).tolist()]),
        arrayIndicesType=getattr(kind, index_type),
        arrayIndices=getattr(schema, f"{index_type}T")(np.nonzero(grid)[1].tolist()),
    )
    table, blocked = b.graph.tensors[stored.index], [axis for axis in (0, 1) if block[axis] > 1]
    table.shape = [4, 8]
    table.sparsity = schema.SparsityParametersT(
        list(range(len(whole) + 1)), blocked, [whole[0], compressed, *whole[1:]]
    )
    return [b.op("ADD", b.input((4, 8), "float32"), b.op("DENSIFY", stored, out=(4, 8)))]


def transposed_convolution(b, kernel=(3, 4), padding=1, size=(10, 12)):
    x = b.input((1, 5, 4, 3), "float32")
    options = struct.pack("<3i", padding, 3, 2)
    parameters = b.parameters(x, (2, *kernel, 3))
    return [b.op("Convolution2DTransposeBias", x, *parameters, out=(1, *size, 2), custom_options=options)]


def pool_and_unpool(b, rows=4, padding=2):
    def options(padding):
        return struct.pack("<10i", padding, 3, 2, 3, 2, 0, 0, 0, 0, 0)

    x = b.input((1, rows, 6, 3), "float32")
    pooled = [b.like(x, (1, (rows + 1) // 2, 2, 3)) for _ in range(2)]
    largest, indices = b.op("MaxPoolingWithArgmax2D", x, out=pooled, custom_options=options(padding))
    spread = b.op(
        "MaxUnpooling2D", largest, indices, out=(1, rows + rows % 2, 6, 3), custom_options=options(2)
    )
    return [spread]


DETECTORS = {
    "v4": suppression,
    "v4 with room to spare": partial(suppression, most=30),
    "v5 without decay": partial(suppression, sigma=0.0),
    "v5": partial(suppression, sigma=0.5),
    "fast": post_process,
    "fast in uint8": partial(post_process, dtype="uint8", classes=1, background=0, max_detections=20),
    "regular": partial(post_process, use_regular_nms=True),
    "regular with few of a class": partial(post_process, use_regular_nms=True, detections_per_class=2),
    "masked head": masked_head,
    "densify": densify,
    "densify blocks": partial(densify, block=(2, 4), index_type="Uint16Vector"),
}
OF_MEDIAPIPE = {
    "transposed": transposed_convolution,
    "transposed without padding": partial(transposed_convolution, kernel=(4, 4), padding=2, size=(12, 13)),
    "pool": pool_and_unpool,
    "padded pool": partial(pool_and_unpool, rows=5, padding=1),
}


def tied_steps(content: bytes, count: int):
    """Small whole numbers. Some steps have few that are large, so that little is detected."""
    random, inputs = np.random.default_rng(0), Interpreter(model_content=content).get_input_details()

    def numbers(details, step):
        drawn = random.integers(-3, 4, details["shape"])
        thinned = np.where(random.random(details["shape"]) < [1, 0.1, 0.02, 0.5][step % 4], drawn, -1)
        return (thinned + details["quantization"][1]).astype(details["dtype"])

    return [[numbers(details, step) for details in inputs] for step in range(count)]


def litert_outputs(content: bytes, inputs, *, with_xnnpack=False):
    """From a new interpreter with cleared outputs, since the post-processing leaves unused rows unwritten."""
    interpreter = Interpreter(
        model_content=content,
        experimental_op_resolver_type=OpResolverType.BUILTIN if with_xnnpack else OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=not with_xnnpack,
    )
    interpreter.allocate_tensors()
    for details in interpreter.get_output_details() if b"PostProcess" in content else ():
        interpreter.set_tensor(details["index"], np.zeros(details["shape"], np.float32))
    for details, array in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(details["index"], array)
    interpreter.invoke()
    return [
        interpreter.get_tensor(each["index"])
        if each["shape"].all()
        else np.zeros(each["shape"], each["dtype"])
        for each in interpreter.get_output_details()
    ]
