"""Faults in what the generated code does to memory, and in when it lets the caller act."""

import numpy as np
import pytest

from graven_toolchain import BuildOptions, Toolchain, read_elf
from testkit.agreement import assert_agree
from testkit.pitfall_trials import (
    STRICT,
    agrees_with_its_runtime,
    compiled,
    harness,
    network,
    on,
    on_every_kernel_family,
    outputs,
    reference,
)
from testkit.tflite.builder import Builder
from testkit.tflite.references import varied_steps


def run_program(artifact, folder, text, *flags):
    artifact.save(folder)
    (folder / "main.c").write_text(text)
    program = Toolchain(artifact.target, BuildOptions(flags=flags)).program(folder)
    return program.run().stdout.decode()


@on_every_kernel_family
def test_there_is_no_hidden_size_limit(target):
    builder = Builder()
    wide = builder.depthwise(builder.conv(builder.input((1, 2, 3, 3)), 257, 3))
    long = builder.dense(builder.reshape(wide, (1, 6 * 257)), 3)
    joined = builder.op("CONCATENATION", *[long] * 10, out=(1, 30), axis=1)
    agrees_with_its_runtime(builder.finish(wide, builder.conv(wide, 5), joined), target)


@on_every_kernel_family
@pytest.mark.parametrize(("dtype", "optimize"), [("int8", "speed"), ("int8", "ram"), ("float32", "ram")])
def test_the_memory_figure_is_true(target, dtype, optimize):
    """The harness gives exactly the stated bytes, and the library has no others that it could write."""
    builder = Builder()
    grouped = builder.conv(builder.conv(builder.input((1, 11, 5, 3), dtype), 6), 10, 3, groups=2)
    model = builder.finish(builder.conv(builder.depthwise(grouped, 3, 2), 3))
    artifact, steps = compiled(model, target, optimize=optimize, rounding="litert"), varied_steps(model, 2)
    assert_agree(outputs(artifact, steps, odd_addresses=True), reference(model, steps, "litert"))

    stated = f"#define NET_WORKSPACE_BYTES {artifact.manifest['workspace_bytes']}\n"
    assert stated in artifact.library.read("net.h").decode()
    built = artifact.harness()
    if target != "portable":
        assert not any(read_elf(path).static_bytes for path in built.toolchain.objects(built.folder))


@on("portable", "cortex-m4")
@pytest.mark.parametrize("scope", [[], ["fast:size=800", "slow"]], ids=["workspace", "pools"])
def test_a_misaligned_workspace_is_an_error_and_nothing_is_written(target, scope):
    model = network()
    [step] = harness(compiled(model, target, scope=scope)).run(
        varied_steps(model, 1), scratch_offset=1, fill=9
    )
    assert step.status == 1
    assert set(b"".join([*step.scratch, step.outputs[0].tobytes()])) == {9}


@pytest.mark.parametrize("target", ["cortex-m0plus", "cortex-m4"])
@pytest.mark.parametrize("operator", ["FULLY_CONNECTED", "MUL"])
def test_the_stack_does_not_grow_with_the_model(target, operator):
    def stack_bytes(count):
        builder = Builder()
        x = builder.input((1, 8), "float32")
        for _ in range(count):
            x = builder.op(operator, x, builder.weights((8 if operator != "MUL" else 1, 8), "float32", 8))
        return compiled(builder.finish(x), target).harness().measure([np.ones((1, 8), "float32")]).stack_bytes

    # A layer that fuses more operators takes a few more pointers, and far addresses take a register.
    assert stack_bytes(200) <= stack_bytes(2) + 64


@on_every_kernel_family
@pytest.mark.parametrize(("dtype", "optimize"), [("int8", "ram"), ("float32", "speed")])
def test_stale_memory_does_not_matter(target, dtype, optimize):
    """The harness fails a run that changes its input. As floats, bytes of 0xFF are NaN."""
    model = network(dtype)
    artifact, steps = compiled(model, target, optimize=optimize), varied_steps(model, 1) * 3
    results = [step for fill in (0x00, 0xA5, 0xFF) for step in outputs(artifact, steps, fill=fill)]
    assert len({output.tobytes() for [output] in results}) == 1
    assert_agree(results[:3], reference(model, steps))


TWO_COUNTERS = r"""
#include <stdio.h>
#include <string.h>
#include "net.h"
static _Alignas(NET_WORKSPACE_ALIGN) char a[NET_WORKSPACE_BYTES], b[NET_WORKSPACE_BYTES];
static void add(char *workspace, float x) {
  float total;
  memset(workspace + NET_STATE_BYTES, 0xA5, NET_WORKSPACE_BYTES - NET_STATE_BYTES);
  printf("%d ", net_run(workspace, &x, &total) ? -1 : (int)total);
}
int main(void) {
  memset(a, 0xA5, sizeof a);
  memset(b, 0xFF, sizeof b);
  net_reset(a), net_reset(b);
  add(a, 1), add(b, 10), add(a, 1), add(b, 10), add(a, 1);
  net_reset(a);
  add(a, 1), add(a, 1), add(a, 1), add(b, 10);
}
"""


@on("portable", "cortex-m4")
def test_state_repeats_after_a_reset_and_belongs_to_its_workspace(target, tmp_path):
    def variable(builder):
        return builder.op("VAR_HANDLE", out=builder.tensor((), "resource"), container="", shared_name="total")

    builder = Builder()
    start = builder.subgraph()
    start.op("ASSIGN_VARIABLE", variable(start), start.constant([100], "float32"), out=[])
    builder.op("CALL_ONCE", out=[], init_subgraph_index=start.index)
    x = builder.input((1,), "float32")
    total = builder.op("ADD", builder.op("READ_VARIABLE", variable(builder), out=builder.like(x)), x)
    builder.op("ASSIGN_VARIABLE", variable(builder), total, out=[])
    printed = run_program(compiled(builder.finish(total), target), tmp_path, TWO_COUNTERS)
    assert printed == "101 110 102 120 103 101 102 103 130 "


WATCHDOG = r"""
#include <stdio.h>
#include "net.h"
static const char *const names[] = NET_LAYER_NAMES;
void net_before_layer(int32_t layer) { printf("(%s", names[layer]); }
void net_after_layer(int32_t layer) { printf(" %d)", (int)layer); }
int main(void) {
  static _Alignas(NET_WORKSPACE_ALIGN) char workspace[NET_WORKSPACE_BYTES];
  static int8_t x[1024], y[1024];
  return net_run(workspace, x, y);
}
"""


@on("portable", "cortex-m4")
def test_there_is_a_yield_point_between_layers(target, tmp_path):
    builder = Builder()
    first = builder.conv(builder.input((1, 8, 4, 2)), 16, 3)
    second = builder.conv(first, 2, 3)
    calls = [f"({first.name} 0)", f"({second.name} 1)"]

    whole = compiled(builder.finish(second), target, optimize="size")
    assert run_program(whole, tmp_path, WATCHDOG, "-DNET_HOOKS", *STRICT) == "".join(calls)
    assert run_program(whole, tmp_path, WATCHDOG) == ""
    by_rows = compiled(builder.finish(second), target, optimize="ram")
    printed = run_program(by_rows, tmp_path, WATCHDOG, "-DNET_HOOKS")
    assert [printed.count(call) for call in calls] == [8, 8]
