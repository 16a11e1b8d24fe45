"""Costs in words, as both the terminal and the report give them."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from graven.costs.benchmark import Costs
from graven.costs.layers import LayerCost


class Total(NamedTuple):
    label: str
    figure: str
    note: str


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    if seconds >= 1e-3:
        return f"{seconds * 1e3:.2f} ms"
    return f"{seconds * 1e6:.1f} us" if seconds >= 1e-6 else f"{seconds * 1e9:.0f} ns"


def totals(costs: Costs) -> list[Total]:
    rows = []
    if costs.seconds is not None:
        threads = "one thread" if costs.threads == 1 else f"{costs.threads} threads"
        rows.append(Total("time", duration(costs.seconds), f"the least of many calls, on {threads}"))
    if costs.cycles is not None:
        per_mac = f"{costs.cycles / costs.macs:.2f} per MAC, " if costs.macs else ""
        rows.append(Total("cycles", f"{costs.cycles:,}", f"{per_mac}measured on the board"))
    if costs.instructions is not None:
        per_mac = f"{costs.instructions / costs.macs:.2f} per MAC, " if costs.macs else ""
        rows.append(Total("instructions", f"{costs.instructions:,}", f"{per_mac}counted under QEMU"))
    if costs.weighted_instructions is not None:
        method = "each counted once for every register of its largest group"
        rows.append(Total("weighted instructions", f"{costs.weighted_instructions:,}", method))
    if costs.estimated_cycles is not None:
        method = "an estimate for a Cortex-M4 with no wait states"
        rows.append(Total("estimated cycles", f"{costs.estimated_cycles:,}", method))
    rows.append(Total("MACs", f"{costs.macs:,}", "multiply-accumulates"))
    parameters = f"{costs.parameter_bytes:,}"
    if costs.flash_bytes is None:
        rows.append(Total("parameters", f"{parameters} B", "flash also holds the code"))
    else:
        rows.append(Total("flash", f"{costs.flash_bytes:,} B", f"code and data; parameters {parameters}"))
    parts = {
        "workspace": costs.workspace_bytes,
        "pools": costs.pool_bytes,
        "inputs and outputs": costs.input_output_bytes,
        "static data": costs.static_bytes,
        "stack": costs.stack_bytes,
    }
    shares = ", ".join(f"{part} {size:,}" for part, size in parts.items() if size)
    if costs.stack_bytes is None:
        shares += "; without stack"
    return [*rows, Total("RAM", f"{costs.ram_bytes:,} B", shares)]


def effort_unit(costs: Costs) -> str:
    """The best measure of work that there is for these costs."""
    if any(layer.cycles is not None for layer in costs.layers):
        return "cycles"
    if costs.instructions is not None:
        return "instructions"
    return "MACs" if costs.seconds is None else "time"


def effort(layer: LayerCost, unit: str) -> tuple[float, str]:
    """A layer's work in that unit, as a number and in words. A branch that was not taken has none."""
    if unit == "time":
        return layer.seconds or 0, duration(layer.seconds or 0)
    count = {"MACs": layer.macs, "cycles": layer.cycles, "instructions": layer.instructions}[unit] or 0
    return count, f"{count:,}"


def layer_figures(layer: LayerCost, unit: str) -> list[int]:
    """Those that follow a layer's work, under `figure_headings`."""
    sizes = [layer.parameter_bytes, layer.live_bytes]
    return sizes if unit == "MACs" else [layer.macs, *sizes]


def figure_headings(unit: str) -> list[str]:
    sizes = ["parameters", "live RAM"]
    return sizes if unit == "MACs" else ["MACs", *sizes]


class MissedKernel(NamedTuple):
    kernel: str
    reason: str
    layers: list[str]


def missed_kernels(costs: Costs) -> list[MissedKernel]:
    """Each reason for which layers missed a faster kernel, with the costliest layers first."""
    unit, layers = effort_unit(costs), defaultdict(list)
    for layer in sorted(costs.layers, key=lambda layer: -effort(layer, unit)[0]):
        for kernel, reason in layer.missed.items():
            layers[kernel, reason].append(layer.name)
    return [MissedKernel(kernel, reason, names) for (kernel, reason), names in layers.items()]
