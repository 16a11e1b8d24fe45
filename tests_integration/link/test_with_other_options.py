"""The link carries whatever the other options make of a model. The package's firmware runs here."""

import json
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import graven
from graven_toolchain import BuildOptions, Toolchain
from testkit.boards import Relay
from testkit.command_line import files_in, graven_json, refusal, write_onnx
from testkit.prerequisites import require_program

STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror", "-Wcast-align"]
DWT = Path(__file__).with_name("dwt.c")
RANDOM = np.random.default_rng(0)
SIGNAL = """(float[1,2,length] x) => (float[1,4,length] y) {
    a = Conv<pads=[2,0]>(x, w0)  b = Relu(a)  c = Conv<pads=[2,0]>(b, w1)  y = Add(a, c)
}"""


def write_signal_model(path):
    weights = {"w0": (4, 2, 3), "w1": (4, 4, 3)}
    return write_onnx(
        path, SIGNAL, **{name: RANDOM.uniform(-1, 1, shape).astype("f") for name, shape in weights.items()}
    )


@pytest.fixture
def model(tmp_path):
    return write_signal_model(tmp_path / "net.onnx")


def board(model, *words, target="portable", flags=()):
    folder = model.parent / "net"
    graven_json("compile", model, *words, "--target", target, "--link", "--package", "cmake", "-o", folder)
    toolchain = Toolchain("portable", BuildOptions(flags=[*STRICT, "-O0", *flags]))
    return Relay([toolchain.program(folder, folder / "example/link.c").path], cwd=folder)


@pytest.mark.parametrize(
    ("options", "target"),
    [
        ("--dim length=16 --stream x:2=4", "esp32"),
        ("--dim length=16 --quantize w8a8 --calibrate {samples} --io integer", "esp32"),
        ("--dim length=16 --storage blob --scope fast:size=256 --scope slow --threads 2", "portable"),
        ("--dim length=24,8", "portable"),
    ],
    ids=["stream", "quantize", "pools and blob", "sizes"],
)
def test_verify(model, options, target):
    np.save(model.with_name("samples.npy"), RANDOM.uniform(-1, 1, (64, 2, 16)).astype("f"))
    words = [word.format(samples=model.with_name("samples.npy")) for word in options.split()]
    with board(model, *words, target=target) as line:
        result = graven_json("verify", model, *words, "--target", target, "--steps", 6, "--port", line.port)
    assert result["agrees"] and result["outputs"][0]["distinct_results"] > 1
    assert bool(json.loads((model.parent / "net/net.json").read_text())["pools"]) == ("--scope" in words)


def test_counted_outputs_and_an_error_code(tmp_path):
    graph = "(double[5] x, bool[0] unused) => (int64[1, n] places) { places = NonZero(x) }"
    model = write_onnx(tmp_path / "net.onnx", graph)
    artifact, nothing = graven.compile(model, max_rows=3), np.zeros(0, bool)
    with board(model, "--max-rows", 3) as line:
        [[places]] = artifact.run_steps([[[0.0, 5, 0, 7, 0], nothing]], port=line.port)
        assert places.tolist() == [[1, 3]]
        with pytest.raises(graven.GravenError, match="too many rows"):
            artifact.run_steps([[np.ones(5), nothing]], port=line.port)


def test_bench_times_the_first_step_of_a_stateful_model(tmp_path):
    """As under an emulator. This model's third step is past its table."""
    graph = """(float[1] x, int64[1] past) => (float[1] y, int64[1] now) {
        now = Add(past, one)  gain = Gather(gains, past)  y = Mul(x, gain)
    }"""
    model = write_onnx(tmp_path / "net.onnx", graph, one=np.ones(1, np.int64), gains=np.float32([2, 3]))
    words = ["--state", "now=past"]
    with board(model, *words) as line:
        assert graven_json("bench", model, *words, "--target", "portable", "--port", line.port)["layers"]


def test_the_firmware_keeps_the_counter_of_a_cortex_m7_running(model):
    folder = graven.compile(model, dim={"length": 4}, link=True, package="cmake").save(model.parent / "net")
    cortex_m = ["-D__ARM_ARCH_PROFILE=77", "-D__ARM_ARCH_ISA_THUMB=2"]
    toolchain = Toolchain("portable", BuildOptions(link_flags=["-Wl,--wrap=net_run,--wrap=net_link_serve"]))
    objects = toolchain.objects(folder, folder / "example/link.c", DWT, flags=cortex_m)
    with Relay([toolchain.link(objects).path]) as line:
        assert graven.bench(model, "portable", dim={"length": 4}, port=line.port).cycles == 1000


