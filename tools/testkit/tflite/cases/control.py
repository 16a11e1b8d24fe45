"""Resource variables and control flow."""

import numpy as np

from testkit.tflite.cases.registry import case


def handle(b, name):
    return b.op("VAR_HANDLE", out=b.tensor((), "resource"), container="", shared_name=name)


def accumulate(b, name, x):
    """Adds to a resource variable, and gives the sum."""
    total = b.op("ADD", b.op("READ_VARIABLE", handle(b, name), out=b.like(x)), x)
    b.op("ASSIGN_VARIABLE", handle(b, name), total, out=[])
    return total


def initialized_variable(b, like):
    """The name of a new resource variable, which CALL_ONCE sets to 1, 2, 3 and so on."""
    start = b.subgraph()
    name, values = f"variable{start.index}", np.arange(np.prod(like.shape)).reshape(like.shape) + 1
    first = start.constant(values, like.dtype, like.scale, like.zero_point)
    start.op("ASSIGN_VARIABLE", handle(start, name), first, out=[])
    b.op("CALL_ONCE", out=[], init_subgraph_index=start.index)
    return name


@case("f 8 32", "f 8 32")
def resource_variable(b, t):
    x = b.input((2, 3), t)
    return accumulate(b, initialized_variable(b, x), x)


def subgraph_of(b, args, body):
    inner = b.subgraph()
    inner.finish(*body(inner, *(inner.as_input(inner.like(arg)) for arg in args)))
    return inner.index


def branch(b, args, then, otherwise, condition=None):
    indices = {
        "then_subgraph_index": subgraph_of(b, args, then),
        "else_subgraph_index": subgraph_of(b, args, otherwise),
    }
    return b.op("IF", condition or b.input((1,), "bool"), *args, out=b.like(args[0]), **indices)


def repeat(b, args, body):
    """Runs `body` a number of times that is an input, from 0 to 4."""
    args = [b.input((1,), "int32", within=(0, 4)), *args]
    condition = subgraph_of(b, args, lambda s, n, *_: [s.op("GREATER", n, [0], out=s.tensor((1,), "bool"))])
    step = subgraph_of(b, args, lambda s, n, *rest: [s.op("ADD", n, [-1]), *body(s, *rest)])
    return b.op(
        "WHILE", *args, out=list(map(b.like, args)), cond_subgraph_index=condition, body_subgraph_index=step
    )


@case("f 8", "f 8")
def if_else(b, t):
    args = [b.input((2, 3), t), b.input((3,), t)]
    return branch(b, args, lambda s, x, y: [s.op("ADD", x, y)], lambda s, x, y: [s.op("MUL", x, y)])


@case("f 8", "f 8")
def while_loop(b, t):
    return repeat(b, [b.input((2, 3), t), b.input((3,), t)], lambda s, x, y: [s.op("ADD", x, y), y])


@case("f", "f")
def state_in_control_flow(b, t):
    x = b.input((2, 3), t)
    name = initialized_variable(b, x)
    chosen = branch(b, [x], lambda s, y: [accumulate(s, name, y)], lambda s, y: [s.op("NEG", y)])
    looped = repeat(b, [x], lambda s, y: [s.op("SIN", accumulate(s, name, y))])
    return [chosen, *looped, accumulate(b, name, x)]


def count_to(b, trips, args, body):
    """Runs `body(subgraph, counter, *args)` with the counter at 0, 1 and so on."""
    args = [b.constant([0]), *args]
    condition = subgraph_of(b, args, lambda s, n, *_: [s.op("LESS", n, [trips], out=s.tensor((1,), "bool"))])
    step = subgraph_of(b, args, lambda s, n, *rest: [s.op("ADD", n, [1]), *body(s, n, *rest)])
    return b.op(
        "WHILE", *args, out=list(map(b.like, args)), cond_subgraph_index=condition, body_subgraph_index=step
    )[1:]


@case("f", "f")
def state_from_a_later_trip(b, t):
    x = b.input((2, 3), t)
    name = initialized_variable(b, x)

    def body(s, counter, y):
        is_late = s.op("GREATER", counter, [0], out=s.tensor((1,), "bool"))
        return [
            branch(
                s,
                [y],
                lambda inner, z: [accumulate(inner, name, z)],
                lambda inner, z: [inner.op("NEG", z)],
                is_late,
            )
        ]

    return count_to(b, 3, [x], body)


def with_sine_at(b, position, items):
    """How the converter replaces an item: it joins the part before, the new item and the part after."""

    def part(begin, size):
        result = b.op("SLICE", items, begin, size, out=(1,))
        b.graph.tensors[result.index].shapeSignature = [-1]
        return result

    item = b.op("SIN", b.op("GATHER", items, position, out=(1,)))
    before, after = part([0], position), part(b.op("ADD", position, [1]), [-1])
    return b.op("CONCATENATION", before, item, after, out=items.shape)


@case("", "f")
def loop_that_writes_a_list(b, t):
    return count_to(b, 4, [b.input((5,), t)], lambda s, counter, items: [with_sine_at(s, counter, items)])


@case("", "f")
def composite(b, t):
    x = b.input((2, 3), t)
    index = subgraph_of(b, [x], lambda s, y: [s.op("MUL", y, s.op("TANH", y))])
    return b.op(
        "STABLEHLO_COMPOSITE",
        x,
        name="example.gate",
        decomposition_subgraph_index=index,
        composite_attributes=[],
    )
