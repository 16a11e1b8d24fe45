"""Small uses of the operators of TFLM's signal library, each with inputs that reach its corners.

They compute on plain integers, so they have no meaning on real numbers to be compared with.
"""

from functools import partial

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from testkit.tflite.builder import Builder

STEPS = 10


class SignalModel:
    """A model, with the inputs of each step."""

    def __init__(self, seed=0):
        self.builder = Builder(seed)
        self.random, self.outputs, self.steps = self.builder.random, [], [[] for _ in range(STEPS)]

    @property
    def content(self) -> bytes:
        return self.builder.finish(*self.outputs)

    def given(self, arrays, dtype):
        for step, array in zip(self.steps, arrays, strict=True):
            step.append(np.asarray(array, dtype))
        return self.builder.input(self.steps[0][-1].shape, dtype, 0)

    def samples(self, shape, dtype="int16"):
        """From quiet to full scale. The last step has only the two extremes."""
        if dtype == "float32":
            return self.given(self.random.normal(size=(STEPS, *shape)), dtype)
        limits = np.iinfo(dtype)
        arrays = self.random.integers(limits.min, limits.max, (STEPS, *shape), endpoint=True)
        arrays[-1] = np.where(arrays[-1] < 0, limits.min, limits.max)
        return self.given([array >> max(12 - 2 * step, 0) for step, array in enumerate(arrays)], dtype)

    def energies(self, count, dtype="uint32"):
        """Of every size, and the least and the greatest."""
        limits = np.iinfo(dtype)
        arrays = self.random.integers(0, limits.max, (STEPS, count), dtype, endpoint=True)
        arrays >>= self.random.integers(0, limits.bits, arrays.shape, dtype)
        arrays[0, :5] = [0, 1, 2, 3, limits.max]
        return self.given(arrays, dtype)

    def add(self, name, inputs, outputs, **options):
        """`outputs` are shapes with their types. `T`, the type of the input, is asked for with True."""
        if options.get("T"):
            options["T"] = getattr(schema.TensorType, inputs[0].dtype.upper())
        tensors = [self.builder.tensor(shape, dtype, 0) for shape, dtype in outputs]
        self.outputs += self.builder.op(name, *inputs, out=tensors, custom_options=flexbuffers.Dumps(options))

    def table(self, data):
        return self.builder.constant(data, "int16", 0)


def window(m):
    weights = m.table(m.random.integers(-8000, 8000, 24))
    m.add("SignalWindow", [m.samples((2, 24)), weights], [((2, 24), "int16")], shift=12)


def transforms(m, dtype, lengths):
    for length in lengths:
        signal, spectrum = m.samples((2, length - 3), dtype), m.samples((2, length + 2), dtype)
        m.add("SignalRfft", [signal], [(spectrum.shape, dtype)], T=True, fft_length=length)
        m.add("SignalIrfft", [spectrum], [((2, length), dtype)], T=True, fft_length=length)


def auto_scale(m):
    peaks = [0, -1, 1, 255, -256, 16383, -16383, 16384, -16384, -32767]
    for x in m.samples((37,)), m.samples((1,)), m.given([[0, peak, 0] for peak in peaks], "int16"):
        m.add("SignalFftAutoScale", [x], [(x.shape, "int16"), ((), "int32")])


def clipped_frames(m):
    """Each holds -32768, after which TFLM takes a small sample for the peak."""
    x = m.given([[20000, -32768, -900, 2 * step, 3] for step in range(STEPS)], "int16")
    m.add("SignalFftAutoScale", [x], [(x.shape, "int16"), ((), "int32")])


def energy(m):
    m.add("SignalEnergy", [m.samples((34,))], [((17,), "uint32")], start_index=0, end_index=17)


def filter_bank(m):
    bands = m.table([1, 3, 4, 8, 14]), m.table([0, 2, 6, 12, 18]), m.table([2, 4, 6, 6, 6])
    for least in 0, -4096:
        weights = [m.table(m.random.integers(least, 4097, 24)) for _ in range(2)]
        m.add("SignalFilterBank", [m.energies(20), *weights, *bands], [((4,), "uint64")], num_channels=4)


