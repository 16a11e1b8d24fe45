"""Small ONNX models for what ONNX's own cases leave out: old opsets, constant weights and rare attributes.

The importer's tests evaluate them with NumPy, and the integration tests as C. onnxruntime is the reference.
"""

from dataclasses import dataclass

import numpy as np
import onnx

from testkit.onnx.models import model_of

RANDOM = np.random.default_rng(0)


@dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto
    inputs: dict[str, np.ndarray]
    tolerance: float


CASES: list[Case] = []


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def integers(dtype, *shape):
    return RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def case(name, body, x, outputs="y", opset=21, tolerance=1e-5, **constants):
    inputs = {key: np.asarray(value) for key, value in (x if isinstance(x, dict) else {"x": x}).items()}
    CASES.append(Case(name, model_of(body, inputs, outputs, opset, **constants), inputs, tolerance))


def opset_drift():
    x = normal(2, 1, 3, 4)
    case("slice 9", "y = Slice<starts=[1,-3], ends=[9,-1], axes=[0,3]>(x)", x, opset=9)
    case("slice 13", "y = Slice(x, s, e, a, t)", x, opset=13, s=[-9, 9], e=[-9, -9], a=[2, 3], t=[-1, -2])
    case("pad 9", "y = Pad<pads=[0,0,1,2,0,1,0,-1], value=1.5>(x)", x, opset=9)
    case("pad 13", "y = Pad(x, p, v)", x, opset=13, p=[0, 0, 1, 2, 0, 1, 0, -1], v=np.float32(1.5))
    for mode in ("reflect", "edge", "wrap"):
        case(f"pad {mode}", f'y = Pad<mode="{mode}">(x, p)', x, p=[0, 0, 1, 2, 0, 0, 2, -1])
    case("squeeze 9", "s = Squeeze<axes=[1]>(x) y = Unsqueeze<axes=[0,4]>(s)", x, opset=9)
    case("squeeze 13", "s = Squeeze(x) y = Unsqueeze(s, a)", x, opset=13, a=[-1, 0])
    case("clip 9", "y = Clip<min=-0.5, max=0.25>(x) z = Clip<max=0.0>(x)", x, "y, z", 9)
    case("clip 13", 'y = Clip(x, "", high)', x, opset=13, high=np.float32(0.25))
    for opset in (9, 13):
        body = "y = Softmax<axis=2>(x) z = LogSoftmax(x) w = Hardmax<axis=2>(x)"
        case(f"softmax {opset}", body, x, "y, z, w", opset)
    case("split 9", "y, z = Split<axis=3, split=[1,3]>(x)", x, "y, z", 9)
    case("reduce 9", "y = ReduceSum<axes=[0,3], keepdims=0>(x) z = ReduceL2(x)", x, "y, z", 9)
    case("top k 9", "y, z = TopK<k=2>(x)", x, "y, z", 9)
    case("upsample 7", 'y = Upsample<mode="linear", scales=[1.0,1.0,2.0,1.5]>(x)', x, opset=7)
    case("resize 10", "y = Resize(x, s)", normal(1, 2, 7, 5), opset=10, s=np.float32([1, 1, 0.6, 1.7]))
    parameters = {name: np.abs(normal(1, 3, 4)) for name in "sbmv"}
    case("batch norm 7", "y = BatchNormalization<spatial=0>(x, s, b, m, v)", x, opset=7, **parameters)


