"""A pool of POSIX threads for `N_run_parallel`. It lies in a folder of its own, since it is optional."""

from __future__ import annotations

from importlib.resources import files
from string import Template

from graven_codegen.header_layout import banner, header_file


def thread_pool_source(name: str) -> str:
    """Its path in the folder of the library `name`."""
    return f"threads/{name}_thread_pool.c"


def thread_pool_files(name: str) -> dict[str, str]:
    subject, header = f"A pool of threads for {name}_run_parallel", f"{name}_thread_pool.h"
    declarations = [
        f'#include "../{name}.h"',
        "/* Starts count - 1 threads: a run's caller is the last. Gives a null pointer if it cannot. */\n"
        f"struct {name}_threads *{name}_threads_start(int32_t count);",
        "/* Ends the threads and frees the pool, which no run may be using. A null pointer is ignored. */\n"
        f"void {name}_threads_stop(struct {name}_threads *threads);",
    ]
    template = Template(files("graven_codegen").joinpath("thread_pool.c.in").read_text(encoding="ascii"))
    return {
        f"threads/{header}": header_file(header, subject, declarations),
        thread_pool_source(name): f"{banner(subject)}\n{template.substitute(name=name)}",
    }
