"""Layers with a state."""

from testkit.tflite.cases.registry import case


def lstm(
    b, t, time_major=False, cell_exponent=-11, *, coupled=False, extras=False, first_state=None, **options
):
    batch, steps, depth, cells = 2, 4, 5, 6
    units, kind = 3 if extras else cells, t if t == "float32" else "int8"
    x = b.input((steps, batch, depth) if time_major else (batch, steps, depth), t)
    hidden = b.tensor((batch, units), t, x.scale and x.scale / 3, 7 * (t == "int8"), variable=True)
    memory = b.tensor((batch, cells), *(("int16", 2.0**cell_exponent) if x.scale else (t,)), variable=True)
    for state in (hidden, memory) if first_state else ():
        b.op("DEQUANTIZE", b.constant(b.random.uniform(-1, 1, state.shape), first_state), out=state)

    def per_gate(make, count=4):
        return [None if coupled and not gate else make(gate) for gate in range(count)]

    def vectors(count):
        return per_gate(lambda _: b.weights((cells,), t, 1) if extras else None, count)

    direct = per_gate(lambda _: b.weights((cells, depth), kind, 2))
    recurrent = per_gate(lambda _: b.weights((cells, units), kind, 2))
    biases = per_gate(lambda gate: b.bias(x, direct[gate], cells))
    projection = [b.weights(shape, t, 1) if extras else None for shape in ((units, cells), (units,))]
    between = [b.tensor((0,), "float32") for _ in range(4)] + [b.like(hidden, (0,))] if x.scale else []
    return b.op(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        *(x, *direct, *recurrent, *vectors(3), *biases, *projection, hidden, memory, *vectors(4)),
        out=b.like(hidden, (*x.shape[:2], units)),
        intermediates=between,
        time_major=time_major,
        fused_activation_function="TANH",
        **options,
    )


@case("f 8 16", "f 8")
def sequence_lstm(b, t):
    return [lstm(b, t), lstm(b, t, True, -14, cell_clip=0.75), lstm(b, t, cell_exponent=-12)]


@case("8 16", "")
def lstm_with_a_small_cell(b, t):
    return [lstm(b, t, cell_exponent=exponent) for exponent in (-16, -19, -24)]


@case("", "f")
def lstm_with_a_float16_state(b, t):
    return lstm(b, t, first_state="float16")


@case("", "f 8")
def coupled_lstm(b, t):
    return lstm(b, t, coupled=True)


@case("", "f")
def full_lstm(b, t):
    return lstm(b, t, extras=True, proj_clip=0.8)


def svdf_layer(b, t, state_type):
    """The runtimes are right only if the state never saturates, and the output's range does the RELU."""
    x = b.input((2, 7), t)
    state_scale = {"int8": (0.1, 9), "int16": (4e-4,)}.get(state_type, ())
    state = b.tensor((2, 6 * 3), state_type, *state_scale, variable=True)
    time_weights = b.weights((6, 3), state_type, 12)
    bias = (
        b.constant(b.random.uniform(-1, 1, 3), t)
        if t == "float32"
        else b.bias(state, time_weights, 3, "int32")
    )
    return b.op(
        "SVDF",
        x,
        b.weights((6, 7), t, 7),
        time_weights,
        bias,
        state,
        out=b.tensor((2, 3), t, x.scale, -128),
        rank=2,
        fused_activation_function="RELU",
    )


@case("f 8", "f 8")
def svdf(b, t):
    return svdf_layer(b, t, "int16" if t == "int8" else t)


@case("8", "")
def svdf_with_8_bit_state(b, t):
    return svdf_layer(b, t, t)
