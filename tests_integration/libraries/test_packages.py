"""Each package format builds its example, which prints what TensorFlow Lite Micro computes."""

import json
import os
import re
import shlex
import subprocess
import sys
from base64 import urlsafe_b64encode
from importlib.util import find_spec
from pathlib import Path

import kconfiglib
import numpy as np
import pytest
import yaml

import graven
from graven.cli import main
from graven_target import Target
from graven_toolchain import BuildOptions, Program, Toolchain, board_for
from graven_toolchain.building import DATA
from testkit.agreement import assert_agree
from testkit.boards import Relay, cortex_m4
from testkit.prerequisites import require_program
from testkit.public_models import model_path
from testkit.tflite.builder import Builder
from testkit.tflite.references import run_tflm, varied_steps

STAND_INS = Path(__file__).with_name("stand_ins")
STRICT = "-Wall -Wextra -pedantic -Werror"
LIST_COMMANDS = "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON"
AWKWARD = "my modèls (v2) & more"


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    """A model's file, and its real outputs for an input of real zeros."""
    builder = Builder(seed=3)
    image = builder.input((1, 6, 6, 2), name="status")
    scores = builder.dense(builder.reshape(builder.conv(image, 4, 3), (1, 144)), 5)
    path = tmp_path_factory.mktemp("model") / "net.tflite"
    path.write_bytes(builder.finish(scores))
    [[stored]] = run_tflm(path.read_bytes(), [[np.full(image.shape, image.zero_point, "int8")]])
    return path, (stored.ravel().astype(int) - scores.zero_point) * scores.scale


def run(*command, cwd=None, check=True, **variables):
    result = subprocess.run(command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True)
    assert not (check and result.returncode), result.stdout + result.stderr
    return result.stdout if check else result


def build(source, folder, *settings, **variables):
    run(require_program("cmake"), "-S", source, "-B", folder, LIST_COMMANDS, *settings, **variables)
    run("cmake", "--build", folder)
    return folder


def commands_in(folder):
    """The line by which CMake compiles each source, by the source's name."""
    listed = json.loads((folder / "compile_commands.json").read_text())
    return {Path(each["file"]).name: each["command"] for each in listed}


def level_of(command):
    """The compiler obeys the last."""
    return ["-O0", *re.findall(r"(?<!\S)-O\w*", command)][-1]


def kconfig_defaults(path):
    symbols = kconfiglib.Kconfig(str(path)).unique_defined_syms
    return [f"-DCONFIG_{symbol.name}={symbol.str_value}" for symbol in symbols]


def assert_prints(printed, expected):
    np.testing.assert_allclose(list(map(float, printed.splitlines()[1:])), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("portable", {"name": "main", "scope": ["fast:size=64", "slow"]}),
        ("portable", {"name": "example", "storage": "blob", "interface": "tvmgen"}),
        ("native", {"storage": "incbin", "interface": "packed"}),
        ("native", {"storage": "string"}),
    ],
    ids=["typed", "blob", "incbin", "string"],
)
def test_cmake_on_the_host(network, tmp_path, target, options):
    model, expected = network
    folder = graven.compile(model, target, package="cmake", **options).save(tmp_path / AWKWARD)
    flags = STRICT if target == "portable" else "-Wall -Werror"
    built = build(folder, tmp_path / "build", f"-DCMAKE_C_FLAGS={flags} -ffile-prefix-map=/=/elsewhere/")
    assert_prints(run(built / "example", cwd=folder), expected)


@pytest.mark.parametrize("storage", ["typed", "incbin"])
def test_cmake_on_the_emulated_cortex_m4(network, tmp_path, storage):
    model, expected = network
    target = Target.parse("cortex-m4")
    folder = graven.compile(model, target, package="cmake", storage=storage).save(tmp_path / AWKWARD)
    start_up = [Toolchain(target).support_object(f"board/{name}.c") for name in ("startup", "syscalls")]
    board = [*board_for(target).link_flags, "-T", DATA / "board/board.ld", "-Wl,--gc-sections", *start_up]
    built = build(
        folder,
        tmp_path / "build",
        "-DCMAKE_TOOLCHAIN_FILE=example/arm-none-eabi.cmake",
        "-DCMAKE_BUILD_TYPE=MinSizeRel",
        f"-DCMAKE_EXE_LINKER_FLAGS={shlex.join(map(str, board))}",
    )
    assert_prints(Program(built / "example", target).run().stdout.decode(), expected)


