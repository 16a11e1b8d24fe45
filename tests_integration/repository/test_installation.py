"""What users install: the built distributions, and the two ways to a demo from outside the checkout."""

import subprocess
import sys
import tarfile
import venv
import zipfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from testkit.prerequisites import MissingPrerequisite, require_program

REPOSITORY = Path(__file__).parents[2]
LAYERS = sorted(path.parent for path in REPOSITORY.glob("packages/*/pyproject.toml"))


def run(*command, **options) -> str:
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    for layer in LAYERS:
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, layer)
    return folder


class FreshEnvironment:
    def __init__(self, folder: Path):
        self.folder = folder
        venv.create(folder / "venv", symlinks=True)

    def run(self, program, *arguments) -> str:
        return run(self.folder / "venv/bin" / program, *arguments, cwd=self.folder)

    def pip(self, *arguments) -> str:
        return run(sys.executable, "-m", "pip", "--python", self.folder / "venv", *arguments, cwd=self.folder)

    def install(self, *arguments) -> None:
        self.pip("install", "--no-compile", "-c", REPOSITORY / "third_party/constraints.txt", *arguments)


@pytest.fixture
def environment(tmp_path):
    return FreshEnvironment(tmp_path)


def test_distributions_carry_the_licence_and_all_package_data(dist):
    licence = (REPOSITORY / "LICENSE").read_bytes()
    for layer in LAYERS:
        (marker,) = layer.glob("src/*/py.typed")
        package = marker.parent
        files = {
            path.relative_to(package.parent).as_posix()
            for path in package.rglob("*")
            if path.is_file() and "__pycache__" not in path.parts
        }
        (sdist,) = dist.glob(f"{package.name}-*.tar.gz")
        release = sdist.name.removesuffix(".tar.gz")
        # The wheel was built from the sdist, so what it holds, both do.
        with tarfile.open(sdist) as source, zipfile.ZipFile(dist / f"{release}-py3-none-any.whl") as wheel:
            assert source.extractfile(f"{release}/LICENSE").read() == licence
            assert wheel.read(f"{release}.dist-info/licenses/LICENSE") == licence
            assert files <= set(wheel.namelist())


def test_one_layer_installs_with_only_those_below_it(dist, environment):
    environment.install("numpy")
    environment.install("--no-index", "--find-links", dist, "graven-target")
    installed = {line.partition("==")[0].replace("_", "-") for line in environment.pip("freeze").split()}
    assert installed == {"numpy", "graven-runtime", "graven-node", "graven-target"}
    environment.run("python", "-c", "import graven_target")


needs_command_line = pytest.mark.skipif(not find_spec("graven.cli"), reason="graven has no command line")


@needs_command_line
def test_the_wheels_give_a_working_demo(dist, environment):
    environment.install(*dist.glob("*.whl"))
    assert "flash" in environment.run("graven", "demo").lower()


@pytest.mark.slow
@needs_command_line
def test_the_git_url_gives_a_working_demo(environment):
    """This installs the last commit, not the working tree."""
    require_program("git")
    if not (REPOSITORY / ".git").exists():
        raise MissingPrerequisite("this copy of the source has no history; get one with git clone")
    environment.install(f"git+{REPOSITORY.as_uri()}")
    assert "flash" in environment.run("graven", "demo").lower()
