"""Memory scopes, pins and pools, from a graph to a program on the emulated Cortex-M4."""

import itertools

import numpy as np
import pytest

import graven
from graven_compiler import CompileError, CompileOptions, compile_graph
from graven_graph import Graph, State, ops
from graven_linker import LinkOptions
from graven_toolchain import Argument, BuildOptions, Harness, Toolchain, read_elf
from testkit.agreement import assert_agree
from testkit.public_models import model_path
from testkit.tflite.references import run_tflm, varied_steps, with_inner_outputs
from testkit.tiny_library import CHECK, STRICT

RANDOM = np.random.default_rng(0)
WIDTHS = (8, 64, 24, 40, 4)
WEIGHTS = [RANDOM.integers(-3, 4, shape, "int32") for shape in itertools.pairwise(WIDTHS)]
INITIAL = np.array([[5, -6, 7, 8]], "int32")
X = RANDOM.integers(-9, 10, (1, WIDTHS[0]), "int32")
STEP = np.linalg.multi_dot([X, *WEIGHTS])


def compiled(target="portable", ram_budget=None, all_weights=WEIGHTS, **options):
    """A chain of matrix products whose result is added to a state."""
    x = value = ops.placeholder("x", X.shape, "int32")
    for index, weights in enumerate(all_weights):
        value = ops.matmul(value, ops.constant(weights, name=f"dense{index}/kernel"))
    total = ops.placeholder("total", INITIAL.shape, "int32")
    state = State(total, ops.constant(INITIAL, name="initial"), total + value)
    graph = Graph((x,), (state.next,), states=(state,))
    link = LinkOptions.parse(**options)
    return compile_graph(graph, "m", target, CompileOptions(link=link, ram_budget=ram_budget))


def harness_of(library, folder, host="native"):
    manifest = library.manifest
    library.save(folder)
    arguments = [
        Argument.scratch(
            manifest["workspace_bytes"], manifest["workspace_alignment"], state_bytes=manifest["state_bytes"]
        ),
        Argument.input("int32", X.shape),
        Argument.output("int32", STEP.shape),
        *(Argument.scratch(pool["bytes"], pool["alignment"], state_bytes=0) for pool in manifest["pools"]),
    ]
    if blob := manifest["blob"]:
        arguments.append(Argument.constant(library.read(blob["file"]), blob["alignment"]))
    options = BuildOptions(flags=(*STRICT, "-std=c99"))
    return Harness(folder, "m.h", host, entry="m_run", setup="m_reset", arguments=arguments, options=options)


def check_two_runs(harness):
    steps = harness.run([[X], [X]], odd_addresses=True)
    assert [step.outputs[0].tolist() for step in steps] == [(INITIAL + n * STEP).tolist() for n in (1, 2)]


def test_fast_pools_fill_first_and_hold_exactly_what_they_state(tmp_path):
    library = compiled(scopes=["tcm:size=100,align=32", "ccm:size=200", "sram"])
    manifest = library.manifest
    where = {buffer["bytes"]: buffer["scope"] for buffer in manifest["buffers"] if buffer["bytes"] > 16}
    assert where == {96: "tcm", 160: "ccm", 256: "sram"}
    assert [(pool["name"], pool["alignment"]) for pool in manifest["pools"]] == [("tcm", 32), ("ccm", 16)]
    assert [buffer["scope"] for buffer in manifest["buffers"] if buffer["kind"] == "state"] == ["sram"]
    check_two_runs(harness_of(library, tmp_path))


def test_pinned_parameters_leave_less_room_for_tensors():
    scopes = ["tcm:size=800", "sram"]
    assert compiled(scopes=scopes).manifest["pools"][0]["bytes"] == 256 + 96
    # The pin takes 640 bytes, so the tensor of 256 no longer fits.
    assert compiled(scopes=scopes, pins=["dense3/*=tcm"]).manifest["pools"][0]["bytes"] == 96


def test_what_does_not_fit_is_refused_with_bytes_and_tensors():
    message = r"(?s)needs 272 bytes of sram beside 96 of tcm, but sram has 200.*256 bytes.*16 bytes  'total'"
    with pytest.raises(CompileError, match=message):
        compiled(scopes=["tcm:size=160", "sram:size=200"])
    with pytest.raises(CompileError, match="does not fit in 300 bytes"):
        compiled(scopes=["tcm:size=160", "sram"], ram_budget=300)


@pytest.mark.parametrize("host", ["native", "ppc32"])
def test_a_blob_follows_the_pools_and_reset_does_without_it(tmp_path, host):
    check_two_runs(
        harness_of(compiled(host, storage="blob", scopes=["tcm:size=100", "sram"]), tmp_path, host)
    )