def unusual_shapes():
    case("dense on rank 3", "p = MatMul(x, w) y = Add(p, b)", normal(1, 3, 5), w=normal(5, 4), b=normal(4))
    case("rank 0 scale", "s = Constant<value=float {0.5}>() y = Mul(x, s)", normal(2, 3))
    case("rank 0 input", "e = Exp(x) y = Softplus(e)", normal())
    body = "e = Relu(x) y = Concat<axis=0>(e, w) z = ReduceSum(x, a) v = MatMul(x, m)"
    case("no elements", body, normal(0, 3), "y, z, v", w=normal(2, 3), a=[0], m=normal(3, 2))
    case(
        "input as output",
        "y = Identity(x) z = Identity(w) v = Identity(x)",
        normal(3),
        "y, z, v",
        w=normal(2),
    )
    body = "y = Conv<group=2, strides=[1,2,1], pads=[1,0,1,0,1,1]>(x, w, b)"
    case("conv 3d", body, normal(1, 4, 3, 5, 4), w=normal(6, 2, 2, 3, 2), b=normal(6))
    for pad in ("SAME_UPPER", "SAME_LOWER", "VALID"):
        body = f'''y = Conv<auto_pad="{pad}", strides=[2]>(x, w) z = ConvTranspose<auto_pad="{pad}",
            strides=[2]>(x, w)'''
        case(f"conv {pad}", body, normal(2, 3, 8), "y, z", w=normal(3, 3, 3))
    body = """y = ConvTranspose<group=2, strides=[3,2], dilations=[1,2], pads=[1,0,0,2],
        output_padding=[1,1]>(x, w, b)"""
    case("transposed groups", body, normal(1, 4, 3, 4), w=normal(4, 3, 2, 3), b=normal(6))
    body = "y = AveragePool<kernel_shape=[2], strides=[2], pads=[1,1], ceil_mode=1>(x)"
    case("no extra window", body, np.float32([[[1, 2, 3]]]), opset=19)
    window = "kernel_shape=[3,3], strides=[2,2], pads=[1,0,1,0], ceil_mode=1"
    body = f"y = AveragePool<{window}, count_include_pad=1>(x) z, i = MaxPool<{window}>(x)"
    case("ceil mode", body, normal(2, 2, 6, 6), "y, z, i")


def recurrent():
    for op, gates, extra in (
        ("RNN", 1, ""),
        ("GRU", 3, ""),
        ("GRU", 3, ", linear_before_reset=1"),
        ("LSTM", 4, ""),
    ):
        for direction, count in (("reverse", 1), ("bidirectional", 2)):
            weights = {"w": normal(count, gates * 5, 4), "r": normal(count, gates * 5, 5) / 2}
            inputs = {"x": normal(4, 3, 4), "n": np.int32([4, 2, 1]), "h": normal(count, 3, 5)}
            body = f'y, z = {op}<hidden_size=5, direction="{direction}"{extra}>(x, w, r, b, n, h)'
            case(f"{op} {direction}{extra}", body, inputs, "y, z", b=normal(count, gates * 10), **weights)
    options = 'clip=1.5, input_forget=1, activations=["HardSigmoid","Softsign","Tanh"]'
    body = f"""y, h, c = LSTM<hidden_size=3, {options}, activation_alpha=[0.3],
        activation_beta=[0.4]>(x, w, r, "", "", "", "", p)"""
    for steps in (1, 5):
        weights = {"w": normal(1, 12, 2), "r": normal(1, 12, 3), "p": normal(1, 9)}
        case(f"LSTM options, {steps} steps", body, normal(steps, 2, 2), "y, h, c", **weights)


