"""The server stays in bounds on any bytes, under AddressSanitizer and UBSan."""

import os
import random
import subprocess

import pytest

from graven.link.frames import FLAG, Kind, Outcome, Receiver, Request
from graven.link.layout import Layout
from testkit.boards import damaging

ROUNDS = int(os.environ.get("GRAVEN_FUZZ_ROUNDS", "200"))
SESSION = 7


def answers_to(program, data):
    ended = subprocess.run([program], input=data, capture_output=True, timeout=600)
    assert (ended.returncode, ended.stderr) == (0, b"")
    receiver = Receiver()
    receiver.feed(ended.stdout)
    return list(receiver.answers)


def hostile_frame(chance, layout):
    """Most have a right checksum, since no others get past the receiver."""
    edge = chance.choice([0, layout.inputs_end, layout.outputs_end, layout.layers_end, 1 << 31, 1 << 32])
    argument = (edge + chance.choice([0, chance.randint(-260, 260), chance.randint(-3, 3)])) % (1 << 32)
    kind = chance.choice([*Kind, Kind.WRITE, Kind.READ, chance.randrange(256)])
    detail = chance.choice([0, 1, 255, chance.randrange(256)])
    data = chance.randbytes(chance.choice([0, 1, 127, 128, 129, chance.randrange(300)]))
    session = chance.choices([SESSION, 0, 0xA5A5A5A5], [30, 1, 1])[0]
    frame = Request(kind, argument, detail, data).frame(chance.randrange(256), session)
    return chance.choices([frame, damaging(0.05, argument)(frame), chance.randbytes(len(frame))], [8, 1, 1])[
        0
    ]


def test_hostile_requests(accumulator):
    chance, layout = random.Random(0), Layout(accumulator.artifact.manifest)
    frames = [hostile_frame(chance, layout) for _ in range(50 * ROUNDS)]
    assert {each.outcome for each in answers_to(accumulator.program, b"".join(frames))} == set(Outcome)


def test_nothing_but_a_write_in_range_changes_the_inputs(accumulator):
    """The request's buffer and the tensors share one block, inside which a sanitizer sees nothing."""
    end, kept = Layout(accumulator.artifact.manifest).inputs_end, bytes(range(128))
    requests = {
        Request(Kind.START): Outcome.DONE,
        Request(Kind.WRITE, data=kept): Outcome.DONE,
        Request(Kind.WRITE, data=bytes(129)): Outcome.IDLE,
        Request(Kind.WRITE, data=bytes(5000)): Outcome.IDLE,
        Request(Kind.WRITE, end - 1, data=bytes(2)): Outcome.REFUSED,
        Request(Kind.WRITE, (1 << 32) - 1, data=bytes(2)): Outcome.REFUSED,
        Request(Kind.READ, detail=128): Outcome.DONE,
    }
    answers = answers_to(accumulator.program, b"".join(each.frame(0, SESSION) for each in requests))
    assert ([each.outcome for each in answers], answers[-1].data) == (list(requests.values()), kept)


@pytest.mark.parametrize("session", [0, 0xA5A5A5A5])
def test_memory_that_was_never_set_is_no_session(accumulator, session):
    data = FLAG + Request(Kind.RUN, 1).frame(0, session)
    assert [each.outcome for each in answers_to(accumulator.program, data)] == [
        Outcome.IDLE,
        Outcome.NO_SESSION,
    ]
