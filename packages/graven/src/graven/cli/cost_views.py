"""Costs as tables on a terminal."""

from __future__ import annotations

from rich.table import Table

from graven.cli.display import table
from graven.costs.benchmark import Costs
from graven.costs.tables import effort, effort_unit, figure_headings, layer_figures, totals


def totals_view(costs: Costs) -> Table:
    return table(["", ">", ""], totals(costs))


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