def test_scopes_and_pins_that_differ_are_named(model):
    words = ["--dim", "length=16", "--scope", "ram", "--pin", "w0=rom", "--scope"]
    with board(model, *words, "rom:ro,align=32") as line:
        message = refusal(
            "bench", model, *words, "rom:ro,align=64", "--target", "portable", "--port", line.port
        )
        assert "--scope: ram rom:align=32,ro on the board, ram rom:align=64,ro here" in message
        assert "--pin: w0=rom on the board" in refusal("bench", model, *words[:2], "--port", line.port)


def test_a_big_endian_board(accumulator):
    toolchain = Toolchain("ppc32")
    folder = graven.compile(accumulator.path, state={"now": "past"}, link=True, package="cmake").save(
        accumulator.path.with_name("packaged")
    )
    program = toolchain.program(folder, folder / "example/link.c")
    with Relay([require_program("qemu-ppc", "qemu-user"), program.path]) as line:
        results = accumulator.artifact.run_steps(accumulator.steps, port=line.port)
    assert [outputs[0].tolist() for outputs in results] == accumulator.sums


def test_a_wrong_blob_is_refused(model, tmp_path):
    words = ["--dim", "length=16", "--storage", "blob"]
    blob = tmp_path / "net/net_blob.bin"
    with board(model, *words) as line:
        graven_json("bench", model, *words, "--target", "portable", "--port", line.port)
        write_signal_model(model)
        assert "a blob of other weights" in refusal(
            "bench", model, *words, "--target", "portable", "--port", line.port
        )
    line = board(model, *words)
    blob.write_bytes(blob.read_bytes()[:-4] + b"oops")
    with line:
        assert "has a damaged blob" in refusal(
            "bench", model, *words, "--target", "portable", "--port", line.port
        )


def test_an_updatable_firmware_verifies_a_retrained_model_with_its_blob(model, tmp_path):
    words = ["--dim", "length=16", "--stream", "x:2=4", "--storage", "blob"]
    line = board(model, *words, "--updatable")
    retrained = write_signal_model(tmp_path / "retrained.onnx")
    other_names = onnx.load(retrained)
    for node in other_names.graph.node:
        node.name = f"second_{node.name}"
    onnx.save(other_names, retrained)
    words = [retrained, *words, "--name", "net", "--target", "portable"]
    graven_json("compile", *words, "--updatable", "-o", tmp_path / "new")
    (tmp_path / "new/net_blob.bin").replace(tmp_path / "net/net_blob.bin")
    with line:
        assert graven_json("verify", *words, "--updatable", "--steps", 6, "--port", line.port)["agrees"]
        old = [model, *words[1:], "--updatable", "--port", line.port]
        assert "a blob of other weights" in refusal("bench", *old)
        assert "--updatable: given on the board" in refusal("bench", *words, "--port", line.port)


def test_the_link_only_adds_to_a_library(model, tmp_path):
    def compiled(**options):
        artifact = graven.compile(model, "native", dim={"length": 16}, storage="incbin", **options)
        return artifact, files_in(artifact.save(tmp_path / "net"))

    (plain, before), (linked, after) = compiled(), compiled(link=True)
    changed = {name for name, _ in after.items() - before.items()}
    assert changed == {"net_link.c", "net_link.h", "net.json", "net.cmake", "net.mk"}
    assert b"net_link.o" in after["net.mk"]
    assert compiled(link=True, optimize=" SPEED")[1] == after
    assert (
        compiled(link=True, package="cmake", dump_ir="import")[0].manifest["link"] == linked.manifest["link"]
    )
    signal = RANDOM.uniform(-1, 1, (1, 2, 16)).astype("f")
    assert np.array_equal(linked.load()(signal), plain.load()(signal))


@pytest.mark.parametrize(
    "command",
    [
        "gcc -std=c99",
        "gcc -std=c99 -DNET_HOOKS",
        "clang -std=c99 -DNET_HOOKS -Wconversion",
        "g++ -xc++ -DNET_HOOKS",
    ],
)
def test_the_server_is_iso_c_and_needs_only_its_three_functions(accumulator, tmp_path, command):
    compiler, *flags = command.split()
    source, built = accumulator.folder / "net_link.c", tmp_path / "link.o"
    subprocess.run([require_program(compiler), *flags, *STRICT, "-c", source, "-o", built], check=True)
    needed = subprocess.check_output([require_program("nm", "binutils"), "-uj", built], text=True).split()
    own = {name for name in needed if not name.startswith(("mem", "_"))}
    assert own == {"net_link_read", "net_link_write", "net_link_cycles", "net_reset", "net_run"}


def test_refusals(model, tmp_path):
    words = ["--link", "-o", tmp_path / "out"]
    wasm = ["--dim", "length=4", "--target", "wasm32", "--package", "wasm"]
    assert "--package wasm does not go with --link" in refusal("compile", model, *wasm, *words)
    clashing = write_onnx(tmp_path / "net.onnx", "(float[1] Link) => (float[1] y) { y = Neg(Link) }")
    assert "NET_LINK_BYTES" in refusal("compile", clashing, *words)
