"""A library built straight from the loop IR, to test interfaces and storage without the compiler.

It computes `total += x * weights` in a state of three int32, and returns the total.
"""

import numpy as np

import graven_ir as ir
from graven_codegen import Argument, EntryPoints, Pool, ResetBuilder, RunBuilder
from graven_linker import LinkOptions, Parameter, assemble, link

STRICT = ("-Wall", "-Wextra", "-pedantic", "-Werror")
CHECK = r"""
#include <stdio.h>
#include <string.h>
#define CHECK(x) do { if (!(x)) { fprintf(stderr, "line %d: %s\n", __LINE__, #x); return 1; } } while (0)
"""


def tiny_library(name, target="portable", weights=(2, -3, 70000), *, with_pool=False, **options):
    parameter = Parameter("dense/kernel:0", np.array(weights, "int32"))
    linked = link(name, [parameter], target, LinkOptions.parse(**options))
    entry = EntryPoints(
        name=name,
        inputs=(Argument("in:0", (1, 3), ir.INT8, (0.5,), (-3,)),),
        outputs=(Argument("Identity", (3,), ir.INT32, (0.25, 2.0, 1.0), (0, 1, 2), 0),),
        workspace_bytes=16,
        workspace_alignment=16,
        state_bytes=12,
        pools=(Pool("dtcm", 12, 4),) * with_pool,
        takes_blob=linked.in_blob,
        layers=("multiply", 'add "*/'),
    )
    run = RunBuilder(entry)
    total = run.pointer("total", run.workspace, of=ir.INT32)
    products = run.pointer("products", run.pools["dtcm"], of=ir.INT32) if with_pool else run.outputs[0]
    table = ir.Buffer("table", ir.INT32, const=True)
    run.emit(ir.Bind(table, linked.address(parameter, run.blob)))
    with run.layer(0), run.loop(3) as i:
        run.store(products, i, run.inputs[0][i].cast(ir.INT32) * table[i])
    with run.layer(1), run.loop(3) as i:
        run.store(total, i, total[i] + products[i])
        run.store(run.outputs[0], i, total[i])
    reset = ResetBuilder(entry)
    state = reset.pointer("total", reset.workspace, of=ir.INT32)
    with reset.loop(3) as i:
        reset.store(state, i, 100)
    return assemble(entry, [run.finish(), reset.finish()], linked)
