"""The builtin Fourier transform, and operators on its complex results."""

from testkit.tflite.cases.registry import case


def rfft(b, shape, lengths):
    out = b.tensor((*shape[:-2], lengths[0], lengths[1] // 2 + 1), "complex64")
    return b.op("RFFT2D", b.input(shape, "float32"), lengths, out=out)


def of_complex(b, z, *names):
    return [b.op(name, z, out=b.tensor(z.shape, "float32")) for name in names]


@case("", "f")
def rfft_2d(b, t):
    return of_complex(b, rfft(b, (2, 5, 11), [4, 16]), "REAL", "IMAG", "COMPLEX_ABS")


@case("", "f")
def spectrogram(b, t):
    positions = [[2 * frame + block for block in range(3)] for frame in range(4)]
    blocks = b.op("GATHER", b.reshape(b.input((1, 50), t), (1, 10, 5)), positions, out=(1, 4, 3, 5), axis=1)
    frames = b.op("PAD", b.reshape(blocks, (1, 4, 15)), [[0, 0], [0, 0], [0, 1]], out=(1, 4, 16))
    z = b.op("RFFT2D", b.reshape(frames, (1, 4, 1, 16)), [1, 16], out=b.tensor((1, 4, 1, 9), "complex64"))
    return of_complex(b, b.reshape(z, (1, 4, 9)), "COMPLEX_ABS")


@case("", "f")
def moved_complex_numbers(b, t):
    z = b.op("TRANSPOSE", b.reshape(rfft(b, (3, 1, 8), [1, 8]), (3, 5)), [1, 0], out=(5, 3))
    return of_complex(b, z, "IMAG", "CAST")
