"""Each fault of a line or a board ends in the right results or a clear refusal, and soon."""

import itertools
import os
import struct
import sys
import time
from contextlib import closing

import pytest

import graven
from graven.errors import BoardError
from graven.link.channel import Channel
from graven.link.frames import Kind, Request
from graven.link.wraps import PERIOD, Reading, least_cycles
from testkit.boards import Relay, damaging
from testkit.command_line import graven_json, refusal


def outputs_on(port, accumulator, **settings):
    results = accumulator.artifact.run_steps(accumulator.steps, port=graven.SerialPort(port, **settings))
    return [outputs[0].tolist() for outputs in results]


@pytest.mark.parametrize("buffer_bytes", [16, 256])
def test_lost_changed_and_doubled_bytes(accumulator, buffer_bytes):
    with Relay([accumulator.program]) as line:
        line.to_board, line.to_host = damaging(0.005, 1), damaging(0.005, 2)
        assert outputs_on(line.port, accumulator, buffer_bytes=buffer_bytes) == accumulator.sums


def test_a_run_whose_answer_is_lost_is_not_repeated(accumulator):
    result, answers = struct.pack("<iI", 0, 1000), []

    def losing_every_other_result(data):
        answers.append(result in data)
        return b"" if answers[-1] and sum(answers) % 2 else data

    with Relay([accumulator.program]) as line:
        line.to_host = losing_every_other_result
        assert outputs_on(line.port, accumulator) == accumulator.sums
    assert sum(answers) >= 2 * len(accumulator.steps)


def test_a_reset_in_mid_run_that_leaves_the_memory(accumulator):
    with Relay([accumulator.program], RESET_IN_RUN=4) as line:
        assert outputs_on(line.port, accumulator) == accumulator.sums


def test_a_reset_that_leaves_the_state_but_not_the_inputs(accumulator):
    with Relay([accumulator.program], REBOOT_BEFORE_RUN=3) as line:
        assert outputs_on(line.port, accumulator) == accumulator.sums


def test_a_slow_line(accumulator):
    with Relay([accumulator.program]) as line:
        line.to_board = lambda data: time.sleep(0.15) or data
        port = graven.SerialPort(line.port, buffer_bytes=256)
        [[found]] = accumulator.artifact.run_steps(accumulator.steps[:1], port=port)
    assert found.tolist() == accumulator.sums[0]


def test_pyserials_polling_handler(accumulator):
    with Relay([accumulator.program], RUN_MS=30) as line:
        assert outputs_on(f"alt://{line.port}?class=PosixPollSerial", accumulator) == accumulator.sums


def test_a_small_buffer_is_not_overrun_even_while_the_board_is_busy(accumulator):
    with Relay([accumulator.program], BUFFER_BYTES=16, RUN_MS=150) as line:
        assert outputs_on(line.port, accumulator) == accumulator.sums
        with pytest.raises(BoardError):
            outputs_on(line.port, accumulator, buffer_bytes=64, timeout=0.3)
        assert line.board.poll() == 3


@pytest.mark.parametrize(
    ("faults", "to_board", "to_host", "causes"),
    [
        ({}, lambda data: b"", bytes, ["did not answer for 1 s", "--link", "115200 baud"]),
        ({}, bytes, lambda data: data.swapcase()[::-1], ["did not answer", "It last sent"]),
        ({}, lambda data: data[1:] or data, bytes, ["too bad", "--baud"]),
        ({"CRASH_IN_RUN": 2}, bytes, bytes, ["did not finish within 1 s", "HardFault at 0x1234"]),
        ({"ALWAYS_RESET": 1}, bytes, bytes, ["restarted 3 times", "watchdog"]),
        ({"CLEAR_MEMORY": 1}, bytes, bytes, ["restarted 3 times", "changes the link's memory"]),
        ({"MISALIGN": 1}, bytes, bytes, ["misaligned memory"]),
        ({"COUNT_DOWN": 1}, bytes, bytes, ["4,294,966,296 cycles", "must count up"]),
    ],
    ids=["silent", "garbled", "lossy", "crashed", "resetting", "clearing", "misaligned", "counting down"],
)
def test_a_board_that_fails_gets_no_verdict(accumulator, faults, to_board, to_host, causes):
    command = "verify" if "CRASH_IN_RUN" in faults else "bench"
    with Relay([accumulator.program], **faults) as line:
        line.to_board, line.to_host = to_board, to_host
        message = refusal(command, *accumulator.words, "--port", line.port, "--port-timeout", 1)
    assert all(cause in message for cause in causes), message