@pytest.mark.parametrize(("core", "fits"), [("cortex-m7 -mfloat-abi=soft", True), ("cortex-m0plus", False)])
def test_cmake_leaves_the_core_to_the_project_and_stops_on_a_wrong_one(network, tmp_path, core, fits):
    folder = graven.compile(network[0], "cortex-m4", package="cmake", storage="blob").save(tmp_path / "net")
    settings = ["-DCMAKE_TOOLCHAIN_FILE=example/arm-none-eabi.cmake", f"-DCMAKE_C_FLAGS=-mcpu={core}"]
    require_program("arm-none-eabi-gcc", "gcc-arm-none-eabi")
    run(require_program("cmake"), "-S", folder, "-B", tmp_path / "build", *settings)
    result = run("cmake", "--build", tmp_path / "build", check=False)
    assert (result.returncode == 0, "build it with -mcpu=cortex-m4" in result.stderr) == (fits, not fits)


@pytest.mark.parametrize(
    ("optimize", "setting", "levels"),
    [
        ("speed", "-DCMAKE_BUILD_TYPE=", ("-O2", "-O0")),
        ("ram", "-DCMAKE_BUILD_TYPE=MinSizeRel", ("-O2", "-Os")),
        ("size", "-DCMAKE_BUILD_TYPE=Release", ("-Os", "-O3")),
        ("speed", "-DCMAKE_C_FLAGS=-g -Og", ("-Og", "-Og")),
    ],
)
def test_cmake_optimises_the_model_alone_unless_told_a_level(network, tmp_path, optimize, setting, levels):
    folder = graven.compile(network[0], package="cmake", optimize=optimize).save(tmp_path / "net")
    run(require_program("cmake"), "-S", folder, "-B", tmp_path, LIST_COMMANDS, setting)
    commands = commands_in(tmp_path)
    assert (level_of(commands["net.c"]), level_of(commands["main.c"])) == levels


def test_cmake_adds_the_flags_that_clang_needs_and_yields_to_the_project(network, tmp_path):
    graven.compile(network[0], "cortex-m4", package="cmake").save(tmp_path / "net")
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.13)\nproject(app C)\nadd_compile_options(-O1)\n"
        'set(CMAKE_C_FLAGS "-mno-unaligned-access")\nadd_subdirectory(net)\n'
    )
    run(require_program("cmake"), "-S", tmp_path, "-B", tmp_path / "build", LIST_COMMANDS)
    command = commands_in(tmp_path / "build")["net.c"]
    assert level_of(command) == "-O1"
    assert " -fomit-frame-pointer " in command and " -munaligned-access " not in command


@pytest.mark.parametrize(("flags", "level"), [("-g", "-O2"), ("-O1", "-O1")])
def test_make_optimises_the_model_unless_told_a_level(network, tmp_path, flags, level):
    graven.compile(network[0], storage="incbin").save(tmp_path)
    command = run(require_program("make"), "-n", "-f", "net.mk", "net.o", f"CFLAGS={flags}", cwd=tmp_path)
    assert level_of(command) == level


def test_two_cmake_packages_in_a_project_of_cxx(tmp_path):
    for name, values in {"a": np.int16([-300, 7]), "b": np.float32([0.25])}.items():
        np.save(tmp_path / f"{name}.npy", values)
        words = ["embed", f"{tmp_path}/{name}.npy", "--package", "CMake", "-o", f"{tmp_path}/{name}"]
        assert main(words) == 0
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.13)\nproject(app CXX)\nadd_subdirectory(a)\nadd_subdirectory(b)\n"
        "add_executable(app app.cpp)\ntarget_link_libraries(app graven::a graven::b)\n"
    )
    (tmp_path / "app.cpp").write_text(
        '#include "a.h"\n#include "b.h"\nint main() { return a_param_a[0] * b_param_b[0] != -75; }\n'
    )
    run(build(tmp_path, tmp_path / "build") / "app")
    assert run(build(tmp_path / "a", tmp_path / "alone") / "example") == "a_param_a:\n-300\n7\n"


def test_the_example_handles_scales_for_each_channel_and_several_types(tmp_path):
    builder, quantization = Builder(), ([0.5, 2.0], [3, -4])
    fives = builder.constant(np.full((2, 3), 5), "int8", *quantization, axis=0)
    inputs = [builder.input((2, 3), "int8", *quantization, axis=0), builder.input((0,), "float32")]
    inputs += [builder.input((1,), dtype) for dtype in ("float32", "float16", "int16", "uint8", "bool")]
    (tmp_path / "m.tflite").write_bytes(builder.finish(fives, *inputs))
    folder = graven.compile(tmp_path / "m.tflite", package="cmake").save(tmp_path / "m")
    toolchain = Toolchain(options=BuildOptions(flags=STRICT.split(), sanitize=True))
    printed = toolchain.program(folder, folder / "example/main.c").run().stdout.split()
    assert [int(line) for line in printed if not line.endswith(b":")] == [1, 1, 1, 18, 18, 18] + [0] * 11


