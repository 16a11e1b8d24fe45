"""Makes a misaligned Helium load or store fault on QEMU, as it does on silicon.

QEMU 7.2 lets `VLDRW`, `VSTRH` and their like use any address, but it does check `LDREX`. So the library is
compiled to assembly, where each such access becomes a branch to an `LDREX` of its base register, the access
itself, and a branch back. A branch is as long as the access, so no literal pool moves out of reach.
"""

import copy
import re
import shutil
import subprocess
from pathlib import Path
from tempfile import mkdtemp

from graven_toolchain import Harness

# Offsets are multiples of the element's size, so the base register decides. Predicated accesses cannot
# leave their block, and gathers have no single address: the interpreter checks those that Graven writes.
_ACCESS = re.compile(
    r"^\s*(?:v(?:ldr|str)(?P<letter>[hw])\.\w+\s+q\d|v(?:ld|st)[24]\d\.(?P<bits>16|32)\s+\{[^}]*\})"
    r",\s*\[(?P<base>r\d+|ip|fp|sl|lr)(?:,\s*#-?\d+)?\].*$",
    re.MULTILINE,
)
_DETOUR = """\
b.w .Lcheck{number}
.subsection 1
.p2align 1
.Lcheck{number}:
push {{r0}}
{probe} r0, [{base}]
pop {{r0}}
{access}
b.w .Lchecked{number}
.subsection 0
.Lchecked{number}:"""


def with_alignment_traps(harness: Harness, folder: Path) -> Harness:
    """The harness of a copy of the library, within `folder`. Without Helium, it is the same harness."""
    if not harness.target.features.has_mve:
        return harness
    trapping, options = copy.copy(harness), harness.toolchain.options
    trapping.folder = Path(shutil.copytree(harness.folder, Path(mkdtemp(dir=folder), "library")))
    trapping.sources = [trapping.folder / each.relative_to(harness.folder) for each in harness.sources]
    command = [*harness.toolchain.compiler.compile, options.optimization, *options.extra_flags]
    for source in list(trapping.folder.glob("*.c")):
        result = subprocess.run([*command, "-S", source, "-o", "-"], stdout=subprocess.PIPE, check=True)
        assembly = _ACCESS.sub(_detour, result.stdout.decode())
        if options.compiler == "clang":
            # Read back, clang's own directive would turn off Helium's floats.
            assembly = re.sub(r"\t\.fpu\t.*", "", assembly)
        source.with_suffix(".S").write_text(assembly)
        source.unlink()
    return trapping


def _detour(access: re.Match) -> str:
    probe = "ldrexh" if access["letter"] == "h" or access["bits"] == "16" else "ldrex"
    return _DETOUR.format(number=access.start(), probe=probe, base=access["base"], access=access[0].strip())