def control_flow():
    body = """y = If(c) <then_branch = a () => (float[2,3] t) { m = MatMul(x, w) t = Relu(m) },
                         else_branch = b () => (float[2,3] e) { e = Identity(x) }>"""
    for choice in (True, False):
        case(f"if {choice}", body, {"x": normal(2, 3), "c": choice}, w=normal(3, 3))
    body = """y = If(c) <then_branch = a () => (float[1] t) { t = Gather(x, i) },
                         else_branch = b () => (float[1] e) { e = ReduceMax(x) }>"""
    case("untaken bad index", body, {"x": normal(3), "c": False, "i": [7]})
    step = "body = b (int64 i, bool c, float[3] v) => (bool d, float[3] u, float[3] s)"
    body = (
        f'y, z = Loop(n, "", x) <{step} {{ d = Identity(c) g = Gather(w, i) u = Add(v, g) s = Mul(u, x) }}>'
    )
    case("counted loop", body, normal(3), "y, z", n=4, w=normal(4, 3))
    step = "body = b (int64 i, bool c, float v) => (bool d, float u)"
    for trips in (0, 3, 99):
        body = f"y = Loop(n, go, x) <{step} {{ u = Add(v, v) d = Less(u, top) }}>"
        case(
            f"while, at most {trips}", body, {"x": np.float32(1), "n": trips, "go": True}, top=np.float32(100)
        )
    body = f"y = Loop(n, , x) <{step} {{ u = Add(v, v) d = Less(u, top) }}>"
    case("only the body has a condition", body, np.float32(1), n=9, top=np.float32(5))
    step = "body = b (int64 i, bool c, float[?] v) => (bool d, float[?] u)"
    case(
        "growing loop",
        f'y = Loop(n, "", x) <{step} {{ d = Identity(c) u = Concat<axis=0>(v, x) }}>',
        normal(2),
        n=3,
    )
    step = "body = b (int64 i, bool c, seq(float[?]) v) => (bool d, seq(float[?]) u)"
    body = f"""e = SequenceEmpty()
        s = Loop(n, "", e) <{step} {{ d = Identity(c) k = Unsqueeze(i, a) p = Slice(x, a, k)
            u = SequenceInsert(v, p) }}>
        y = ConcatFromSequence<axis=0>(s)"""
    case("loop over a sequence", body, normal(4), n=4, a=[0])
    body = """y, z = Scan(s, x) <num_scan_inputs=1, scan_input_axes=[1],
            scan_input_directions=[1], scan_output_axes=[-1],
        body = b (float[2] v, float[2] e) => (float[2] u, float[2] o) { u = Add(v, e) o = Tanh(u) }>"""
    case("scan backwards", body, normal(2, 5), "y, z", s=normal(2))
    body = "s = SplitToSequence<axis=1, keepdims=0>(x) t = SequenceErase(s) y = SequenceAt(t, i)"
    case("sequence", body, {"x": normal(2, 4), "i": -2})


def signals_and_images():
    # onnxruntime is this inexact for lengths that are not a power of two.
    for length in (12, 17, 60, 256, 19 * 23):
        case(
            f"dft {length}", "y = DFT(x) z = DFT<inverse=1>(x)", normal(2, length, 2), "y, z", tolerance=3e-4
        )
    case("padded real dft", "y = DFT<onesided=1>(x, n)", normal(1, 50, 1), n=64)
    case("stft", "y = STFT(x, s, w)", normal(2, 100, 1), s=12, w=normal(32))
    for mode in ("nearest", "linear", "cubic"):
        for where in ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"):
            body = f'''y = Resize<mode="{mode}", coordinate_transformation_mode="{where}",
                nearest_mode="floor">(x, "", "", s)'''
            case(f"resize {mode} {where}", body, normal(1, 2, 6, 10), s=[1, 2, 9, 7])
    body = """y = Resize<mode="linear", coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=9.0>(x, r, "", s)"""
    case("crop", body, normal(1, 1, 5, 6), r=np.float32([0, 0, 0.3, -0.2, 1, 1, 1.3, 0.8]), s=[1, 1, 4, 5])
    case(
        "antialias",
        'y = Resize<mode="linear", antialias=1>(x, "", "", s)',
        normal(1, 1, 30, 9),
        s=[1, 1, 4, 5],
    )
    for mode in ("nearest", "linear", "cubic"):
        for padding in ("zeros", "border", "reflection"):
            body = f'y = GridSample<mode="{mode}", padding_mode="{padding}">(x, g)'
            case(f"grid {mode} {padding}", body, {"x": normal(2, 2, 4, 5), "g": normal(2, 3, 4, 2)})
    case("determinant", "y = Det(x)", normal(3, 5, 5))
    shapes = {"a": normal(2, 3, 4), "b": normal(2, 4, 4)}
    for equation in ("bij,bjk,kl->lib", "...ij,...jj,kl", "bij,cjk,kl->", "aij,bkl,mn->nia"):
        case(equation, f'y = Einsum<equation="{equation}">(a, b, w)', shapes, w=normal(4, 2))