@pytest.mark.parametrize("storage", ["typed", "incbin"])
def test_arduino(network, tmp_path, storage):
    model, expected = network
    folder = graven.compile(model, "cortex-m4", package="arduino", storage=storage).save(
        tmp_path / AWKWARD / "Net"
    )
    properties = dict(line.split("=") for line in (folder / "library.properties").read_text().splitlines())
    assert {"name", "version", "author", "maintainer", "sentence", "paragraph", "url"} <= properties.keys()

    toolchain = Toolchain("cortex-m4 -mfloat-abi=softfp")
    firmware = build_sketch(folder, "RunOnce", tmp_path / "build")
    assert_prints(toolchain.link([firmware]).run().stdout.decode(), expected)


def build_sketch(folder, sketch, built, *settings):
    builder = Path(require_program("arduino-builder"))
    built.mkdir()
    run(
        *(builder, "-fqbn", "test:qemu:m4", "-libraries", folder.parent, "-build-path", built, *settings),
        *("-hardware", STAND_INS / "arduino", "-hardware", builder.parents[1] / "share/arduino-builder"),
        *("-tools", STAND_INS / "arduino", folder / f"examples/{sketch}/{sketch}.ino"),
    )
    return built / "firmware.o"


def test_arduinos_own_level_costs_a_model_little():
    def instructions(*flags):
        harness = artifact.harness(BuildOptions(flags=flags))
        return harness.measure([np.zeros(port.shape, port.dtype) for port in artifact.inputs]).instructions

    artifact = graven.compile(model_path("kws_int8.tflite"), "cortex-m4", name="kws", package="arduino")
    at_o2, at_os = (instructions(level, "-DKWS_KEEP_OPTIMIZATION") for level in ("-O2", "-Os"))
    assert instructions("-Os") < min(1.025 * at_o2, at_os)


def test_a_16_bit_int_stops_the_build(network, tmp_path):
    folder = graven.compile(network[0], package="arduino").save(tmp_path / "net")
    command = [require_program("clang"), "--target=avr", "-ffreestanding", "-fsyntax-only", folder / "net.c"]
    assert "needs an int of 32 bits" in run(*command, check=False).stderr


@pytest.mark.parametrize(
    ("target", "storage", "setting", "level"),
    [("portable", "typed", "", "-O2"), ("native", "incbin", "build_unflags = -O2", "-Os")],
)
def test_platformio(network, tmp_path, target, storage, setting, level):
    from platformio.package.manifest.parser import ManifestParserFactory
    from platformio.package.manifest.schema import ManifestSchema

    model, expected = network
    project = tmp_path / "my project"
    folder = graven.compile(model, target, package="platformio", storage=storage).save(project / "lib/a nét")
    ManifestSchema().load_manifest(ManifestParserFactory.new_from_dir(str(folder)).as_dict())

    (project / "platformio.ini").write_text(
        f"[platformio]\nsrc_dir = main\n[env:test]\nplatform = {STAND_INS / 'platformio'}\n{setting}\n"
    )
    (project / "main").mkdir()
    (project / "main/main.c").write_text((folder / "examples/plain/main.c").read_text())
    settings = {
        "PIOENV": "test",
        "PROJECT_CONFIG": project / "platformio.ini",
        "BUILD_SCRIPT": STAND_INS / "platformio/builder/main.py",
    }
    # What `pio run` starts once it has downloaded its tools.
    engine = Path(find_spec("platformio").origin).with_name("builder") / "main.py"
    log = run(
        *(sys.executable, "-m", "SCons", "--sconstruct", engine, "PIOVERBOSE=1"),
        *(f"{key}={urlsafe_b64encode(str(value).encode()).decode()}" for key, value in settings.items()),
        cwd=project,
        PLATFORMIO_CORE_DIR=str(tmp_path / "core"),
        PLATFORMIO_SETTING_ENABLE_TELEMETRY="no",
    )
    assert_prints(run(project / ".pio/build/test/program"), expected)
    levels = [level_of(re.search(rf".* -c .*/{source}\.c\b.*", log)[0]) for source in ("net", "main")]
    assert levels == [level, "-Os"]


def test_zephyr(network, tmp_path):
    model, expected = network
    folder = graven.compile(model, "native", name="no", package="zephyr", storage="incbin").save(
        tmp_path / AWKWARD
    )
    module = yaml.safe_load((folder / "zephyr/module.yml").read_text())
    assert module["name"] == "graven_no"
    built = build(
        folder / module["samples"][0] / "run_once",
        tmp_path / "build",
        f"-DMODULE_CMAKE_FOLDER={module['build']['cmake']}",
        *kconfig_defaults(folder / module["build"]["kconfig"]),
        ZEPHYR_BASE=str(STAND_INS / "zephyr"),
    )
    assert_prints(run(built / "app"), expected)
    assert [level_of(commands_in(built)[source]) for source in ("no.c", "main.c")] == ["-O2", "-Os"]