def test_a_board_that_only_talks_is_given_up(accumulator):
    chatter = "while :; do echo '~ sensor ready'; sleep 0.02; done"
    with (
        Relay(["sh", "-c", chatter]) as line,
        pytest.raises(BoardError, match=r"(?s)did not answer.*sensor ready"),
    ):
        outputs_on(line.port, accumulator, timeout=0.3)


def test_a_board_that_computes_wrongly_is_a_mismatch(accumulator):
    with Relay([accumulator.program], MISCOMPUTE=1) as line:
        result = graven_json("verify", *accumulator.words, "--steps", 3, "--port", line.port, status=1)
    assert result["outputs"][0]["differing_values"] == 3


def test_a_counter_that_wraps_during_a_run(accumulator):
    with Relay([accumulator.program]) as line:
        assert graven_json("bench", *accumulator.words, "--port", line.port)["cycles"] == 1000


def test_a_run_that_is_longer_than_the_counter(accumulator):
    with Relay([accumulator.program], CYCLES_PER_NS=4, RUN_MS=1200) as line:
        cycles = graven_json("bench", *accumulator.words, "--port", line.port)["cycles"]
    assert 4.8e9 <= cycles < 4.8e9 + PERIOD / 2


def test_probes_that_a_busy_board_drops_do_not_lengthen_a_run(accumulator):
    """A UART without a FIFO drops them. At this speed the host waits 0.65 s for the answer to one."""
    with (
        Relay([accumulator.program], RUN_MS=700) as line,
        closing(Channel(graven.SerialPort(line.port, baud=4800), 5)) as channel,
    ):
        channel.start()
        busy_from = time.monotonic() + 0.5
        line.to_board = lambda data: b"" if time.monotonic() > busy_from else data
        reply = channel.ask(Request(Kind.RUN, 1))
    assert 0.7 <= reply.seconds < 1.3 and not reply.was_retried


def reading(cycles, rate, *, delay=0.0, was_retried=False):
    return Reading(cycles % PERIOD, cycles / rate + 0.016 + delay, was_retried)


@pytest.mark.parametrize("rate", [16e6, 120e6, 600e6])
def test_periods_are_added_or_the_run_is_refused(rate):
    def spin(turns):
        return reading(12 * turns, rate)

    for cycles in (5, PERIOD // 2, PERIOD - 1, PERIOD, PERIOD + 1, 9 * PERIOD // 2):
        assert least_cycles([reading(cycles, rate)], spin) == cycles
    for doubtful in (
        reading(20 * PERIOD, rate),
        reading(PERIOD + 1, rate, was_retried=True),
        reading(4 * PERIOD, rate, delay=0.6 * PERIOD / rate),
    ):
        with pytest.raises(BoardError, match="too long for the board's 32-bit cycle counter"):
            least_cycles([doubtful], spin)


def test_a_stall_of_the_host_in_any_spin_loses_no_period():
    rate, cycles = 120e6, 5 * PERIOD // 2

    def stalling_in(stalled):
        numbers = itertools.count()
        return lambda turns: reading(12 * turns, rate, delay=0.5 if next(numbers) == stalled else 0)

    assert {least_cycles([reading(cycles, rate)], stalling_in(number)) for number in range(20)} == {cycles}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--port", "absent"], "cannot open the port absent"),
        (["--port", os.devnull], "cannot open the port"),
        (["--port", "pigeon://loft"], "cannot open the port pigeon://loft"),
        (["--port", "hwgrep://["], "cannot open the port hwgrep://["),
        (["--port", " "], "--port is empty"),
        (["--port", "loop://", "--port-timeout", "0.1"], "did not answer"),
        (["--port", "loop://", "--port-timeout", "nan"], "--port-timeout takes seconds"),
        (["--port", "loop://", "--baud", "0"], "--baud must lie"),
        (["--port", "loop://", "--port-buffer", "8"], "at least 16"),
        (["--port", "loop://", "--cflags", "-Os"], "--cc and --cflags do not go with --port"),
        (["--baud", "9600"], "need --port"),
    ],
)
def test_refusals(accumulator, words, cause):
    assert cause in refusal("bench", *accumulator.words, *words)


@pytest.mark.parametrize("command", ["run", "verify", "bench"])
@pytest.mark.parametrize("port", ["absent", "pigeon://loft"])
def test_a_bad_port_is_refused_before_the_model_is_read(tmp_path, command, port):
    (model := tmp_path / "empty.onnx").touch()
    inputs = ["--input", model] if command == "run" else []
    assert f"cannot open the port {port}" in refusal(command, model, *inputs, "--port", port)


def test_without_pyserial_the_refusal_names_the_extra(accumulator, monkeypatch):
    monkeypatch.setitem(sys.modules, "serial", None)
    assert "`serial` extra" in refusal("bench", *accumulator.words, "--port", "loop://")
