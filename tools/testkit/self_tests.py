"""Runs the self-test that `graven verify` writes."""

from graven_toolchain import Toolchain


def run_self_test(folder, name, target, options=None) -> int:
    main = folder.with_name("main.c")
    main.write_text(
        f'#include "{name}_self_test.h"\n'
        f"static char workspace[{name.upper()}_WORKSPACE_BYTES] __attribute__((aligned(64)));\n"
        f"int main(void) {{ return (int){name}_self_test(workspace); }}\n"
    )
    return Toolchain(target, options).program(folder, main).run(check=False).status
