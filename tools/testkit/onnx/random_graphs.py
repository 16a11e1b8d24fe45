"""Seeded random ONNX graphs, which exist to catch faults of fusion, layout and buffer reuse.

Every operator is continuous and keeps values near 1, so that rounding cannot grow into a difference.
"""

import math

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 21
_MOST_ELEMENTS = 6000
_UNARY = ("Abs", "Elu", "Erf", "Gelu", "HardSwish", "LeakyRelu", "Neg", "Relu", "Sigmoid", "Sin", "Tanh")


class _Builder:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.inputs, self.constants, self.shapes = [], [], {}, {}
        self.tensors = []

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def number(self, low, high):
        return int(self.random.integers(low, high + 1))

    def input(self, shape):
        name = f"input{len(self.inputs)}"
        self.inputs.append(name)
        self.tensors.append(name)
        self.shapes[name] = tuple(shape)
        return name

    def constant(self, data, dtype=np.int64):
        name = f"constant{len(self.constants)}"
        self.constants[name] = numpy_helper.from_array(np.asarray(data, dtype), name)
        return name

    def weights(self, *shape, fan_in=1):
        return self.constant(self.random.normal(size=shape) / math.sqrt(fan_in), np.float32)

    def add(self, op, *inputs, **attributes):
        node = helper.make_node(op, inputs, [f"{op}{len(self.nodes)}"], **attributes)
        known = {name: self.constants[name] for name in inputs if name in self.constants}
        types = {name: helper.make_tensor_type_proto(t.data_type, t.dims) for name, t in known.items()}
        types |= {name: _float_type(self.shapes[name]) for name in inputs if name in self.shapes}
        inferred = onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(op, OPSET), node, types, known
        )
        (name,) = node.output
        self.shapes[name] = tuple(dim.dim_value for dim in inferred[name].tensor_type.shape.dim)
        self.nodes.append(node)
        return name

    def partner(self, shape):
        """Something that broadcasts to the shape: preferably an earlier tensor, which is then shared."""

        def fits(other):
            return len(other) <= len(shape) and all(
                a in (1, b) for a, b in zip(other[::-1], shape[::-1], strict=False)
            )

        if self.random.random() < 0.7:
            return self.pick([name for name in self.tensors if fits(self.shapes[name])])
        own = [self.pick([1, extent]) for extent in shape[self.number(0, len(shape)) :]]
        return self.input(own) if self.random.random() < 0.3 else self.weights(*own)

    def axis(self, shape):
        return self.number(0, len(shape) - 1)


def _float_type(shape):
    return helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, shape)


def _unary(b, x, shape):
    return b.add(b.pick(_UNARY), x)


def _binary(b, x, shape):
    op, other = b.pick(["Add", "Add", "Sub", "Mul", "Max", "Min"]), b.partner(shape)
    return (
        b.add(op, *b.pick([(x, other), (other, x)]))
        if op != "Mul"
        else b.add(op, x, b.add("Tanh", other) if other in b.shapes else other)
    )


def _window(b, shape):
    kernel = [b.number(1, min(extent, 4)) for extent in shape[2:]]
    pads = [b.number(0, taps - 1) for taps in kernel * 2]
    return {"kernel_shape": kernel, "pads": pads, "strides": [b.pick([1, 1, 2]) for _ in kernel]}