def test_new_weights_change_the_blob_and_no_source():
    old, new = (compiled(storage="blob", all_weights=[sign * each for each in WEIGHTS]) for sign in (1, -1))
    assert [name for name in old.files if old.read(name) != new.read(name)] == ["m_blob.bin"]


def test_a_real_model_streams_to_fit_small_scopes_and_stays_exact(tmp_path):
    model = with_inner_outputs(model_path("kws_int8.tflite").read_bytes(), 1)
    (tmp_path / "kws.tflite").write_bytes(model)
    artifact = graven.compile(
        tmp_path / "kws.tflite", "cortex-m4", scope=["dtcm:size=4K", "sram:size=6K"], storage="blob"
    )
    assert 0 < artifact.manifest["pools"][0]["bytes"] <= 4096 and artifact.manifest["workspace_bytes"] <= 6144
    steps = varied_steps(model, 3)
    assert_agree([step.outputs for step in artifact.harness().run(steps)], run_tflm(model, steps))


QSPI, DTCM = range(0x0010_0000, 0x0020_0000), range(0x2000_0000, 0x2000_1000)
TWO_REGIONS = f"""
MEMORY {{
  QSPI (r) : ORIGIN = {QSPI.start}, LENGTH = {len(QSPI)}
  DTCM (rw) : ORIGIN = {DTCM.start}, LENGTH = {len(DTCM)}
}}
SECTIONS {{
  .qspi : {{ *(.qspi) }} > QSPI
  .dtcm : {{ *(.dtcm) }} > DTCM
  .dtcm_pool (NOLOAD) : {{ *(.dtcm_pool) }} > DTCM
}}
"""
FIRMWARE = """
#include "m.h"
unsigned char workspace[M_WORKSPACE_BYTES] __attribute__((aligned(M_WORKSPACE_ALIGN)));
unsigned char pool[M_DTCM_BYTES] __attribute__((section(".dtcm_pool"), aligned(M_DTCM_ALIGN)));
int main(void) {
  static const int32_t x[] = {%s};
  int32_t y[4];
  m_reset(workspace);
  CHECK(m_run(workspace, x, y, pool + 1) == M_ERROR_MISALIGNED_WORKSPACE);
  CHECK(m_run(workspace, x, y, pool) == M_STATUS_OK);
  for (int i = 0; i < 4; ++i) printf("%%ld ", (long)y[i]);
  return 0;
}
"""


@pytest.mark.parametrize("storage", ["typed", "string", "incbin"])
def test_each_symbol_is_where_it_was_asked_to_be(tmp_path, storage):
    scopes = ["dtcm:size=4K,section=.dtcm", "sram", "flash:ro,size=2200", "qspi:ro,align=64,section=.qspi"]
    library = compiled("cortex-m4", storage=storage, scopes=scopes, pins=["dense3/*=dtcm"])
    library.save(tmp_path / "c")
    (tmp_path / "c/main.c").write_text(CHECK + FIRMWARE % ", ".join(map(str, X.ravel())))
    (tmp_path / "regions.ld").write_text(TWO_REGIONS)
    options = BuildOptions(linker_script=tmp_path / "regions.ld")
    program = Toolchain("cortex-m4", options).program(tmp_path / "c")

    elf = read_elf(program.path)
    symbols = {entry["name"]: elf.symbol(entry["symbol"]) for entry in library.manifest["parameters"]}
    assert symbols["dense3/kernel"].address in DTCM and elf.symbol("pool").address in DTCM
    for name in ("dense1/kernel", "dense2/kernel"):
        assert symbols[name].address in QSPI and symbols[name].address % 64 == 0
    assert symbols["dense0/kernel"].section == symbols["initial"].section == ".rodata"
    assert list(map(int, program.run().stdout.split())) == (INITIAL + STEP).ravel().tolist()


@pytest.mark.parametrize("storage", ["typed", "string", "incbin"])
def test_arrays_keep_the_alignment_that_the_x86_64_abi_promises(tmp_path, storage):
    """Clang reads any external array of 16 bytes or more with instructions that need it."""
    x = ops.placeholder("x", (5,), "int32")
    sums = tuple(x + ops.constant(np.arange(5) + index, "int32", name=f"c{index}") for index in range(4))
    options = CompileOptions(link=LinkOptions.parse(storage=storage, scopes=["flash:ro,section=.flash"]))
    library = compile_graph(Graph((x,), sums), "m", "portable", options)
    library.save(tmp_path)
    toolchain = Toolchain("c -march=x86-64", BuildOptions(compiler="clang"))
    (parameters,) = toolchain.objects(tmp_path / "m_params.c")
    symbols = [each["c_name"] for each in library.manifest["parameters"]]
    addresses = [read_elf(parameters).symbol(symbol).address for symbol in symbols]
    assert [address % 16 for address in addresses] == [0] * 4
