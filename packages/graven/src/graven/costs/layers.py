"""Adds up the costs of a library's functions under the names of the model's own layers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from graven_graph import Outline
from graven_linker import Manifest
from graven_toolchain import SectionCost

Number = TypeVar("Number", int, float)


@dataclass(frozen=True, kw_only=True)
class LayerCost:
    """It includes the operators that were fused into the layer."""

    name: str
    operator: str
    kernels: list[str]
    missed: dict[str, str]
    """For each faster kernel that declined the layer, its reason."""
    seconds: float | None
    instructions: int | None
    cycles: int | None = None
    """Measured on a board."""
    macs: int
    parameter_bytes: int
    live_bytes: int
    """The most of the workspace and the pools that is in use while the layer runs."""


def layer_costs(
    outline: Outline,
    manifest: Manifest,
    sections: Mapping[int, SectionCost],
    cycles: Mapping[int, int] | None = None,
) -> list[LayerCost]:
    """In the order in which the layers start."""
    operators = outline.operators
    numbers: dict[str, list[int]] = defaultdict(list)
    for number, function in enumerate(manifest["layers"]):
        numbers[function["name"]].append(number)
    costs = []
    for name, own in numbers.items():
        functions = [manifest["layers"][number] for number in own]
        measured = [sections[number] for number in own if number in sections]
        costs.append(
            LayerCost(
                name=name,
                operator=operators.get(name, ""),
                kernels=list(dict.fromkeys(each["kernel"] for each in functions)),
                missed={
                    miss["kernel"]: miss["reason"] for each in functions for miss in each.get("missed", ())
                },
                seconds=_total(each.seconds for each in measured),
                instructions=_total(each.instructions for each in measured),
                cycles=sum(cycles[number] for number in own) if cycles else None,
                macs=sum(each["macs"] for each in functions),
                parameter_bytes=sum(each["parameter_bytes"] for each in functions),
                live_bytes=max(each["live_bytes"] for each in functions),
            )
        )
    return costs


def _total(figures: Iterable[Number | None]) -> Number | None:
    known = [figure for figure in figures if figure is not None]
    return sum(known) if known else None
