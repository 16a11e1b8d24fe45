import errno
import json
import os
import subprocess
import sys
import tarfile
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from graven_linker import DeferredArray, LinkOptions, OutputError, Parameter, draft_folder, embed


def library(name="w", value=1, storage="auto"):
    return embed(name, {"a": np.array([value], "int32")}, options=LinkOptions.parse(storage=storage))


def snapshot(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def failing(error):
    def contents():
        yield b"half"
        raise error

    return contents


def test_stale_files_go_and_those_of_others_stay(tmp_path):
    (tmp_path / "main.c").write_text("mine")
    library("other").save(tmp_path)
    before = snapshot(tmp_path)
    library(storage="incbin").with_files({"examples/a/main.c": "x"}).save(tmp_path)
    library().save(tmp_path)
    after = snapshot(tmp_path)
    assert after.keys() - before.keys() == {"w.h", "w.json", "w_params.c"}
    assert before.items() <= after.items()


@pytest.mark.parametrize("name", ["w.h", "w.json", "w_params.c"])
@pytest.mark.parametrize("text", ["mine", "{}", "[]", '{"generator": "graven", "files": 3}'])
def test_a_users_file_of_the_same_name_is_kept(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(OutputError, match=name):
        library().save(tmp_path)
    assert snapshot(tmp_path) == {name: text.encode()}


@pytest.mark.parametrize("name", ["w.h", "w.mk"])
def test_an_edited_file_is_kept(tmp_path, name):
    library(storage="incbin").save(tmp_path)
    (tmp_path / name).write_text("edited")
    before = snapshot(tmp_path)
    with pytest.raises(OutputError, match=f"{name} was changed"):
        library().save(tmp_path)
    assert snapshot(tmp_path) == before


def test_other_line_ends_and_missing_files_are_no_edits(tmp_path):
    library().save(tmp_path)
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    (tmp_path / "w.h").unlink()
    library(value=77).save(tmp_path)
    assert "77" in (tmp_path / "w_params.c").read_text()


def test_no_name_leads_out_of_the_folder(tmp_path):
    with pytest.raises(OutputError, match="leads out"):
        library().with_files({"../x": "x"}).save(tmp_path / "out")
    library().save(tmp_path / "a")
    library().save(tmp_path / "b")
    manifest = json.loads((tmp_path / "a/w.json").read_text())
    manifest["files"]["../b/w.h"] = manifest["files"]["w.h"]
    (tmp_path / "a/w.json").write_text(json.dumps(manifest))
    with pytest.raises(OutputError):
        library().save(tmp_path / "a")
    assert (tmp_path / "b/w.h").exists()


@pytest.mark.parametrize("path", ["out", "new/deeper", "out.tar", "new/deeper.tar"])
@pytest.mark.parametrize(
    ("error", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space left"), OutputError)],
)
def test_a_failure_while_writing_changes_nothing(tmp_path, path, error, raised):
    library().save(tmp_path / "out")
    library().save(tmp_path / "out.tar")
    before = snapshot(tmp_path)
    with pytest.raises(raised):
        library(value=2).with_files({"z.txt": failing(error)}).save(tmp_path / path)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("after_the_move", [False, True])
def test_ctrl_c_at_any_move_changes_nothing(tmp_path, monkeypatch, after_the_move):
    library(storage="incbin").save(tmp_path)
    before, replace = snapshot(tmp_path), Path.replace
    moves_left = 0

    def interrupted(source, destination):
        nonlocal moves_left
        moves_left -= 1
        if moves_left != -1 or after_the_move:
            replace(source, destination)
        if moves_left == -1:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupted)
    # Six files leave and four arrive.
    for moves_left in range(10):  # noqa: B007
        with pytest.raises(KeyboardInterrupt):
            library(value=2).with_files({"docs/a.txt": "a"}).save(tmp_path)
        assert snapshot(tmp_path) == before


def test_an_archive_replaces_only_an_archive_of_gravens(tmp_path):
    library().save(tmp_path / "a.tar")
    library(value=2).save(tmp_path / "a.tar")
    (tmp_path / "mine.tar").write_bytes(bytes(10240))
    (tmp_path / "file").write_text("mine")
    with tarfile.open(tmp_path / "a.tar", "a") as archive:
        archive.add(tmp_path / "file", "file")
    before = snapshot(tmp_path)
    for path in ("a.tar", "mine.tar", "file", "file/below"):
        with pytest.raises(OutputError, match=path):
            library().save(tmp_path / path)
    assert snapshot(tmp_path) == before


def test_the_same_input_gives_the_same_bytes(tmp_path):
    script = """
import numpy as np
from graven_linker import LinkOptions, embed
options = LinkOptions.parse(interface="packed", scopes=["a:section=.a", "b:section=.b"], pins=["x=a", "y=b"])
library = embed("w", {name: np.arange(3.0) for name in "xyz"}, options=options)
library.save("folder"), library.save("archive.tar")
"""
    for seed in "12":
        (tmp_path / seed).mkdir()
        environment = os.environ | {"PYTHONHASHSEED": seed}
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path / seed, env=environment, check=True)
    assert snapshot(tmp_path / "1") == snapshot(tmp_path / "2")


@pytest.mark.parametrize(("storage", "path"), [("incbin", "out"), ("blob", "out"), ("incbin", "out.tar")])
def test_only_a_few_tensors_are_in_memory_at_a_time(tmp_path, storage, path):
    size, word = 1 << 20, np.dtype("uint8")
    parameters = [
        Parameter(str(index), DeferredArray((size,), word, partial(np.full, size, index, word)))
        for index in range(16)
    ]
    tracemalloc.start()
    try:
        embed("w", parameters, options=LinkOptions.parse(storage=storage)).save(tmp_path / path)
        assert tracemalloc.get_traced_memory()[1] < 4 * size
    finally:
        tracemalloc.stop()


def test_an_empty_path_is_not_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(OutputError, match="empty"):
        library().save("")
    assert snapshot(tmp_path) == {}


STALLED_WRITER = """
import sys
import numpy as np
from graven_linker import embed

def stall():
    yield b"half"
    print("writing", flush=True)
    sys.stdin.read()

embed("slow", {"a": np.arange(3)}).with_files({"z.txt": stall}).save(sys.argv[1])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows locks no folders")
@pytest.mark.parametrize("path", [".", "slow.tar"])
def test_a_draft_is_removed_once_its_process_is_dead(tmp_path, path):
    (tmp_path / ".graven-settings").mkdir()
    (tmp_path / ".graven-settings/mine.txt").write_text("mine")
    command = [sys.executable, "-c", STALLED_WRITER, tmp_path / path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        assert writer.stdout.readline() == b"writing\n"
        drafts = set(tmp_path.glob(".graven-*"))
        library().save(tmp_path)
        assert len(drafts) == 2 and set(tmp_path.glob(".graven-*")) == drafts
        writer.kill()
        writer.wait()
    library().save(tmp_path)
    assert [path.read_text() for path in tmp_path.glob(".graven-*/*")] == ["mine"]
    assert len(list(tmp_path.glob(".graven-*"))) == 1


def test_on_windows_files_are_written_in_a_folder_of_ordinary_rights(tmp_path, monkeypatch):
    (tmp_path / "ordinary").mkdir()
    monkeypatch.setattr(sys, "platform", "win32")
    with draft_folder(tmp_path) as draft:
        assert draft.stat().st_mode == (tmp_path / "ordinary").stat().st_mode
    assert not draft.exists()
