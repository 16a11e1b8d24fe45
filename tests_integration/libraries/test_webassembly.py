"""The `wasm` package in Node and in Chromium, and what else is particular to WebAssembly."""

import json
import os
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from queue import SimpleQueue

import numpy as np
import onnxruntime
import pytest

import graven
from graven_toolchain import RunError, Toolchain
from testkit.command_line import refusal, write_onnx
from testkit.pitfall_trials import network, write
from testkit.prerequisites import require_program
from testkit.tflite.references import run_tflm, varied_steps

DEMO = Path(graven.__file__).with_name("demo_data")
CHROMIUM_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
PAGE = """<!doctype html><script type="module">
let answer;
try {
  const { load, inputs } = await import("./digits/digits.mjs");
  const [model, [key]] = [await load(), Object.keys(inputs)];
  const images = await (await fetch("images.json")).json();
  answer = images.map((image) => [...Object.values(model.run({ [key]: Float32Array.from(image) }))[0]]);
} catch (error) {
  answer = String(error);
}
await fetch("answer", { method: "POST", body: JSON.stringify(answer) });
</script>"""


def in_node(folder, body):
    """What `body` returns, in a process that starts in another folder than the package's."""
    script = folder / "check.mjs"
    script.write_text(f"""import {{ readFileSync }} from "node:fs";
        import {{ load, inputs, outputs }} from "./net.mjs";
        const bytesOf = (name) => readFileSync(new URL(name, import.meta.url));
        const failure = (action) => Promise.resolve().then(action).then(() => "", (error) => error.message);
        const plain = (_, x) => ArrayBuffer.isView(x) ? [x.constructor.name, ...Array.from(x, Number)] : x;
        console.log(JSON.stringify(await (async () => {{ {body} }})(), plain));""")
    node = require_program("node", "nodejs")
    ended = subprocess.run([node, script], capture_output=True, text=True, timeout=120, check=False)
    assert ended.returncode == 0, ended.stderr
    return json.loads(ended.stdout)


class Site(SimpleHTTPRequestHandler):
    """Serves a folder, and keeps what its page posts."""

    def do_POST(self):
        self.server.answers.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(204)
        self.end_headers()


def in_chromium(folder, profile):
    command = [require_program("chromium"), *CHROMIUM_FLAGS, f"--user-data-dir={profile}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--no-sandbox")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Site, directory=folder)) as server:
        server.answers = SimpleQueue()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with subprocess.Popen([*command, f"http://127.0.0.1:{server.server_port}/"]) as browser:
            try:
                return server.answers.get(timeout=120)
            finally:
                browser.terminate()
                server.shutdown()


def test_chromium_reads_the_digits_of_the_demo(tmp_path):
    site = tmp_path / "site"
    graven.compile(DEMO / "digits.onnx", "wasm32", package="wasm").save(site / "digits")
    with np.load(DEMO / "digits.npz") as samples:
        images, labels = samples["images"], samples["labels"]
    (site / "index.html").write_text(PAGE)
    (site / "images.json").write_text(json.dumps(images.reshape(len(images), -1).tolist()))
    answer = in_chromium(site, tmp_path / "profile")
    assert isinstance(answer, list), answer
    session = onnxruntime.InferenceSession(DEMO / "digits.onnx")
    expected = [session.run(None, {session.get_inputs()[0].name: image[None]})[0][0] for image in images]
    np.testing.assert_allclose(answer, expected, atol=1e-5)
    assert np.mean(np.argmax(answer, 1) == labels) > 0.9


@pytest.mark.parametrize("storage", ["string", "incbin", "blob"])
def test_each_storage_form_gives_the_bits_of_tflm(storage, tmp_path):
    content, folder = network(), tmp_path / "a b#c"
    graven.compile(write(content, tmp_path), "wasm32", package="wasm", storage=storage).save(folder)
    steps = varied_steps(content, 3)
    results = in_node(
        folder,
        f"""const [model, [key]] = [await load(), Object.keys(inputs)];
        const steps = {[x.ravel().tolist() for (x,) in steps]};
        return steps.map((x) => Object.values(model.run({{ [key]: Int8Array.from(x) }}))[0]);""",
    )
    assert results == [["Int8Array", *y.ravel().tolist()] for (y,) in run_tflm(content, steps)]
    if storage == "blob":
        short, damaged = in_node(
            folder,
            """const blob = bytesOf("net_blob.bin"), [[key, port]] = Object.entries(inputs);
            const zeros = await load({ blob: new Uint8Array(blob.length) });
            return [await failure(() => load({ blob: blob.subarray(1) })),
                    await failure(() => zeros.run({ [key]: new port.type(port.length) }))];""",
        )
        assert "the blob has" in short
        assert damaged == "net_run returned 4: damaged blob"