@pytest.mark.parametrize(("settings", "level"), [([], "-O2"), (["-DCONFIG_GRAVEN_NET_OPTIMIZATION="], "-Og")])
def test_esp_idf(network, tmp_path, settings, level):
    model, expected = network
    folder = graven.compile(model, package="esp-idf", storage="incbin").save(tmp_path / AWKWARD / "net-1.0")
    assert yaml.safe_load((folder / "idf_component.yml").read_text())["version"] == "1.0.0"
    settings = [*kconfig_defaults(folder / "Kconfig"), *settings]
    built = build(
        folder / "examples/run_once", tmp_path / "build", *settings, IDF_PATH=str(STAND_INS / "esp-idf")
    )
    assert_prints(run(built / "app"), expected)
    assert [level_of(commands_in(built)[source]) for source in ("net.c", "main.c")] == [level, "-Og"]


@pytest.mark.parametrize("form", ["cmake", "arduino", "zephyr", "esp-idf"])
def test_the_link_firmware_answers(network, tmp_path, form):
    artifact, built = graven.compile(network[0], package=form, link=True), tmp_path / "build"
    folder = artifact.save(tmp_path / "libraries/net")
    if form == "cmake":
        command = [build(folder, built) / "example_link"]
        assert_prints(run(built / "example"), network[1])
    elif form == "arduino":
        firmware = build_sketch(folder, "Link", built, "-prefs=build.extra_flags=-DLOOPS_FOREVER")
        command = cortex_m4(firmware, float_abi="softfp")
    elif form == "zephyr":
        settings = ["-DMODULE_CMAKE_FOLDER=.", *kconfig_defaults(folder / "zephyr/Kconfig")]
        command = [
            build(folder / "samples/link", built, *settings, ZEPHYR_BASE=str(STAND_INS / form)) / "app"
        ]
    else:
        command = [build(folder / "examples/link", built, IDF_PATH=str(STAND_INS / form)) / "app"]
    steps = varied_steps(network[0].read_bytes(), 2)
    with Relay(command) as line:
        assert_agree(artifact.run_steps(steps, port=line.port), run_tflm(network[0].read_bytes(), steps))


def test_platformio_has_the_link_firmware_of_arduino_and_of_cmake(network):
    arduino, cmake, both = (
        graven.compile(network[0], package=form, link=True).library.files
        for form in ("arduino", "cmake", "platformio")
    )
    assert both["examples/Link/Link.ino"] == arduino["examples/Link/Link.ino"]
    assert both["examples/plain_link/main.c"] == cmake["example/link.c"]
    assert "+<net_link.c>" in json.loads(both["library.json"])["build"]["srcFilter"]


def test_another_format_replaces_the_first_and_leaves_the_library_alone(network, tmp_path):
    def contents():
        return {
            path.relative_to(tmp_path): path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")
        }

    graven.compile(network[0]).save(tmp_path)
    plain = contents()
    for form in ("cmake", "arduino", "platformio", "zephyr", "esp-idf"):
        graven.compile(network[0], package=form).save(tmp_path)
        assert json.loads((tmp_path / "net.json").read_text())["package"] == form
        changed = {str(path) for path, _ in plain.items() - contents().items()}
        assert changed == ({"net.json", "net.c"} if form == "arduino" else {"net.json"})
        assert contents()[Path("net.c")].endswith(plain[Path("net.c")])
    graven.compile(network[0]).save(tmp_path)
    assert contents() == plain


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--package mbed -o out", "choose from cmake, arduino"),
        ("--package arduino --target x86-64-v3 -o out", "cannot set compiler flags"),
        ("--package esp-idf --target cortex-m4 -o out", "such as esp32s3 or esp32c3"),
        ("--package platformio --name Library -o out", "choose another --name"),
        ("--package esp-idf -o 'my net'", "names a package after its folder"),
        ("--package wasm -o out", "needs --target wasm32"),
        ("--package cmake -o net.TAR", "is a folder"),
        ("--package cmake -o .", "CMakeLists.txt is not this library's"),
    ],
)
def test_a_refusal_names_the_cause_and_writes_nothing(network, tmp_path, monkeypatch, capsys, words, cause):
    monkeypatch.chdir(tmp_path)
    Path("CMakeLists.txt").write_text("mine")
    assert main(["compile", str(network[0]), *shlex.split(words)]) == 2
    assert cause in capsys.readouterr().err
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("CMakeLists.txt", "mine")]
