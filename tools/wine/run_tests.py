"""Runs tests_windows/ under Wine: python run_tests.py WINDOWS_PYTHON_FOLDER WINE_PREFIX [PYTEST_OPTION...].

The prefix is worth keeping, since it holds the C library that zig builds.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pefile

GAPS = Path(__file__).with_name("gaps.c")
NTDLL, STAND_IN = b"ntdll.dll", b"ntgap.dll"
# NumPy needs Microsoft's own C library, which Python brings. Wine's debugger would keep a crashed program
# alive, and its desktop would keep open the pipes of the program that happened to start it.
OVERRIDES = "ucrtbase,msvcp140=n,b;winedbg.exe,explorer.exe=d"


def fill_gaps(python: Path) -> None:
    """Gives zig, and the Rust in safetensors, the calls of gaps.c. Graven's own code needs none of them."""
    zig = python / "Lib" / "site-packages" / "ziglang" / "zig.exe"
    program = pefile.PE(data=zig.read_bytes(), fast_load=True)
    program.parse_data_directories([pefile.DIRECTORY_ENTRY["IMAGE_DIRECTORY_ENTRY_IMPORT"]])
    (library,) = (each for each in program.DIRECTORY_ENTRY_IMPORT if each.dll in (NTDLL, STAND_IN))
    filled = re.findall(r"^EXPORT \w+ (\w+)", GAPS.read_text(), re.MULTILINE)
    passed_on = {each.name.decode() for each in library.imports} - set(filled)
    stand_in = zig.with_name(STAND_IN.decode())
    with tempfile.TemporaryDirectory() as folder:
        exports = Path(folder, "exports.def")
        exports.write_text("\n".join(["EXPORTS", *(f"{name} = ntdll.{name}" for name in sorted(passed_on))]))
        subprocess.run(["x86_64-w64-mingw32-gcc", "-shared", GAPS, exports, "-o", stand_in], check=True)
    shutil.copy(stand_in, python / "bcryptprimitives.dll")
    with zig.open("r+b") as file:
        file.seek(program.get_offset_from_rva(library.struct.Name))
        file.write(STAND_IN)


def run_in_windows(python: Path, arguments: list[str]) -> int:
    """Through pipes, since Windows' Python does not start on every stream that Wine is handed."""
    variables = {"WINEPATH": f"Z:{python};Z:{python}/Library/bin"}
    if models := os.environ.get("GRAVEN_MODELS"):
        variables["GRAVEN_MODELS"] = f"Z:{Path(models).resolve()}"
    command = ["wine", python / "python.exe", *arguments]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, env=os.environ | variables, bufsize=0, **streams) as process:
        while text := process.stdout.read(4096):
            os.write(sys.stdout.fileno(), text)
    return process.returncode


def main(python: Path, prefix: Path, options: list[str]) -> int:
    fill_gaps(python)
    prefix.mkdir(parents=True, exist_ok=True)
    os.environ.update(WINEPREFIX=str(prefix), WINEDEBUG="-all", WINEDLLOVERRIDES=OVERRIDES)
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    subprocess.run(["wineserver", "--persistent"], check=True, **quiet)
    try:
        subprocess.run(["wine", "winecfg", "-v", "win10"], check=True, **quiet)
        pytest = ["-m", "pytest", "-p", "no:cacheprovider", *options]
        cross_built = subprocess.run(
            [sys.executable, *pytest, "tests_windows/test_cross_built.py"], check=False
        )
        on_windows = run_in_windows(python, [*pytest, "tests_windows/test_on_windows.py"])
    finally:
        subprocess.run(["wineserver", "--kill"], check=False)
    return cross_built.returncode or on_windows


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), sys.argv[3:]))
