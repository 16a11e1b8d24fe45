"""The rules of the root conftest.py, checked by running pytest on small repositories."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]


@pytest.fixture
def run_pytest(tmp_path):
    def run(file, text, **variables):
        shutil.copy(REPOSITORY / "conftest.py", tmp_path)
        (tmp_path / file).write_text(text)
        environment = os.environ | {
            "PYTHONPATH": str(REPOSITORY / "tools"),
            "CI": "",
            "GRAVEN_MODELS": str(tmp_path / "no models"),
        }
        command = [sys.executable, "-m", "pytest", "-ra", file]
        return subprocess.run(
            command, cwd=tmp_path, env=environment | variables, capture_output=True, text=True
        ).stdout

    return run


LACKING_TESTS = """
import pytest
from graven_toolchain import MissingTool
from testkit.prerequisites import require_program
from testkit.public_models import model_path

@pytest.fixture
def model():
    return model_path("kws_int8.tflite")

def test_model(model): ...
def test_program(): require_program("absent-program", "its-package")
def test_tool(): raise MissingTool("an-emulator", "get it there")
"""


@pytest.mark.parametrize(("ci", "outcome"), [("", "3 skipped"), ("true", "2 failed, 1 error")])
def test_a_lack_skips_but_fails_in_ci(run_pytest, ci, outcome):
    output = run_pytest("test_lacking.py", LACKING_TESTS, CI=ci)
    assert outcome in output
    assert all(remedy in output for remedy in ("GRAVEN_MODELS", "apt install its-package", "get it there"))


WORKING_PAGE = """
```text file=data/in.txt
seven
```
```python
word = "SEVEN"
```
- In a list:
  ```sh
  tr a-z A-Z < data/in.txt > out.txt
  ```
```sh skip
false
```
```python
assert open("out.txt").read().strip() == word
print(len(word))
```
```text output
5
```
"""
PAGE_LACKING_A_TOOL = """
```python
from graven_toolchain import MissingTool
raise MissingTool("an-emulator", "get it there")
```
"""


@pytest.mark.parametrize(
    ("page", "outcome"),
    [
        pytest.param(WORKING_PAGE, "1 passed", id="working"),
        pytest.param(WORKING_PAGE.replace("SEVEN", "EIGHT"), "1 failed", id="python-fails"),
        pytest.param(WORKING_PAGE.replace("5", "6"), "1 failed", id="other-output"),
        pytest.param("```sh\nfalse | cat\ntrue\n```\n", "1 failed", id="shell-fails"),
        pytest.param("```sh\ncat kws_int8.tflite\n```\n", "1 skipped", id="lacks-model"),
        pytest.param(PAGE_LACKING_A_TOOL, "1 skipped", id="lacks-tool"),
    ],
)
def test_a_page_is_a_test(run_pytest, page, outcome):
    assert outcome in run_pytest("README.md", page)
