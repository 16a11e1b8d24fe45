"""The flash that `--flash-budget` allows for code, beside what the code takes. It must never be less."""

import re
import sys

import graven
from bench.cortex_m import print_row
from graven_compiler import CompileError
from graven_toolchain import BuildOptions
from testkit.public_models import model_path

CORES = ("cortex-m0plus", "cortex-m3", "cortex-m4", "cortex-m55")
COMPILERS = ("gcc", "clang")
CASES = [
    *((model, core, {}) for model in ("kws_int8", "resnet_float", "mnist_lstm_f32") for core in CORES),
    *((model, "cortex-m4", {}) for model in ("resnet_int8", "vww_int8", "keyword_svdf_int8")),
    ("resnet_int8", "cortex-m4", {"optimize": "size"}),
    ("resnet_int8", "cortex-m55", {"optimize": "ram"}),
    ("gtcrn_micro_16x8", "cortex-m0plus", {}),
    ("ad_float", "cortex-m0plus", {"compute": "posit16"}),
]


def least_budget(path, target: str, **options) -> int:
    try:
        graven.compile(path, target, flash_budget=1, **options)
    except CompileError as refusal:
        return int(re.search(r"the least possible is (\d+)", str(refusal))[1])
    raise AssertionError("a budget of one byte was met")


def main() -> None:
    print_row("", ["budget", "code allowed", *COMPILERS])
    print("|---|--:|--:|--:|--:|")
    exceeded = []
    for model, core, options in CASES:
        path, label = model_path(f"{model}.tflite"), " ".join([model, core, *options.values()])
        least = least_budget(path, core, **options)
        for budget in least, least + 8000:
            artifact = graven.compile(path, core, flash_budget=budget, **options)
            parameters = artifact.manifest["parameter_bytes"]
            allowed = budget - parameters
            builds = (artifact.harness(BuildOptions(compiler=each)) for each in COMPILERS)
            code = [build.footprint().flash_bytes - parameters for build in builds]
            print_row(label, [budget, allowed, *code])
            if max(code) > allowed:
                exceeded.append(label)
    if exceeded:
        sys.exit(f"over the budget: {'; '.join(exceeded)}")


if __name__ == "__main__":
    main()