def _convolution(b, x, shape):
    if len(shape) not in (3, 4):
        return None
    window, groups = _window(b, shape), b.pick([1, 1, shape[1], math.gcd(shape[1], 2)])
    outputs = groups * (b.pick([1, 1, 2]) if groups > 2 else b.pick([1, 3, 4, 8, 9, 16, 20]))
    taps = (shape[1] // groups, *window["kernel_shape"])
    if all(2 * taps - 1 <= extent for taps, extent in zip(taps[1:], shape[2:], strict=True)):
        window["dilations"] = [b.pick([1, 1, 2]) for _ in taps[1:]]
    parameters = [b.weights(outputs, *taps, fan_in=math.prod(taps)), b.weights(outputs)][: b.number(1, 2)]
    return b.add("Conv", x, *parameters, group=groups, **window)


def _transposed_convolution(b, x, shape):
    if len(shape) != 4:
        return None
    weights = b.weights(shape[1], b.number(1, 5), b.number(2, 3), b.number(2, 3), fan_in=4 * shape[1])
    return b.add("ConvTranspose", x, weights, strides=[b.number(1, 2), 2], pads=[0, 1, b.number(0, 1), 0])


def _pool(b, x, shape):
    if len(shape) not in (3, 4):
        return None
    op = b.pick(["MaxPool", "MaxPool", "AveragePool", "AveragePool", "GlobalAveragePool"])
    return b.add(op, x, **({} if op.startswith("Global") else _window(b, shape)))


def _normalization(b, x, shape):
    if len(shape) < 2 or b.random.random() < 0.4:
        return b.add(b.pick(["Softmax", "LogSoftmax"]), x, axis=b.axis(shape))
    variance = b.constant(b.random.uniform(0.5, 2, shape[1]), np.float32)
    return b.add("BatchNormalization", x, *(b.weights(shape[1]) for _ in range(3)), variance)


def _product(b, x, shape):
    if len(shape) > 1 and b.random.random() < 0.4:
        bounded = b.add("Softmax", x)
        return b.add(
            "MatMul",
            x,
            b.add("Transpose", bounded, perm=[*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]),
        )
    return b.add("MatMul", x, b.weights(shape[-1], b.pick([1, 5, 8, 17, 32]), fan_in=shape[-1]))


def _reduction(b, x, shape):
    axes = sorted({b.axis(shape), b.axis(shape)})
    keepdims = int(len(axes) == len(shape) or b.random.random() < 0.7)
    return b.add(b.pick(["ReduceMean", "ReduceMax", "ReduceMin"]), x, b.constant(axes), keepdims=keepdims)


def _view(b, x, shape):
    axis = b.axis(shape)
    match b.number(0, 3):
        case 0:
            return b.add("Transpose", x, perm=b.random.permutation(len(shape)).tolist())
        case 1:
            return b.add("Reshape", x, b.constant(b.pick([b.random.permutation(shape), [*shape[:axis], -1]])))
        case 2 if len(shape) < 4:
            return b.add("Unsqueeze", x, b.constant([axis]))
    step = b.pick([1, 1, 2, -1])
    bounds = b.number(0, shape[axis] - 1), 1000 * step, axis, step
    return b.add("Slice", x, *(b.constant([bound]) for bound in bounds))


def _copy(b, x, shape):
    axis = b.axis(shape)
    match b.number(0, 3):
        case 0:
            rest = shape[:axis] + shape[axis + 1 :]
            others = [
                t
                for t in b.tensors
                if len(b.shapes[t]) == len(shape) and b.shapes[t][:axis] + b.shapes[t][axis + 1 :] == rest
            ]
            return b.add("Concat", b.pick(others), x, *[b.pick(others)] * b.number(0, 1), axis=axis)
        case 1:
            return b.add("Gather", x, b.constant(b.random.integers(-shape[axis], shape[axis], 3)), axis=axis)
        case 2 if len(shape) == 4:
            return b.add(
                "Resize", x, "", b.constant([1, 1, 2, 2], np.float32), mode=b.pick(["nearest", "linear"])
            )
    pads = [b.number(0, 2) * (each >= axis) for each in list(range(len(shape))) * 2]
    return b.add("Pad", x, b.constant(pads), mode=b.pick(["constant", "constant", "edge"]))


_STEPS = (
    *(_unary, _binary, _convolution) * 3,
    *(_pool, _view, _copy) * 2,
    *(_transposed_convolution, _normalization, _product, _reduction),
)


def random_model(seed, steps=14):
    """A model, and the shape of each input by name."""
    b = _Builder(seed)
    b.input([b.pick([1, 1, 2]), b.pick([1, 3, 4, 8, 16]), b.number(3, 14), b.number(3, 14)])
    while len(b.tensors) <= steps:
        x = b.pick([name for name in b.tensors if b.shapes[name]][-b.pick([1, 1, 1, 3, 20]) :])
        result = b.pick(_STEPS)(b, x, b.shapes[x])
        if result and 0 < math.prod(b.shapes[result]) <= _MOST_ELEMENTS:
            b.tensors.append(result)
    read = {name for node in b.nodes if node.output[0] in b.tensors for name in node.input}
    outputs = [name for name in b.tensors if name not in read or b.random.random() < 0.05]
    ports = (
        [helper.make_value_info(name, _float_type(b.shapes[name])) for name in side]
        for side in (b.inputs, outputs)
    )
    graph = helper.make_graph(b.nodes, f"random{seed}", *ports, b.constants.values())
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", OPSET)])
    return model, {name: b.shapes[name] for name in b.inputs}