def integer_arithmetic():
    x = np.int64([3, -3, 0, 1, -1, 7])
    case("integer power", "y = Pow(x, e)", {"x": x, "e": np.int64([30, 5, 0, 100, 101, 2])})
    case(
        "integer division",
        "y = Div(x, d) z = Mod(x, d)",
        {"x": x, "d": np.int64([2, 2, -1, -4, 5, -2])},
        "y, z",
    )
    for of in (np.int8, np.uint8):
        inputs = {"x": integers(of, 1, 3, 5, 5), "zero": integers(of)}
        body = "y = ConvInteger<pads=[1,1,0,1]>(x, w, zero, wz) z = MatMulInteger(x, m, zero, mz)"
        weights = {"w": integers(of, 4, 3, 2, 3), "wz": of(3), "m": integers(of, 5, 2), "mz": integers(of, 2)}
        case(f"zero point at run time, {of.__name__}", body, inputs, "y, z", **weights)
        body = "y = com.microsoft.QLinearWhere(c, x, s, zero, w, t, zero, t, zero)"
        constants = {"c": [True, False], "s": np.float32(0.375), "t": np.float32(1), "zero": of(3)}
        case(f"quantised choice, {of.__name__}", body, integers(of, 9, 2), w=integers(of, 9, 2), **constants)


def defined_by_the_standard():
    heads = {"q": normal(2, 4, 3, 8), "k": normal(2, 2, 5, 8), "v": normal(2, 2, 5, 8)}
    case("attention", "y = Attention<is_causal=1>(q, k, v)", heads, opset=23)
    caches = {"c": normal(9, 4), "s": normal(9, 4), "p": [[0, 1, 2], [6, 7, 8]]}
    case("rotary", "y = RotaryEmbedding<interleaved=1>(x, c, s, p)", heads["q"], opset=23, **caches)
    case(
        "depth",
        "d = SpaceToDepth<blocksize=2>(x) y = DepthToSpace<blocksize=2>(d)",
        normal(1, 3, 4, 6),
        opset=13,
    )
    case("window", "w = HannWindow(n) y = Mul(x, w)", normal(10), n=10)


def fused_encoder():
    tokens = {"ids": np.int32([[3, 1, 0], [2, 2, 4]]), "mask": np.int32([[1, 1, 0], [1, 1, 1]])}
    shapes = {"words": (5, 8), "places": (4, 8), "kinds": (2, 8), "g": (8,), "b": (8,), "w": (8, 24)}
    body = """e, n = com.microsoft.EmbedLayerNormalization(ids, mask, words, places, kinds, g, b, mask)
        a = com.microsoft.Attention<num_heads=2>(e, w, wb, n)
        s = com.microsoft.SkipLayerNormalization(a, e, g, b, g)
        c = com.microsoft.Attention<num_heads=4, unidirectional=1, scale=0.1>(s, w, wb, mask)
        y = com.microsoft.BiasGelu(c, b) f = com.microsoft.FastGelu(c, b) z = com.microsoft.QuickGelu(f)"""
    floats = {name: normal(*shape) for name, shape in shapes.items()}
    case("fused encoder", body, tokens, "y, z", tolerance=1e-4, wb=normal(24), **floats)
    body = """e, n = com.microsoft.QEmbedLayerNormalization(
            ids, mask, words, places, kinds, g, b, mask, s, s, t, t, s, zero, zero, zero, zero, zero)
        y = com.microsoft.QAttention<num_heads=2>(x, w, wb, s, t, n, zero, zero)"""
    stored = {name: integers(np.uint8, *shape) for name, shape in shapes.items()}
    stored |= {"s": np.float32(0.01), "t": np.float32(0.005), "zero": np.uint8(120), "wb": normal(24)}
    case("quantised encoder", body, tokens | {"x": integers(np.uint8, 2, 3, 8)}, "e, y", **stored)


def classical():
    body = """s = ai.onnx.ml.Scaler<offset=[1.0,0.0,2.0], scale=[0.5,2.0,1.0]>(x)
        y, p = ai.onnx.ml.LinearClassifier<classlabels_ints=[4,7], coefficients=[1.0,2.0,0.5,-1.0,0.0,1.0],
            intercepts=[0.5,0.0], post_transform="LOGISTIC">(s)
        z = ai.onnx.ml.Normalizer<norm="L1">(p)
        r = ai.onnx.ml.LinearRegressor<coefficients=[1.0,2.0,3.0], intercepts=[1.0]>(s)"""
    case("scikit-learn", body, normal(6, 3), "y, z, r")


for family in (
    opset_drift,
    unusual_shapes,
    recurrent,
    control_flow,
    signals_and_images,
    integer_arithmetic,
    defined_by_the_standard,
    fused_encoder,
    classical,
):
    family()