def square_root(m):
    roots = m.random.integers(1, 1 << 32, (STEPS, 30), np.uint64) >> np.arange(30, dtype=np.uint64)
    roots[:, :2] = [(1 << 32) - 1, (1 << 16) - 1]
    squares = roots * roots
    on_edges = np.concatenate(
        [squares - 1, squares, squares + roots, squares + roots + 1, squares + 2 * roots], 1
    )
    for x, shifts in (m.energies(60, "uint64"), range(STEPS)), (m.given(on_edges, "uint64"), [0] * STEPS):
        m.add("SignalFilterBankSquareRoot", [x, m.given(shifts, "int32")], [(x.shape, "uint32")])


def spectral_subtraction(m):
    options = {
        "smoothing": 409,
        "one_minus_smoothing": 15975,
        "smoothing_bits": 10,
        "min_signal_remaining": 819,
    }
    options |= {
        "alternate_smoothing": 9830,
        "alternate_one_minus_smoothing": 6554,
        "spectral_subtraction_bits": 14,
    }
    for clamping in False, True:
        name, outputs = "SignalFilterBankSpectralSubtraction", [((21,), "uint32")] * 2
        m.add(name, [m.energies(21)], outputs, num_channels=21, clamping=clamping, **options)


def gain_control(m):
    inputs = [m.energies(90), m.energies(90), m.table(m.random.integers(-9000, 32000, 125))]
    m.add("SignalPCAN", inputs, [((90,), "uint32")], snr_shift=6)


def logarithm(m):
    for scale, bits in (64, 3), (2900, 0):
        m.add(
            "SignalFilterBankLog",
            [m.energies(300)],
            [((300,), "int16")],
            output_scale=scale,
            input_correction_bits=bits,
        )


def delay(m):
    for length in 0, 3, 11:
        m.add("SignalDelay", [m.samples((2, 5))], [((2, 5), "int16")], delay_length=length)


def framer(m):
    for size, count in (10, 1), (4, 3), (7, 2):
        outputs = [((2, count, size), "int16"), ((), "bool")]
        m.add(
            "SignalFramer", [m.samples((2, 4 * count))], outputs, frame_size=size, frame_step=4, prefill=True
        )


def stacker(m, right=0, step=1):
    contexts = {"stacker_left_context": 2, "stacker_right_context": right, "stacker_step": step}
    m.add(
        "SignalStacker",
        [m.samples((5,))],
        [((5 * (3 + right),), "int16"), ((), "bool")],
        num_channels=5,
        **contexts,
    )


def overlap_add(m):
    for dtype, count, size in ("int16", 1, 11), ("int16", 3, 6), ("float32", 2, 13), ("float32", 2, 4):
        m.add(
            "SignalOverlapAdd",
            [m.samples((2, count, size), dtype)],
            [((2, 4 * count), dtype)],
            T=True,
            frame_step=4,
        )


def unwritten_outputs(m):
    """TFLM leaves parts of these as its arena had them."""
    m.add("SignalEnergy", [m.samples((34,))], [((17,), "uint32")], start_index=2, end_index=15)
    for size, count in (10, 1), (3, 2), (14, 2):
        outputs = [((2, count, size), "int16"), ((), "bool")]
        m.add(
            "SignalFramer", [m.samples((2, 4 * count))], outputs, frame_size=size, frame_step=4, prefill=False
        )
    stacker(m, right=2, step=3)


SIGNAL_CASES = {
    **{each.__name__: each for each in (window, auto_scale, energy, filter_bank, square_root)},
    **{each.__name__: each for each in (spectral_subtraction, gain_control, logarithm)},
    **{each.__name__: each for each in (delay, framer, stacker, overlap_add)},
    "int16 transforms": partial(transforms, dtype="int16", lengths=(256, 240)),
    "int32 transforms": partial(transforms, dtype="int32", lengths=(120,)),
    "float transforms": partial(transforms, dtype="float32", lengths=(24,)),
}


def signal_model(*cases, seed=0) -> SignalModel:
    model = SignalModel(seed)
    for case in cases:
        case(model)
    return model
