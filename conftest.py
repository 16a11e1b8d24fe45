"""Rules for every test in the repository: threads, missing prerequisites, and examples in pages."""

import os
import sys
from pathlib import Path

import pytest

from testkit import page_examples
from testkit.prerequisites import MissingPrerequisite

REPOSITORY = Path(__file__).parent
PAGES = {
    page
    for pattern in ("README.md", "docs/*.md", "packages/*/README.md")
    for page in REPOSITORY.glob(pattern)
}

# These need large downloads, so they run only when named.
collect_ignore = ["packages/runtime/tests_interop", "tests_scale", "tests_windows"]


def pytest_configure():
    """Workers inherit this. Where they fill every core, BLAS's threads spin and take five times as long."""
    os.environ.setdefault("OMP_NUM_THREADS", "1")


def is_missing_prerequisite(error: Exception) -> bool:
    # A lower layer is tested without the toolchain installed, so it cannot be imported here.
    toolchain = sys.modules.get("graven_toolchain")
    return isinstance(error, MissingPrerequisite) or bool(
        toolchain and isinstance(error, toolchain.MissingTool)
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Skip a test that lacks a tool or the models, except in CI, where that would hide it for good."""
    try:
        return (yield)
    except Exception as error:
        if is_missing_prerequisite(error) and os.environ.get("CI") != "true":
            pytest.skip(str(error))
        raise


pytest_runtest_setup = pytest_runtest_call


class Page(pytest.File):
    def collect(self):
        if page_examples.read_examples(self.path):
            yield PageExamples.from_parent(self, name="examples")


class PageExamples(pytest.Item):
    def runtest(self):
        result = page_examples.run_isolated(self.path)
        if result.returncode:
            pytest.fail(result.stdout, pytrace=False)

    def reportinfo(self):
        return self.path, 0, f"examples of {self.path.relative_to(REPOSITORY)}"


def pytest_collect_file(file_path, parent):
    return Page.from_parent(parent, path=file_path) if file_path in PAGES else None
