"""Lists the layers that are far slower than the best of their kind, over many models and three targets.

A layer's cost is for each multiply-accumulate or, if it has none, for each element. Its kind is its
operation, in floats or in integers.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from graven.cli.option_groups import request_of
from graven.cli.parsing import parse
from graven.costs.benchmark import measured_costs
from graven_runtime import GravenError
from testkit.public_models import public_models

TARGETS = ("cortex-m4", "cortex-m55", "native")
LEAST_SHARE, LEAST_FACTOR = 0.05, 3
FEWEST_UNITS = 256
"""A layer with less work is mostly the cost of its call, so it is never the best of its kind."""


@dataclass(frozen=True)
class MeasuredLayer:
    model: str
    name: str
    kind: str
    kernels: Sequence[str]
    missed: Sequence[str]
    units: int
    effort: float
    """Instructions on a board, and nanoseconds on this machine."""
    share: float

    @property
    def cost(self) -> float:
        return self.effort / self.units


def measure(path: Path, options: Sequence[str], target: str) -> Iterator[MeasuredLayer]:
    request = request_of(parse(["bench", str(path), "--target", target, *options]))
    model = request.read()
    artifact = request.compile(model)
    functions = defaultdict(list)
    for function in artifact.manifest["layers"]:
        functions[function["name"]].append(function)
    layers = measured_costs(model, artifact, cycles=False).layers
    efforts = [layer.instructions or 1e9 * (layer.seconds or 0) for layer in layers]
    for layer, effort in zip(layers, efforts, strict=True):
        main = max(functions[layer.name], key=lambda function: (function["macs"], function["elements"]))
        kind = f"{'float' if main['computes_floats'] else 'integer'} {main['operation']}"
        if effort and (units := layer.macs or main["elements"]):
            reasons = list(dict.fromkeys(layer.missed.values()))
            yield MeasuredLayer(
                path.name, layer.name, kind, layer.kernels, reasons, units, effort, effort / sum(efforts)
            )


def print_slow_layers(layers: Sequence[MeasuredLayer]) -> None:
    best: dict[str, float] = {}
    for layer in layers:
        if layer.units >= FEWEST_UNITS:
            best[layer.kind] = min(layer.cost, best.get(layer.kind, layer.cost))
    slow = [
        layer
        for layer in layers
        if layer.share > LEAST_SHARE and layer.cost > LEAST_FACTOR * best.get(layer.kind, layer.cost)
    ]
    print("| Model | Layer | Kind | Work | Share | Cost | Times the best | Kernels | Missed because |")
    print("|---|---|---|--:|--:|--:|--:|---|---|")
    for layer in sorted(slow, key=lambda each: -each.effort * (1 - best[each.kind] / each.cost)):
        figures = (
            f"{layer.units:,} | {layer.share:.0%} | {layer.cost:.3g} | {layer.cost / best[layer.kind]:.1f}"
        )
        words = ", ".join(layer.kernels), "; ".join(layer.missed)
        print(f"| {layer.model} | {layer.name[-40:]} | {layer.kind} | {figures} | {' | '.join(words)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, help="of further models, beside the public ones")
    parser.add_argument("--targets", nargs="+", default=TARGETS)
    arguments = parser.parse_args()
    models = [(model.path, model.options) for model in public_models()]
    further = (path for folder in arguments.folders for path in sorted(folder.iterdir()))
    models += [(path, ()) for path in further if path.suffix in (".onnx", ".tflite")]
    for target in arguments.targets:
        layers, left_out = [], []
        for path, options in models:
            try:
                layers += measure(path, options, target)
            except GravenError:
                left_out.append(path.name)
        print(f"\n{target}, by the most time to be won:\n")
        print_slow_layers(layers)
        print(f"\nRefused, or too large for the board: {', '.join(left_out) or 'none'}", flush=True)


if __name__ == "__main__":
    main()
