"""The report's sections: totals, memory over time, cost per layer, and flash by tensor."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from graven.costs import calibration, streaming
from graven.costs.benchmark import Costs
from graven.costs.tables import effort, effort_unit, figure_headings, layer_figures, totals
from graven.files.outputs import MARK, replacing
from graven.report.markup import layer_colour, tag
from graven.report.workspace_map import workspace_map
from graven_linker import Manifest

_FEWEST_TENSORS = 12


def write_report(path: Path, costs: Costs, manifest: Manifest) -> None:
    title = f"{costs.name} for {costs.target}"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", Path(__file__).with_name("report.css").read_text(encoding="utf-8")),
    )
    cards = [
        tag("div", tag("h3", each.label), tag("b", each.figure), tag("p", each.note))
        for each in totals(costs)
    ]
    body = tag(
        "body",
        tag("h1", title),
        tag("div", *cards, class_="totals"),
        *_memories(costs, manifest),
        tag("div", _layers(costs), _flash(costs, manifest), class_="pair"),
        *_hops(manifest),
        *_precision(costs),
        *_missed(costs),
    )
    page = tostring(tag("html", head, body, lang="en"), "unicode", method="html")
    with replacing(path) as file:
        file.write(f"<!doctype html>\n{page}\n<!-- {MARK} -->\n".encode(errors="backslashreplace"))


def _section(title: str, caption: str, content: Element) -> Element:
    return tag("section", tag("h2", title), tag("p", caption), content)


def _memories(costs: Costs, manifest: Manifest) -> Iterator[Element]:
    numbers = {layer.name: number for number, layer in enumerate(costs.layers, 1)}
    functions = [each["name"] for each in manifest["layers"]]
    scopes = defaultdict(list)
    for buffer in manifest["buffers"]:
        scopes[buffer["scope"]].append(buffer)
    pools = {pool["name"] for pool in manifest["pools"]}
    caption = (
        "Bytes against layer number. A buffer has the colour of the layer that writes it, and scratch is "
        "grey. A ring holds a few rows of a tensor."
    )
    for scope, buffers in scopes.items():
        title = f"The pool {scope} over time" if scope in pools else "The workspace over time"
        yield _section(title, caption, workspace_map(buffers, functions, numbers))


def _layers(costs: Costs) -> Element:
    unit = effort_unit(costs)
    efforts = [effort(layer, unit) for layer in costs.layers]
    most = max((amount for amount, _ in efforts), default=0)
    rows = []
    for number, (layer, (amount, words)) in enumerate(zip(costs.layers, efforts, strict=True), 1):
        rows.append(
            [
                tag("td", str(number)),
                _name(layer.name, ", ".join(layer.kernels)),
                tag("td", layer.operator, class_="operator"),
                _bar(amount, most, layer_colour(number)),
                tag("td", words),
                *(tag("td", f"{figure:,}") for figure in layer_figures(layer, unit)),
            ]
        )
    headings = ["", "layer", "operator", "", unit, *figure_headings(unit)]
    origin = " Its cycles were measured on the board." if unit == "cycles" else ""
    caption = f"A layer includes the operators fused into it.{origin}"
    return _section("Cost per layer", caption, _table(headings, rows))


def _hops(manifest: Manifest) -> Iterator[Element]:
    entry = manifest.get("streaming")
    if entry is None:
        return
    rows = [
        [
            _name(layer["name"], ""),
            *(tag("td", figure) for figure in figures),
            tag("td", layer["reason"] or "", class_="words"),
        ]
        for figures, layer in zip(streaming.layer_figures(entry), entry["layers"], strict=True)
    ]
    headings = ["layer", "incremental", "positions", "bytes kept", "reason"]
    yield _section("Work per hop", " ".join(streaming.summary(entry)), _table(headings, rows))


def _precision(costs: Costs) -> Iterator[Element]:
    if costs.calibration is None:
        return
    layers = costs.calibration.layers
    most = max((layer.snr_db or 0 for layer in layers), default=0)
    rows = [
        [
            _name(layer.name, ""),
            *(tag("td", figure) for figure in calibration.layer_figures(layer)),
            _bar(max(layer.snr_db or 0, 0), most, "#7b8794"),
            tag("td", layer.reason, class_="words"),
        ]
        for layer in layers
    ]
    caption = " ".join(
        f"{line.strip()}{'' if line.endswith(':') else '.'}"
        for line in calibration.summary(costs.calibration)
    )
    yield _section(
        "Precision per layer", caption, _table(["layer", *calibration.LAYER_HEADINGS, "", "reason"], rows)
    )


def _missed(costs: Costs) -> Iterator[Element]:
    rows = [
        [
            tag("td", str(number)),
            _name(layer.name, ", ".join(layer.kernels)),
            tag("td", kernel, class_="words"),
            tag("td", reason, class_="words"),
        ]
        for number, layer in enumerate(costs.layers, 1)
        for kernel, reason in layer.missed.items()
    ]
    if rows:
        caption = "A faster kernel declined each of these layers."
        yield _section("Missed kernels", caption, _table(["", "layer", "kernel", "reason"], rows))


def _flash(costs: Costs, manifest: Manifest) -> Element:
    stored = {(each.get("symbol"), each.get("offset")): each for each in reversed(manifest["parameters"])}
    tensors = sorted(stored.values(), key=lambda each: (-each["bytes"], each["id"]))
    listed = max(len(costs.layers), _FEWEST_TENSORS)
    items = [(each["name"], f"{each['dtype']}{each['shape']}", each["bytes"]) for each in tensors[:listed]]
    if rest := tensors[listed:]:
        items.append((f"({len(rest)} smaller tensors)", "", sum(each["bytes"] for each in rest)))
    if costs.flash_bytes is not None:
        linked = 0 if manifest["blob"] else sum(each["bytes"] for each in tensors)
        items.insert(0, ("(code)", "with padding and library routines", max(costs.flash_bytes - linked, 0)))
    most = max((size for *_, size in items), default=0)
    rows = [
        [_name(name, detail), _bar(size, most, "#7b8794"), tag("td", f"{size:,}")]
        for name, detail, size in items
    ]
    return _section(
        "Flash by tensor", "As stored, after pruning and packing.", _table(["tensor", "", "bytes"], rows)
    )


def _table(headings: Sequence[str], rows: Sequence[Sequence[Element]]) -> Element:
    texts = {"layer": "name", "tensor": "name", "operator": "operator", "kernel": "words", "reason": "words"}
    top = tag("tr", *(tag("th", heading, class_=texts.get(heading, "")) for heading in headings))
    return tag("table", top, *(tag("tr", *row) for row in rows))


def _name(name: str, detail: str) -> Element:
    return tag("td", name, class_="name", title=f"{name}\n{detail}")


def _bar(amount: float, most: float, colour: str) -> Element:
    return tag("td", tag("i", style=f"width: {amount / (most or 1):.1%}; background: {colour}"), class_="bar")
