"""Seeded ONNX networks that are recurrent, or whose layers share weights."""

import numpy as np
import onnx

from testkit.onnx.models import model_of


def gru(*, narrow: bool, steps: int = 49, depth: int = 10, cells: int = 64) -> onnx.ModelProto:
    """A float GRU and a classifier. With `narrow`, its recurrent weights are int8, as in a QDQ file."""
    random = np.random.default_rng(0)

    def floats(*shape: int) -> np.ndarray:
        return random.uniform(-0.125, 0.125, shape).astype(np.float32)

    words, scale = random.integers(-127, 128, (1, 3 * cells, cells), np.int8), np.float32(2**-10)
    recurrent = {"words": words, "scale": scale} if narrow else {"r": words * scale}
    body = f"""
        {"r = DequantizeLinear(words, scale)" if narrow else ""}
        all, last = GRU<hidden_size={cells}, linear_before_reset=1>(x, w, r, b)
        y = MatMul(last, classes)"""
    weights = {"w": floats(1, 3 * cells, depth), "b": floats(1, 6 * cells), "classes": floats(cells, 12)}
    return model_of(body, {"x": floats(steps, 1, depth)}, **weights, **recurrent)


def repeated_layer(times: int, size: int = 64) -> onnx.ModelProto:
    """One int8 matrix with a scale for each column, applied again and again on other scales."""
    random = np.random.default_rng(0)
    scales = {f"s{number}": np.float32(random.uniform(0.02, 0.04)) for number in range(times + 1)}
    layers = (f"x{n + 1} = QLinearMatMul(x{n}, s{n}, z, w, ws, wz, s{n + 1}, z)" for n in range(times))
    return model_of(
        "\n".join(layers),
        {"x0": np.zeros((1, size), np.int8)},
        f"x{times}",
        w=random.integers(-127, 128, (size, size), np.int8),
        ws=random.uniform(0.001, 0.002, size).astype(np.float32),
        wz=np.zeros(size, np.int8),
        z=np.int8(3),
        **scales,
    )


def language_model(*, tied: bool, tokens: int, words: int = 2003, width: int = 256) -> onnx.ModelProto:
    """An embedding and a head. If `tied`, the head is the embedding's transpose, as in GPT-2."""
    random = np.random.default_rng(0)
    table, other = random.normal(0, 0.1, (2, words, width)).astype(np.float32)
    return model_of(
        "embedded = Gather(table, ids)\nhidden = Relu(embedded)\ny = MatMul(hidden, head)",
        {"ids": np.zeros((1, tokens), np.int64)},
        table=table,
        head=np.ascontiguousarray((table if tied else other).T),
    )
