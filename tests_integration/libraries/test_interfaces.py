"""The plain, packed and tvmgen interfaces, called as applications call them."""

import json
import subprocess
import tarfile

import numpy as np
import pytest

from graven_linker import LinkOptions, Parameter, embed
from graven_runtime import PackedCallError, load_module, params_from_bytes
from graven_toolchain import BuildOptions, Toolchain, read_elf
from testkit.prerequisites import require_program
from testkit.tiny_library import CHECK, STRICT, tiny_library

HOSTS = ["native", "i686", "ppc32"]
WORKSPACE = "static int32_t workspace[4] __attribute__((aligned(16)));\n"


def run_main(folder, text, host="native", language="c", flags=()):
    (folder / "main.c").write_text(CHECK + text)
    standard = "-std=c99" if language == "c" else "-std=c++20"
    options = BuildOptions(language=language, flags=(*STRICT, standard, *flags))
    return Toolchain(host, options).program(folder).run().stdout.decode()


PLAIN = r"""
#include <math.h>
#include "a.h"
#include "b.h"
static const char *const names[] = A_LAYER_NAMES;
void a_before_layer(int32_t layer) { printf("<%s", names[layer]); }
void a_after_layer(int32_t layer) { printf(" %d>", (int)layer); }
int main(void) {
  static int32_t workspace[8] __attribute__((aligned(A_WORKSPACE_ALIGN)));
  const int shape[A_IN_0_RANK] = A_IN_0_SHAPE;
  const int8_t x[A_IN_0_COUNT] = {1, 2, -3};
  int32_t y[3] = {7, 7, 7};
  CHECK(shape[1] == 3 && A_IDENTITY_BYTES == sizeof y && A_IN_0_SCALE == 0.5f && 1 -A_IN_0_ZERO_POINT == 4);
  CHECK(a_run((char *)workspace + 1, x, y) == A_ERROR_MISALIGNED_WORKSPACE && y[0] == 7);
  a_reset(workspace);
  CHECK(a_run(workspace, x, y) == A_STATUS_OK && y[0] == 102 && y[1] == 94 && y[2] == -209900);
  b_reset(workspace);
  CHECK(b_run(workspace, x, y) == B_STATUS_OK && y[0] == 101 && y[1] == 102 && y[2] == 97);
  for (int eighths = -600; eighths <= 600; ++eighths) {
    const long nearest = lround(eighths / 4.0) - 3;
    CHECK(a_quantize_in_0(eighths / 8.0f) == (nearest < -128 ? -128 : nearest > 127 ? 127 : nearest));
  }
  CHECK(a_quantize_in_0(NAN) == -3 && a_quantize_in_0(INFINITY) == 127 && a_quantize_in_0(-1e30f) == -128);
  CHECK(a_quantize_in_0(0.249999985f) == -3);
  CHECK(a_dequantize_identity(6, 0) == 1.5f && a_dequantize_identity(INT32_MIN, 1) == -4294967296.0f);
  return 0;
}
"""


@pytest.mark.parametrize("language", ["c", "c++"])
def test_two_models_share_a_folder_and_a_workspace(tmp_path, language):
    tiny_library("a").save(tmp_path)
    tiny_library("b", weights=(1, 1, 1)).save(tmp_path)
    assert run_main(tmp_path, PLAIN, language=language, flags=["-DA_HOOKS"]) == '<multiply 0><add "*/ 1>'


