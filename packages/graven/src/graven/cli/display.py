"""What a command gives back, and how that looks on a terminal."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from rich import box
from rich.console import Console, ConsoleOptions, RenderableType
from rich.measure import Measurement
from rich.table import Table
from rich.text import Text

from graven_runtime import json_text


@dataclass(frozen=True)
class Outcome:
    data: Mapping[str, Any]
    """What `--json` prints. It may hold NumPy arrays."""
    view: Sequence[Any]
    """What is printed otherwise: tables, and strings of plain text."""
    status: int = 0


def print_json(data: Mapping[str, Any]) -> None:
    print(json_text(data), end="")


def show(view: Iterable[RenderableType]) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 10_000
    for part in view:
        if isinstance(part, str):
            text = printable(part)
        else:
            with console.capture() as capture:
                console.print(part)
            text = "\n".join(line.rstrip() for line in capture.get().splitlines())
        print(text.encode(console.encoding, "backslashreplace").decode(console.encoding))


def printable(text: str) -> str:
    """Escapes the characters by which a name from a model could steer the terminal."""
    return "".join(each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in text)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, shorten_last: bool = False) -> Table:
    """Integers get separators, None is blank, and a column whose heading starts with `>` is set right.

    On a narrow terminal text is folded, or with `shorten_last` the layer names of the last column are cut.
    """
    has_headings = any(heading.lstrip(">") for heading in headings)
    rule = box.SIMPLE_HEAD if has_headings else None
    result = Table(
        box=rule, show_edge=False, pad_edge=False, show_header=has_headings, collapse_padding=bool(rule)
    )
    for heading in headings:
        is_figure = heading.startswith(">")
        result.add_column(
            heading.lstrip(">"),
            justify="right" if is_figure else "left",
            no_wrap=is_figure or shorten_last,
            overflow="fold",
        )
    result.columns[-1].no_wrap &= not shorten_last
    for row in rows:
        *cells, last = map(_cell, row)
        result.add_row(*cells, _LayerName(last) if shorten_last else last)
    return result


@dataclass(frozen=True)
class _LayerName:
    """Converters join names with `;` and start them all alike, so the end of the first one says most."""

    text: Text

    def __rich_measure__(self, console: Console, options: ConsoleOptions) -> Measurement:
        return Measurement(1, self.text.cell_len)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        name, room = self.text.plain, options.max_width
        if len(name) > room:
            name = name.partition(";")[0]
        yield Text(name if len(name) <= room else f"~{name[len(name) - room + 1 :]}")


def _cell(value: object) -> Text:
    return Text("" if value is None else f"{value:,}" if isinstance(value, int) else printable(str(value)))


@contextmanager
def progress() -> Iterator[None]:
    """On a terminal, shows the latest message of the logger `graven` beside a spinner and a clock."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn("line"), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    logger = logging.getLogger("graven")
    with Progress(*columns, console=Console(stderr=True), transient=True) as display:
        task = display.add_task("")
        handler = _Relay(lambda message: display.update(task, description=printable(message), refresh=True))
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        try:
            yield
        finally:
            logger.removeHandler(handler)


class _Relay(logging.Handler):
    def __init__(self, receive: Callable[[str], None]) -> None:
        super().__init__()
        self._receive = receive

    def emit(self, record: logging.LogRecord) -> None:
        self._receive(record.getMessage())
