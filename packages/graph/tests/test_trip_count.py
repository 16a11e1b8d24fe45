from graven_graph import ops
from graven_ir import INT32


def counted_trips(body, carried):
    return ops.loop(body, carried)[0].source.counted_trips


def test_a_counter_gives_the_trips_whatever_else_is_carried():
    def body(_, at, stride, data):
        return [at + stride < 100, at + stride, stride + 1, data * 2]

    start = [ops.constant(0, INT32), ops.constant(1, INT32), ops.placeholder("x", (3,), "float32")]
    assert counted_trips(body, start) == 14  # 1 + 2 + ... + 14 is the first sum past 100.


def test_the_iteration_itself_may_end_the_loop():
    assert counted_trips(lambda at, x: [at < 6, x + 1], [ops.placeholder("x", (), INT32)]) == 7


def test_a_loop_that_the_data_ends_counts_once():
    limit = ops.placeholder("limit", (), INT32)
    assert counted_trips(lambda _, n: [n < limit, n + 1], [ops.constant(0, INT32)]) == 1
    assert counted_trips(lambda _, n: [n < 9, n + 1], [limit]) == 1
