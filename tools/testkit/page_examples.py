"""Runs the code blocks of a Markdown page in order. docs/contributing.md gives the conventions."""

import io
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
import textwrap
import types
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from testkit.prerequisites import MissingPrerequisite, require_program
from testkit.public_models import public_models

FENCED_BLOCK = re.compile(r"^ *(?P<fence>`{3,})(?P<info>[^`\n]*)\n(?P<code>.*?)^ *(?P=fence) *$", re.M | re.S)
# How `graven_toolchain.MissingTool` reads, in a traceback and in a refusal of the command line alike.
MISSING_TOOL = re.compile(r"\S+ is not installed; .*")


@dataclass
class Example:
    language: str
    code: str
    line: int
    file: str | None  # The block is this file's content, and is written rather than run.
    output: str | None = None  # What it must print, if the page says.


def read_examples(page: Path) -> list[Example]:
    text = page.read_text(encoding="utf-8")
    examples = []
    for block in FENCED_BLOCK.finditer(text):
        language, *words = block["info"].split() or [""]
        file = next((word.removeprefix("file=") for word in words if word.startswith("file=")), None)
        code = textwrap.dedent(block["code"])
        if "output" in words:
            examples[-1].output = code
        elif file or (language in ("python", "sh", "bash") and "skip" not in words):
            line = text.count("\n", 0, block.start("code")) + 1
            examples.append(Example(language, code, line, file))
    return examples


def run_isolated(page: Path) -> subprocess.CompletedProcess[str]:
    """Run a page in a new process and folder: examples register types and targets, and write files."""
    code = "".join(example.code for example in read_examples(page))
    with tempfile.TemporaryDirectory() as folder:
        for model in public_models():
            if model.file in code:
                Path(folder, model.file).symlink_to(model.path)
        search_paths = {
            "PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"],
            "PYTHONPATH": str(Path(__file__).parents[1]),
        }
        result = subprocess.run(
            [sys.executable, "-uPm", __spec__.name, page],
            cwd=folder,
            env=os.environ | search_paths,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    if result.returncode and (missing := MISSING_TOOL.search(result.stdout)):
        raise MissingPrerequisite(missing[0])
    return result


def run_example(example: Example, page: Path, module: types.ModuleType) -> str:
    """Returns what the example printed."""
    if example.file:
        Path(example.file).parent.mkdir(parents=True, exist_ok=True)
        Path(example.file).write_text(example.code, encoding="utf-8")
        return ""
    if example.language == "python":
        with redirect_stdout(io.StringIO()) as printed:
            # The padding makes a traceback show the page's own lines.
            exec(compile("\n" * (example.line - 1) + example.code, page, "exec"), vars(module))
        return printed.getvalue()
    if re.search(r"^rustc ", example.code, re.M):
        require_program("rustc")
    result = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", example.code], stdout=subprocess.PIPE, text=True
    )
    if result.returncode:
        sys.exit(f"{result.stdout}exit status {result.returncode}")
    return result.stdout


def run_examples(page: Path) -> None:
    # A registered module, because the annotations of an example's classes are resolved through it.
    module = sys.modules["example"] = types.ModuleType("example")
    sys.path.insert(0, str(Path.cwd()))
    for example in read_examples(page):
        print(f"--- {page.name}, line {example.line}")
        printed = run_example(example, page, module)
        if example.output not in (None, printed):
            sys.exit(f"the page says:\n{example.output}but the example printed:\n{printed}")


if __name__ == "__main__":
    run_examples(Path(sys.argv[1]))
