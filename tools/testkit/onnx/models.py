"""Writes small ONNX files for tests, and runs them on onnxruntime."""

import numpy as np
import onnx

from graven_onnx import unsign_mixed_products


def parse(text, opset=21, **initializers):
    """A model from ONNX's text syntax: `(float[2] x) => (float[2] y) { y = Relu(x) }`, then any functions."""
    imports = f'"": {opset}, "com.microsoft": 1, "ai.onnx.ml": 3, "local": 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> test {text}")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(data), name) for name, data in initializers.items()
    )
    return model


def model_of(body, inputs, outputs="y", opset=21, **initializers):
    """A model of these nodes, whose inputs have the types of the given arrays. Its outputs declare none."""
    model = parse(f"() => ({outputs}) {{ {body} }}", opset, **initializers)
    for name, array in inputs.items():
        code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, code, array.shape))
    return model


def save(model, folder, name="model.onnx"):
    path = folder / name
    path.write_bytes(model.SerializeToString())
    return path


def quantization_step(model, name):
    """The scale of the last DequantizeLinear on the way to this tensor, along first inputs."""
    writers = {output: node for node in model.graph.node for output in node.output}
    node = writers[name]
    while node.op_type != "DequantizeLinear":
        node = writers[node.input[0]]
    (scale,) = (each for each in model.graph.initializer if each.name == node.input[1])
    return onnx.numpy_helper.to_array(scale).item()


def session_of(model, outputs=None):
    """Unoptimised, so that every operator runs as it is written. `outputs` replaces the model's own."""
    import onnxruntime  # Tests that only write models run without it.

    onnxruntime.set_default_logger_severity(4)
    model = onnx.ModelProto.FromString(model.SerializeToString())
    unsign_mixed_products(model)
    if outputs is not None:
        del model.graph.output[:]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def as_tensors(outputs, ports):
    """onnxruntime's outputs, with dictionaries as rows in the order of their keys, and strings as indices."""
    names = next((port.class_names for port in ports if port.class_names), None)

    def tensor(output):
        if isinstance(output, list):
            return np.array([[row[key] for key in names or sorted(row)] for row in output], np.float32)
        return np.vectorize(names.index, [np.int64])(output) if output.dtype == object else output

    return list(map(tensor, outputs))
