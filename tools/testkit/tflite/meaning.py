"""What a quantised model means: the same operators on real numbers, run by LiteRT's float kernels."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from testkit.tflite.references import edited, run_litert

_TYPES, _OPERATORS = schema.TensorType, schema.BuiltinOperator
_NUMPY_TYPES = {number: name.lower() for name, number in vars(_TYPES).items() if name.isupper()}


def is_quantized(tensor: schema.TensorT) -> bool:
    has_scale = tensor.quantization is not None and tensor.quantization.scale is not None
    return has_scale and tensor.type != _TYPES.FLOAT32


def real(stored, tensor: schema.TensorT):
    if not is_quantized(tensor):
        return stored
    known = tensor.quantization
    trailing = len(tensor.shape) - 1 - known.quantizedDimension
    shape = (-1, *[1] * trailing) if len(known.scale) > 1 else ()
    centered = np.asarray(stored, np.float64) - known.zeroPoint.reshape(shape)
    return np.asarray(centered * known.scale.reshape(shape), np.float32)


def _elements(data, tensor):
    if tensor.type == _TYPES.INT4:
        signed = data.view(np.int8)
        elements = np.stack([signed << 4, signed], -1).ravel()[: np.prod(tensor.shape)] >> 4
    else:
        elements = data.view(_NUMPY_TYPES[tensor.type])
    return elements.reshape(tensor.shape)


def _make_float(model: schema.ModelT) -> None:
    for code in model.operatorCodes:
        if code.builtinCode in (_OPERATORS.QUANTIZE, _OPERATORS.DEQUANTIZE):
            code.builtinCode = code.deprecatedBuiltinCode = _OPERATORS.CAST
    for graph in model.subgraphs:
        for tensor in filter(is_quantized, graph.tensors):
            buffer = model.buffers[tensor.buffer]
            if buffer.data is not None:
                buffer.data = real(_elements(buffer.data, tensor), tensor).ravel().view(np.uint8)
            tensor.type, tensor.quantization = _TYPES.FLOAT32, None
        for operator in graph.operators:
            operator.intermediates = []
            if hasattr(operator.builtinOptions, "quantizedBiasType"):
                operator.builtinOptions.quantizedBiasType = _TYPES.FLOAT32
            code = model.operatorCodes[operator.opcodeIndex].builtinCode
            if code == _OPERATORS.CONV_2D and len(operator.inputs) == 2:
                _add_zero_bias(model, graph, operator)


def _add_zero_bias(model, graph, operator) -> None:
    """LiteRT's float convolution needs one."""
    channels = graph.tensors[operator.inputs[1]].shape[0]
    operator.inputs = [*operator.inputs, len(graph.tensors)]
    graph.tensors.append(schema.TensorT([channels], _TYPES.FLOAT32, len(model.buffers)))
    model.buffers.append(schema.BufferT(np.zeros(4 * channels, np.uint8)))


def errors_in_steps(model: bytes, steps, results) -> list[float]:
    """For each output, how far `results` lie at most from the meaning, clipped to what the output holds.

    An output with no scale counts in ones.
    """
    graph = schema.ModelT.InitFromPackedBuf(model).subgraphs[0]
    inputs, outputs = ([graph.tensors[index] for index in each] for each in (graph.inputs, graph.outputs))
    meant = run_litert(edited(model, _make_float), [list(map(real, step, inputs)) for step in steps])
    errors = []
    for index, tensor in enumerate(outputs):
        found, exact = (np.stack([step[index] for step in run]) for run in (results, meant))
        exact = exact.astype(np.float64)
        if is_quantized(tensor):
            limits, known = np.iinfo(found.dtype), tensor.quantization
            exact = np.clip(exact / known.scale[0] + known.zeroPoint[0], limits.min, limits.max)
        errors.append(float(np.abs(found - exact)[~np.isnan(exact)].max(initial=0)))
    return errors


def with_unequal_scales(model: bytes, seed: int) -> bytes:
    """Gives each input and each computed tensor a scale and, if it has 8 bits, a zero point of its own.

    The inputs of a layer with a bias keep their scales, which the bias shares. States stay as they are.
    """
    random = np.random.default_rng(seed)

    def edit(tables):
        for graph in tables.subgraphs:
            biased = {
                index
                for operator in graph.operators
                if any(_is_bias(graph.tensors[each]) for each in operator.inputs)
                for index in operator.inputs
            }
            for index, tensor in enumerate(graph.tensors):
                if not is_quantized(tensor) or tensor.buffer or tensor.isVariable:
                    continue
                known = tensor.quantization
                if index not in biased:
                    known.scale = known.scale * np.float32(2 ** random.uniform(-1, 1))
                if tensor.type in (_TYPES.INT8, _TYPES.UINT8):
                    known.zeroPoint = random.integers(-50, 50, 1) + 128 * (tensor.type == _TYPES.UINT8)

    return edited(model, edit)


def _is_bias(tensor) -> bool:
    is_wide = tensor.type in (_TYPES.INT16, _TYPES.INT32, _TYPES.INT64)
    return is_quantized(tensor) and tensor.buffer and is_wide and len(tensor.shape) == 1