PACKED = r"""
#include "a_packed.h"
#include "a_params.h"
#include "b_packed.h"
static TVMValue args[3], result;
static int codes[3], result_code;
static int call(TVMBackendPackedCFunc function, int count) {
  memset(&result, 0, sizeof result);
  result_code = GRAVEN_ARG_NULL;
  return function(args, codes, count, &result, &result_code, NULL);
}
int main(void) {
  const TVMFuncRegistry *registry = TVMSystemLibEntryPoint()->registry;
  const uint64_t widened = (uintptr_t)a_param_dense_kernel_0;
  int8_t x[4] = {0, 1, 2, -3};
  int32_t y[3];
  int64_t shape[] = {1, 3}, strides[] = {6, 2};
  DLTensor input = {x, {1, 0}, 2, {0, 8, 1}, shape, NULL, 1};
  uint16_t count;

  memcpy(&count, registry->names, 2);
  CHECK(count == 3 && !strcmp(registry->names + 2, "_lookup_linked_param"));
  CHECK(!strcmp(__tvm_main__, "a_run_packed") && !strcmp(b___tvm_main__, "b_run_packed"));
  CHECK(call(registry->funcs[0], 1) == 0 && result_code == 3 && result.v_handle == a_param_dense_kernel_0);
  CHECK(call(b__lookup_linked_param, 1) == 0 && ((const int32_t *)result.v_handle)[2] == 9);
  for (int i = 0; i < 3; ++i) {
    args[0].v_int64 = i == 0 ? 1 : i == 1 ? -1 : INT64_C(1) << 32;
    CHECK(call(_lookup_linked_param, 1) == 0 && result_code == 4);
  }

  args[0].v_handle = workspace, args[1].v_handle = &input, args[2].v_handle = y;
  codes[0] = codes[2] = GRAVEN_ARG_HANDLE, codes[1] = GRAVEN_ARG_TENSOR;
  CHECK(call(a_reset_packed, 1) == 0 && call(a_run_packed, 3) == 0 && y[1] == 94 && y[2] == -209900);
  CHECK(call(a_run_packed, 2) != 0 && result_code == 11 && strstr(result.v_str, "3 arguments"));
  args[0].v_handle = workspace + 1;
  CHECK(call(a_run_packed, 3) != 0 && !strcmp(result.v_str, "misaligned workspace"));
  input.strides = strides;
  CHECK(call(a_run_packed, 3) != 0 && strstr(result.v_str, "argument 1 (in_0)"));

  /* What TVM did: store the address as a 64-bit integer. */
  memcpy(&result, &widened, sizeof widened);
  printf(result.v_handle == NULL ? "lost" : "kept");
  return 0;
}
"""


@pytest.mark.parametrize(("host", "language"), [*((host, "c") for host in HOSTS), ("native", "c++")])
def test_the_lookup_stores_a_pointer_where_an_integer_would_be_lost(tmp_path, host, language):
    tiny_library("a", interface="packed").save(tmp_path)
    tiny_library("b", weights=(7, 8, 9), interface="packed").save(tmp_path)
    as_integer = run_main(
        tmp_path, WORKSPACE.join(["#include <stdint.h>\n", PACKED]), host, language, ["-DB_NO_TVM_NAMES"]
    )
    assert as_integer == ("lost" if host == "ppc32" else "kept")


def test_the_runtime_calls_a_packed_library_and_refuses_wrong_arguments(tmp_path):
    tiny_library("a", interface="packed").save(tmp_path)
    module = load_module(Toolchain().shared_library(tmp_path))
    workspace, x, y = np.zeros(16, "uint8"), np.array([[1, 2, -3]], "int8"), np.zeros(3, "int32")
    module["a_reset_packed"](workspace)
    module["__tvm_main__"](workspace, x, y)
    assert y.tolist() == [102, 94, -209900]
    wrong = {
        "argument 0": [(workspace[:15], x, y), (5, x, y)],
        "argument 1": [(workspace, x[0], y), (workspace, x.view("uint8"), y), (workspace, x[:, :2], y)],
        "argument 2": [(workspace, x, np.zeros(2, "int32")), (workspace, x, None)],
    }
    for message, calls in wrong.items():
        for arguments in calls:
            with pytest.raises(PackedCallError, match=message):
                module["a_run_packed"](*arguments)


