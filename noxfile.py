"""Checks, builds and benchmarks. `nox -l` lists them, and docs/contributing.md explains them."""

import atexit
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import nox

nox.needs_version = ">=2025.2.9"
nox.options.default_venv_backend = "uv|virtualenv"

CONSTRAINTS = "third_party/constraints.txt"
ON_ALL_CORES = ("--numprocesses=logical", "--dist=worksteal")
ROOT_PROJECT = nox.project.load_toml("pyproject.toml")
LAYERS = {
    path.parent.name: nox.project.load_toml(path)
    for path in sorted(Path("packages").glob("*/pyproject.toml"))
}
# Empty at the start of each run and gone at its end, so no session can pick up a stale wheel.
WHEEL_FOLDER = TemporaryDirectory(prefix="graven-wheels-")
atexit.register(WHEEL_FOLDER.cleanup)
WHEELS = Path(WHEEL_FOLDER.name)


def install(session: nox.Session, *requirements: str) -> None:
    session.install("--constraint", CONSTRAINTS, *requirements)


def group(*names: str) -> tuple[str, ...]:
    return nox.project.dependency_groups(ROOT_PROJECT, *names)


def layer_and_those_below(folder: str) -> set[str]:
    declared = {text.partition("~=")[0] for text in LAYERS[folder]["project"]["dependencies"]}
    below = (other for other, settings in LAYERS.items() if settings["project"]["name"] in declared)
    return {folder}.union(*map(layer_and_those_below, below))


def wheels_for(folder: str, extras: str = "") -> list[str]:
    """Wheels by path: an installer that is given a layer's name may take it from the index instead."""
    return [
        str(wheel) + (extras if needed == folder else "")
        for needed in sorted(layer_and_those_below(folder))
        for wheel in (WHEELS / needed).glob("*.whl")
    ]


def install_everything(session: nox.Session, *groups: str) -> None:
    install(session, *wheels_for("graven", "[verify,cross,serial]"), *group(*groups))


def build_layer(session: nox.Session, folder: str, destination: Path, *options: str) -> None:
    command = ("python", "-m", "build", "--no-isolation", "--outdir", destination, *options)
    session.run(*command, f"packages/{folder}", silent=True, log=False)


def python_path(*folders: str | Path) -> dict[str, str]:
    return {"PYTHONPATH": os.pathsep.join(str(Path(folder).resolve()) for folder in folders)}


@nox.session
def lint(session: nox.Session) -> None:
    """Check style, formatting and the import contracts."""
    install(session, *group("lint"))
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("lint-imports", "--no-logo", env=python_path("tools", *Path("packages").glob("*/src")))


@nox.session(default=False)
def wheels(session: nox.Session) -> None:
    """Build this run's wheels from the source as it is now. Other sessions call for it."""
    install(session, *group("build"))
    for folder in LAYERS:
        build_layer(session, folder, WHEELS / folder, "--wheel")


@nox.session(requires=["wheels"], reuse_venv=False)
def types(session: nox.Session) -> None:
    """Check the layers' source with strict mypy."""
    install(session, *wheels_for("graven"), *group("types"))
    session.run("mypy", *session.posargs)


@nox.session(requires=["wheels"], reuse_venv=False)
@nox.parametrize("folder", list(LAYERS), ids=list(LAYERS))
def layer(session: nox.Session, folder: str) -> None:
    """Test one layer's wheel and README, alone with its declared dependencies."""
    testing = nox.project.dependency_groups(LAYERS[folder], "test")
    install(session, *wheels_for(folder), *testing, "pytest-xdist")
    session.run("pytest", f"packages/{folder}", *ON_ALL_CORES, *session.posargs)


@nox.session(requires=["wheels"], reuse_venv=False)
def integration(session: nox.Session) -> None:
    """Run the tests that cross layers, and the manual's examples."""
    install_everything(session, "integration")
    session.run("pytest", *ON_ALL_CORES, "-m", "not slow", *session.posargs)


@nox.session(default=False, requires=["wheels"], reuse_venv=False)
def slow(session: nox.Session) -> None:
    """Run the integration tests that are marked as slow."""
    install_everything(session, "integration")
    session.run("pytest", *ON_ALL_CORES, "-m", "slow", *session.posargs)


@nox.session
def build(session: nox.Session) -> None:
    """Write each layer's sdist, and the wheel built from that sdist, into dist/."""
    install(session, *group("build"))
    for pattern in ("graven*.whl", "graven*.tar.gz"):
        for earlier in Path("dist").glob(pattern):
            earlier.unlink()
    for folder in LAYERS:
        build_layer(session, folder, Path("dist"))
    session.log("wheels and sdists are in dist/")


@nox.session(default=False, requires=["wheels"], reuse_venv=False)
def bench(session: nox.Session) -> None:
    """Run all benchmarks of tools/bench, or one: nox -s bench -- NAME [OPTION...]."""
    modules = sorted(Path("tools/bench").glob("*.py"))
    benchmarks = [path.stem for path in modules if '__name__ == "__main__"' in path.read_text("utf-8")]
    chosen, options = session.posargs[:1], session.posargs[1:]
    if chosen and chosen[0] not in benchmarks:
        session.error(f"no benchmark is called {chosen[0]}; choose from {', '.join(benchmarks)}")
    install_everything(session, "bench")
    # This peer asks for an older LiteRT than the one that the other benchmarks compare with.
    session.install("--no-deps", "ai-edge-quantizer==0.10.0", "litert-lm-builder==0.18.1")
    for name in chosen or benchmarks:
        session.run("python", "-m", f"bench.{name}", *options, env=python_path("tools"))


