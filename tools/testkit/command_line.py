"""Runs `graven` in this process, and writes small ONNX models for it."""

import contextlib
import io
import json
from pathlib import Path
from typing import NamedTuple

from graven.cli import main
from testkit.onnx.models import parse


class Ended(NamedTuple):
    status: int
    out: str
    err: str


def graven_command(*words) -> Ended:
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main(list(map(str, words)))
    return Ended(status, out.getvalue(), err.getvalue())


def graven_json(*words, status=0):
    """What `--json` prints, which must be strict JSON and nothing else."""

    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    ended = graven_command(*words, "--json")
    assert ended.status == status, ended.err
    return json.loads(ended.out, parse_constant=refuse)


def refusal(*words) -> str:
    ended = graven_command(*words)
    assert (ended.status, ended.out) == (2, "")
    assert "Traceback" not in ended.err
    return ended.err


def write_onnx(path: Path, graph: str, names: dict[str, str] | None = None, **weights) -> Path:
    """`graph` is in ONNX's text syntax. A node is named after its output; `names` renames tensors."""
    model = parse(graph, 18, **weights)
    model.opset_import.add(domain="com.example", version=1)
    names = names or {}
    for named in (*model.graph.input, *model.graph.output, *model.graph.initializer):
        named.name = names.get(named.name, named.name)
    for node in model.graph.node:
        node.input[:], node.output[:] = (
            [names.get(n, n) for n in ends] for ends in (node.input, node.output)
        )
        node.name = node.output[0]
    path.write_bytes(model.SerializeToString())
    return path


def files_in(folder: Path) -> dict[str, bytes]:
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