def test_the_runtime_wraps_parameters_without_a_copy(tmp_path):
    grid = np.arange(6, dtype="float32").reshape(2, 3)
    parameters = [
        Parameter("a", grid),
        Parameter("twin", grid.copy()),
        Parameter("empty", np.zeros(0, "int8")),
        Parameter("nibbles", np.array([1, 2, -1], "int8"), "int4"),
    ]
    library = embed("w", parameters, options=LinkOptions.parse(interface="packed"))
    library.save(tmp_path)
    path = Toolchain(options=BuildOptions(flags=["-DW_NO_TVM_NAMES"])).shared_library(tmp_path)
    tensors = load_module(path, prefix="w_").linked_params(library.manifest["parameters"])
    assert np.array_equal(tensors["a"].numpy(), grid)
    assert np.shares_memory(tensors["a"].numpy(), tensors["twin"].numpy())
    assert tensors["empty"].numpy().size == 0
    assert tensors["nibbles"].numpy().tolist() == [0x21, 0x0F]
    for built in Toolchain(options=BuildOptions(flags=["-DW_NO_TVM_NAMES"])).objects(tmp_path):
        assert all(symbol.name.startswith("w_") for symbol in read_elf(built).symbols if symbol.is_global)


# Written for microTVM: it knows nothing of Graven.
MICROTVM = r"""
#include "tvmgen_default.h"
int main(void) {
  int8_t x[TVMGEN_DEFAULT_IN_0_SIZE] = {1, 2, -3};
  int32_t y[TVMGEN_DEFAULT_OUTPUT_SIZE / 4], z[TVMGEN_DEFAULT_IDENTITY_SIZE / 4];
  struct tvmgen_default_inputs inputs = {.in_0 = x};
  struct tvmgen_default_outputs by_position = {.output = y}, by_name = {.Identity = z}, in_order = {y};
  CHECK(TVMGEN_DEFAULT_WORKSPACE_SIZE == 16);
  CHECK(tvmgen_default_run(&inputs, &by_position) == 0 && y[0] == 102);
  CHECK(tvmgen_default_run(&inputs, &by_name) == 0 && z[0] == 104);
  tvmgen_default_reset();
  CHECK(tvmgen_default_run(&inputs, &in_order) == 0 && y[2] == -209900);
  return 0;
}
"""


@pytest.mark.parametrize("language", ["c", "c++"])
def test_microtvm_application_code_builds_unchanged(tmp_path, language):
    tiny_library("default", interface="tvmgen").save(tmp_path)
    run_main(tmp_path, MICROTVM, language=language)


def test_tvmgen_takes_extra_pools_in_a_struct(tmp_path):
    tiny_library("m", interface="tvmgen", with_pool=True).save(tmp_path)
    main = """
    #include "tvmgen_m.h"
    int main(void) {
      int8_t x[] = {1, 2, -3};
      int32_t y[3], fast[TVMGEN_M_DTCM_WORKSPACE_POOL_SIZE / 4];
      struct tvmgen_m_inputs inputs = {x};
      struct tvmgen_m_outputs outputs = {y};
      struct tvmgen_m_workspace_pools pools = {.dtcm = fast};
      CHECK(tvmgen_m_run(&inputs, &outputs, &pools) == 0 && fast[1] == -6 && y[1] == 94);
      return 0;
    }
    """
    run_main(tmp_path, main)


def test_an_archive_has_the_model_library_format_and_builds(tmp_path):
    tiny_library("default", interface="tvmgen", storage="incbin").save(tmp_path / "model.TAR")
    with tarfile.open(tmp_path / "model.TAR") as archive:
        archive.extractall(tmp_path, filter="data")
    metadata = json.loads((tmp_path / "metadata.json").read_text())
    (main,) = metadata["modules"]["default"]["memory"]["functions"]["main"]
    assert metadata["version"] == 7
    assert main["inputs"] == {"in:0": {"dtype": "int8", "size": 3}}
    assert (main["workspace_size_bytes"], main["constants_size_bytes"], main["io_size_bytes"]) == (16, 12, 15)
    stored = params_from_bytes((tmp_path / "parameters/default.params").read_bytes())
    assert stored["dense/kernel:0"].numpy().tolist() == [2, -3, 70000]
    (tmp_path / "main.c").write_text(CHECK + MICROTVM)
    require_program("cc", "gcc")
    build = "cc -Icodegen/host/include main.c codegen/host/src/default_lib*.c && ./a.out"
    subprocess.run(build, shell=True, cwd=tmp_path, check=True)