@nox.session(default=False, requires=["wheels"], reuse_venv=False)
def tvm_interop(session: nox.Session) -> None:
    """Exchange files with Apache TVM."""
    install(session, *wheels_for("runtime"), *group("tvm-interop"))
    session.run("pytest", "packages/runtime/tests_interop", *session.posargs)


@nox.session(default=False, requires=["wheels"], reuse_venv=False)
def conformance(session: nox.Session) -> None:
    """Put all of ONNX's node cases through portable C, and all operator cases through each vector build."""
    install_everything(session, "integration")
    session.run("python", "tools/onnx_conformance.py")
    options = ("--numprocesses=logical", *session.posargs)
    tests = "tests_integration/kernels/test_vector_targets.py"
    session.run("pytest", tests, *options, env={"GRAVEN_EXHAUSTIVE": "1"})


@nox.session(default=False, requires=["wheels"], reuse_venv=False)
def scale(session: nox.Session) -> None:
    """Compile a 90 MB model from Hugging Face, and compare it with onnxruntime."""
    install_everything(session, "scale")
    session.run("pytest", "tests_scale", *session.posargs)


@nox.session(default=False, requires=["wheels"], reuse_venv=False)
def fuzz(session: nox.Session) -> None:
    """Give many more rounds to each test with "fuzz" in its name, its file's name or a marker."""
    install_everything(session, "integration")
    rounds = {"GRAVEN_FUZZ_ROUNDS": os.environ.get("GRAVEN_FUZZ_ROUNDS", "5000")}
    options = ("--numprocesses=logical", "-k", "fuzz", *session.posargs)
    session.run("pytest", "packages", "tests_integration", *options, env=rounds)


@nox.session(default=False, requires=["wheels"], reuse_venv=False)
def pitfalls(session: nox.Session) -> None:
    """Look for other tools' known faults on every target, and build every mix of options."""
    install_everything(session, "integration")
    options = ("--numprocesses=logical", *session.posargs)
    folders = "tests_integration/pitfalls", "tests_integration/hosts"
    session.run("pytest", *folders, *options, env={"GRAVEN_EXHAUSTIVE": "1"})


@nox.session(default=False, requires=["wheels"], reuse_venv=False)
def windows(session: nox.Session) -> None:
    """Under Wine, run what MinGW builds, and then Graven itself in conda-forge's Python for Windows."""
    install_everything(session, "windows")
    python = Path(session.create_tmp(), "python").resolve()
    conda = ("--yes", "--quiet", "--prefix", python, "--platform=win-64", "--channel=conda-forge")
    # Python 3.12 asks Windows for its version in a way that Wine 8 lacks.
    session.run("micromamba", "create", *conda, "python=3.11", external=True)
    session.run(
        *(
            "uv",
            "pip",
            "install",
            "--quiet",
            "--target",
            python / "Lib" / "site-packages",
            "--link-mode=copy",
        ),
        *("--python-platform=x86_64-pc-windows-msvc", "--python-version=3.11", "--constraint", CONSTRAINTS),
        *(*wheels_for("graven", "[verify,cross,serial]"), "pytest"),
    )
    session.run("python", "tools/wine/run_tests.py", python, session.cache_dir / "wine", *session.posargs)


@nox.session(default=False)
def models(session: nox.Session) -> None:
    """Fetch the public test models into .models, or GRAVEN_MODELS if it is set, and check their sums."""
    session.run("python", "tools/fetch_models.py")


@nox.session(default=False)
def dev(session: nox.Session) -> None:
    """Make .nox/dev, an environment in which edits to any layer take effect at once."""
    paths = [
        f"packages/{folder}" + ("[verify,cross,serial]" if folder == "graven" else "") for folder in LAYERS
    ]
    install(session, *(f"--editable=./{path}" for path in paths), *group("lint", "types", "integration"))


@nox.session(default=False)
def pin(session: nox.Session) -> None:
    """Bring the constraints in line with what is declared; add `-- --upgrade` for newer versions."""
    install(session, "uv")
    requirements = [*group(*ROOT_PROJECT["dependency-groups"])]
    for settings in LAYERS.values():
        project = settings["project"]
        requirements += [*project["dependencies"], *nox.project.dependency_groups(settings, "test")]
        requirements += [
            text for extra in project.get("optional-dependencies", {}).values() for text in extra
        ]
    outside = Path(session.create_tmp(), "outside.in")
    outside.write_text("\n".join(text for text in requirements if not text.startswith("graven")))
    session.run(
        *("uv", "pip", "compile", outside, "--output-file", CONSTRAINTS, "--quiet"),
        *("--universal", "--python-version=3.11", "--no-annotate", "--custom-compile-command=nox -s pin"),
        # Its newest release is marked for Python before 3.11, which uv ignores and pip does not.
        "--no-emit-package=backports-strenum",
        *session.posargs,
    )
