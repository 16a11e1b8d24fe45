"""Rewrites the instructions, RAM and flash that the tests hold each emulated core to.

The figures are exact, so a test can bound them: one that moves by over 1%, either way, fails until it is
pinned again with `nox -s bench -- pinned_figures`.
"""

import argparse
import csv
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from bench import front_ends, layer_types, seeded_networks
from bench.cortex_m import FLASH_BUDGETS, MODELS, PORTABLE, Build
from testkit.public_models import model_path

PINS = Path(__file__).with_suffix(".tsv")
FIGURES = ("instructions", "ram_bytes", "flash_bytes")
TOLERANCE = 0.01
CORES = ("cortex-m0plus", "cortex-m3", "cortex-m4", "cortex-m7", "cortex-m33", "cortex-m55")
SEEDED = seeded_networks.PLAIN | seeded_networks.DEPTHWISE
SINGLE_LAYERS = {
    f"{layer}, {of}": layer_types.MODELS[layer][of]
    for layer, of in (
        *(("1x1 convolution", "int4"), ("3x3 depthwise", "16x8")),
        *(("matrix product", "int8"), ("matrix product", "16x8")),
    )
}


class Case(NamedTuple):
    model: str
    target: str
    optimize: str = "speed"
    flash_budget: str = "none"

    def measure(self) -> dict[str, int]:
        if self.model in front_ends.NETWORKS:
            figures = front_ends.figures_of(self.model, self.target, self.optimize)
            return {name: figures[name] for name in FIGURES}
        if make := (SEEDED | SINGLE_LAYERS).get(self.model):
            model = make()
        else:
            model = model_path(f"{self.model}_int8.tflite").read_bytes()
        budget = None if self.flash_budget == "none" else int(self.flash_budget)
        build = Build(model, self.target, self.optimize, budget)
        return {name: build.figure(name) for name in FIGURES}


CASES = [
    *(Case(model, core) for core in CORES for model in MODELS),
    *(Case(model, PORTABLE) for model in ("kws", "resnet")),
    *(
        Case(model, core, optimize)
        for core in ("cortex-m4", "cortex-m55")
        for optimize in ("ram", "size")
        for model in MODELS
    ),
    *(Case(model, core) for core in ("cortex-m4", "cortex-m55") for model in SEEDED),
    *(Case("resnet", "cortex-m4", flash_budget=str(budget)) for budget in FLASH_BUDGETS),
    Case("resnet", "cortex-m3", flash_budget=str(max(FLASH_BUDGETS))),
    *(Case(model, core) for core in ("cortex-m4", "cortex-m55") for model in ("mnist_lstm", "keyword_svdf")),
    *(Case(model, core) for core in ("cortex-m4", "cortex-m55") for model in SINGLE_LAYERS),
    *(Case(model, core) for core in front_ends.CORES for model in ("real FFT of 512", "one MFCC frame")),
    *(Case(model, "cortex-m4", "ram") for model in ("GRU", "keyword spotter")),
    *(Case(model, "riscv32-vector") for model in ("ad", "kws", "vww")),
    Case("ad", "riscv32"),
]


def read_pins() -> dict[Case, dict[str, int]]:
    with PINS.open(encoding="utf-8", newline="") as lines:
        return {
            Case(*(row[field] for field in Case._fields)): {name: int(row[name]) for name in FIGURES}
            for row in csv.DictReader(lines, delimiter="\t")
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a pattern for the cases to measure: 'kws.*m55'")
    pattern, before = re.compile(parser.parse_args().only), read_pins()
    chosen = [case for case in CASES if pattern.search(" ".join(case)) or case not in before]
    with ProcessPoolExecutor() as pool:
        after = before | dict(zip(chosen, pool.map(Case.measure, chosen), strict=True))
    with PINS.open("w", encoding="utf-8", newline="") as lines:
        table = csv.writer(lines, delimiter="\t", lineterminator="\n")
        table.writerow([*Case._fields, *FIGURES])
        table.writerows([*case, *after[case].values()] for case in CASES)
    for case, figures in after.items():
        for name, old in before.get(case, {}).items():
            if figures[name] != old:
                print(*case, name, f"{old:,} -> {figures[name]:,} ({figures[name] / old - 1:+.2%})")


if __name__ == "__main__":
    main()
