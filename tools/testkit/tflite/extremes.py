"""Models whose intermediates pass int32, or whose sizes and scales lie past what the runtimes' kernels hold.

Each function adds one layer to a builder, and gives its output and an array for each input.
"""

import numpy as np

EXTREMES = []


def extreme(build):
    EXTREMES.append(build)
    return build


def _largest(x):
    return np.full(x.shape, np.iinfo(x.dtype).max, x.dtype)


def _noise(b, x):
    limits = np.iinfo(x.dtype)
    return b.random.integers(limits.min, limits.max, x.shape, x.dtype, endpoint=True)


@extreme
def mean_of_many_int16(b):
    x = b.input((1, 70_000), "int16", 2**-10)
    return b.op("MEAN", x, [1], out=b.tensor((1,), "int16", 4e-3)), [np.full(x.shape, -32768, x.dtype)]


@extreme
def sum_on_a_much_finer_scale(b):
    x = b.input((2, 600), "int16", 1.0)
    return b.op("SUM", x, [1], out=b.tensor((2,), "int16", 1e-3)), [_largest(x) * np.int16([[1], [-1]])]


@extreme
def average_pool_of_many_int16(b):
    x = b.input((1, 260, 260, 1), "int16", 2**-10)
    return b.pool("AVERAGE_POOL_2D", x, 260), [np.full(x.shape, -32768, x.dtype)]


@extreme
def long_cumsum(b):
    x = b.input((300,), "int8", 0.01, -100)
    return b.op("CUMSUM", x, 0, out=b.tensor((300,), "int8", 2.0, -128)), [_largest(x)]


@extreme
def add_n_of_many(b):
    terms = [b.input((4,), "int8", 0.01, -128) for _ in range(40)]
    return b.op("ADD_N", *terms, out=b.tensor((4,), "int8", 0.5, -128)), list(map(_largest, terms))


@extreme
def deep_dense_with_an_int32_bias(b):
    x = b.input((1, 1024), "int16", 2**-10)
    weights = b.constant(np.full((2, 1024), 127) * [[1], [-1]], "int8", 2**-7, 0)
    bias = b.constant([5, 5], "int32", 2**-17)
    return b.op("FULLY_CONNECTED", x, weights, bias, out=b.tensor((1, 2), "int16", 2.0)), [_largest(x)]


@extreme
def deep_int8_dense(b):
    x, weights = b.input((1, 70_000), "int8", 2**-8, -128), b.constant([[127] * 70_000], "int8", 2**-7, 0)
    return b.op("FULLY_CONNECTED", x, weights, None, out=b.tensor((1, 1), "int8", 1000.0, 0)), [_largest(x)]


@extreme
def dense_on_a_much_finer_scale(b):
    x, weights = b.input((8, 16), "int8", 1.0, 0), b.constant([[100] * 16], "int8", 1.0, 0)
    return b.op("FULLY_CONNECTED", x, weights, None, out=b.tensor((8, 1), "int8", 1e-6, 0)), [_noise(b, x)]


@extreme
def product_on_a_much_finer_scale(b):
    x = b.input((64,), "int16", 1.0)
    return b.op("MUL", x, x, out=b.tensor((64,), "int16", 0.01)), [_noise(b, x)]


@extreme
def quotient_on_a_much_finer_scale(b):
    x, y = b.input((64,), "int16", 1.0), b.input((), "int16", 1.0)
    return b.op("DIV", x, y, out=b.tensor((64,), "int16", 1e-6)), [_noise(b, x), np.int16(3)]


@extreme
def softmax_of_a_long_row(b):
    x = b.input((2, 9000), "int8", 0.1, 0)
    rows = np.zeros(x.shape, np.int8)
    rows[1, 7:] = -128
    rows[1, :7] = 127
    return b.op("SOFTMAX", x, out=b.tensor(x.shape, "int16", 2**-16, -32768), beta=1.0), [rows]


@extreme
def log_softmax_of_a_long_row(b):
    x = b.input((1, 9000), "int8", 0.001, 0)
    return b.op("LOG_SOFTMAX", x, out=b.tensor(x.shape, "int8", 1 / 16, 127)), [_noise(b, x)]


@extreme
def int16_softmax_with_one_peak(b):
    x = b.input((1, 1000), "int16", 1e-3)
    return b.softmax(x), [np.int16([[30_000] + [0] * 999])]


@extreme
def int16_softmax_of_noise_with_a_negative_beta(b):
    x = b.input((3, 300), "int16", 4e-4)
    return b.op("SOFTMAX", x, out=b.tensor(x.shape, "int16", 4e-6), beta=-1.5), [_noise(b, x)]


@extreme
def log_softmax_on_a_fine_scale(b):
    x = b.input((40, 3), "int8", 0.01, 5)
    return b.op("LOG_SOFTMAX", x, out=b.tensor(x.shape, "int8", 0.004, 100)), [_noise(b, x)]


@extreme
def int16_tanh_on_a_fine_scale(b):
    x = b.input((500,), "int16", 1e-5)
    return b.op("TANH", x, out=b.tensor(x.shape, "int16", 5e-6)), [_noise(b, x)]


@extreme
def int16_logistic_on_a_fine_scale(b):
    x = b.input((500,), "int16", 4e-4)
    return b.op("LOGISTIC", x, out=b.tensor(x.shape, "int16", 1e-5)), [_noise(b, x)]


@extreme
def norm_of_a_long_row(b):
    x = b.input((1, 34_000), "int8", 0.1, -128)
    return b.op("L2_NORMALIZATION", x, out=b.tensor(x.shape, "int8", 1 / 128, 0)), [_largest(x)]


@extreme
def int16_log_in_its_first_segment(b):
    x = b.input((80,), "int16", 1e-3)
    return b.op("LOG", x, out=b.tensor((80,), "int16", 3e-4)), [np.arange(1, 81, dtype=np.int16)]


@extreme
def hard_swish_on_a_much_finer_scale(b):
    x = b.input((256,), "int8", 0.05, 3)
    return b.op("HARD_SWISH", x, out=b.tensor((256,), "int8", 1e-4, 0)), [_noise(b, x)]


@extreme
def resize_to_a_long_row(b):
    x = b.input((1, 1, 100, 1), "int8")
    return b.op("RESIZE_BILINEAR", x, [1, 300], out=(1, 1, 300, 1)), [_noise(b, x)]
