"""Costs as tables on a terminal."""

from __future__ import annotations

from collections.abc import Sequence

from rich.table import Table

from graven.cli.display import table
from graven.costs import calibration
from graven.costs.benchmark import Costs
from graven.costs.tables import (
    duration,
    effort,
    effort_unit,
    figure_headings,
    layer_figures,
    missed_kernels,
    totals,
)
from graven.options import dims_text
from graven_graph import Calibration

_MOST_NAMED = 10


def totals_view(costs: Costs) -> Table:
    return table(["", ">", ""], totals(costs))


def sizes_view(costs: Costs) -> list[Table | str]:
    """What one call of each size takes."""
    if not costs.sizes:
        return []
    rows = [
        (
            dims_text(each.dims),
            each.seconds and duration(each.seconds),
            each.cycles,
            each.instructions,
            each.macs,
        )
        for each in costs.sizes
    ]
    columns = list(zip(["size", ">time", ">cycles", ">instructions", ">MACs"], *rows, strict=True))
    headings, *cells = zip(*(each for each in columns if each[1] is not None), strict=True)
    return ["", table(headings, cells)]


def layers_view(costs: Costs) -> Table:
    unit = effort_unit(costs)
    efforts = [effort(layer, unit) for layer in costs.layers]
    whole = sum(amount for amount, _ in efforts) or 1
    headings = [f">{heading}" for heading in (unit, "share", *figure_headings(unit))]
    rows = [
        (words, f"{amount / whole:.0%}", *layer_figures(layer, unit), layer.operator, layer.name)
        for layer, (amount, words) in zip(costs.layers, efforts, strict=True)
    ]
    return table([*headings, "operator", "layer"], rows, shorten_last=True)


def missed_view(costs: Costs) -> list[str]:
    """Why layers missed faster kernels. Each reason is given once, with the layers that it holds for."""
    lines = []
    for kernel, reason, layers in missed_kernels(costs):
        lines += [f"\nNot {kernel}, because {reason}:", *_listed(layers, "cheaper layers")]
    return lines


def calibration_view(found: Calibration | None) -> list[str]:
    if found is None:
        return []
    lines = calibration.summary(found)
    for heading, layers in calibration.exceptions(found).items():
        lines += [f"{heading}:", *_listed(layers, "more")]
    return [*lines, ""]


def precision_view(found: Calibration | None) -> list[Table | str]:
    """Each layer's bits, and then the summary."""
    if found is None:
        return []
    headings = [f">{heading}" for heading in calibration.LAYER_HEADINGS]
    rows = [(*calibration.layer_figures(layer), layer.name) for layer in found.layers]
    return ["", table([*headings, "layer"], rows, shorten_last=True), "", *calibration_view(found)[:-1]]


def _listed(layers: Sequence[str], others: str) -> list[str]:
    lines = [f"  {name}" for name in layers[:_MOST_NAMED]]
    if len(layers) > _MOST_NAMED:
        lines.append(f"  and {len(layers) - _MOST_NAMED} {others}, which --json names")
    return lines