def test_the_module_keeps_state_and_names_and_refuses_wrong_inputs(tmp_path):
    text = """(float[3] x, int64[1] at, float[3] past) => (float[3] next, float[1] picked, bool[3] low)
        { next = Add(x, past) picked = Gather(x, at) low = Less(x, past) }"""
    awkward = '__proto__ */ "</script>\\\n'
    path = write_onnx(tmp_path / "net.onnx", text, {"x": awkward})
    graven.compile(path, "wasm32", package="wasm", state={"next": "past"}).save(tmp_path / "net")
    assert "</script>" not in (tmp_path / "net/net.mjs").read_text()
    types = (tmp_path / "net/net.d.mts").read_text()
    assert all(
        each in types for each in ("proto_script: Float32Array", "at: BigInt64Array", "low: Uint8Array")
    )
    found = in_node(
        tmp_path / "net",
        """const model = await load(), other = await load({ wasm: bytesOf("net.wasm") });
        const given = { proto_script: Float32Array.of(1, -2, 3), at: BigInt64Array.of(2n) };
        const runs = [model.run(given), model.run(given), other.run(given)];
        model.reset();
        runs.push(model.run(given));
        const wrong = [[2n], new BigInt64Array(2), undefined, BigInt64Array.of(3n)];
        const errors = await Promise.all(wrong.map((at) => failure(() => model.run({ ...given, at }))));
        const imports = WebAssembly.Module.imports(new WebAssembly.Module(bytesOf("net.wasm")));
        return { runs, errors, imports, name: inputs.proto_script.name, shape: outputs.low.shape };""",
    )
    first = {"picked": ["Float32Array", 3], "low": ["Uint8Array", 0, 1, 0]}
    assert found["runs"] == [first, first | {"low": ["Uint8Array", 0, 0, 0]}, first, first]
    assert (found["name"], found["shape"], found["imports"]) == (awkward, [3], [])
    takes = 'the input "at" takes BigInt64Array(1), not '
    assert found["errors"][:3] == [takes + each for each in ("Array(1)", "BigInt64Array(2)", "nothing")]
    assert found["errors"][3] == "net_run returned 2: index out of range"


def test_the_c_library_s_functions_need_no_imports(tmp_path):
    text = "(double[3] x) => (double[3] y) { a = Tanh(x) b = Sin(a) c = Exp(b) y = Pow(c, x) }"
    path, x = write_onnx(tmp_path / "net.onnx", text), np.array([0.5, -1, 2])
    graven.compile(path, "wasm32", package="wasm").save(tmp_path / "net")
    y = in_node(tmp_path / "net", f"return (await load()).run({{ x: Float64Array.from({x.tolist()}) }}).y;")
    np.testing.assert_allclose(y[1:], np.exp(np.sin(np.tanh(x))) ** x, rtol=1e-14)


def test_the_wasm_file_of_another_shape_is_refused(tmp_path):
    for length in 2, 3:
        path = write_onnx(
            tmp_path / "net.onnx", f"(float[{length}] x) => (float[{length}] y) {{ y = Neg(x) }}"
        )
        graven.compile(path, "wasm32", package="wasm").save(tmp_path / str(length))
    error = in_node(tmp_path / "3", 'return failure(() => load({ wasm: bytesOf("../2/net.wasm") }));')
    assert error == "the .wasm file was not compiled together with net.mjs"


def test_bench_gives_times_and_the_size_of_the_module(tmp_path):
    costs = graven.bench(write(network(), tmp_path), "wasm32")
    assert 0 < costs.seconds < 1e-3
    assert all(layer.seconds > 0 for layer in costs.layers if layer.macs)
    assert costs.parameter_bytes < costs.flash_bytes < 40_000


def test_a_trap_is_reported(tmp_path):
    (tmp_path / "main.c").write_text("int main(void) { return *(volatile int *)-4; }\n")
    with pytest.raises(RunError, match="memory access out of bounds"):
        Toolchain("wasm32").program(tmp_path).run()


def test_parameters_alone_make_no_package(tmp_path):
    np.savez(tmp_path / "table.npz", table=np.arange(4))
    words = "embed", tmp_path / "table.npz", "--target", "wasm32", "--package", "wasm", "-o", tmp_path / "out"
    assert "is for a model" in refusal(*words)
