"""Reads a command line, and imports the one command that it names."""

from __future__ import annotations

from argparse import Action, ArgumentParser, ArgumentTypeError, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from functools import partial
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

from graven.cli.commands import COMMANDS

_DESCRIPTION = """Compile TFLite and ONNX models to self-contained C.

commands:{}

examples:
  graven demo
  graven compile kws.tflite --target cortex-m4 -o kws/
  graven compile --help"""


class _CommandParser(ArgumentParser):
    """Keeps a list of its arguments, which argparse does not offer, and refuses an empty path."""

    def __init__(self, name: str, description: str | None) -> None:
        self.arguments: list[Action] = []
        super().__init__(
            f"graven {name}",
            description=description,
            formatter_class=RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        self.register("type", Path, _path)

    def add_argument(self, *names: str, **settings: Any) -> Action:
        return self._record(super().add_argument, *names, **settings)

    def add_argument_group(self, *headings: Any, **settings: Any) -> Any:
        group: Any = super().add_argument_group(*headings, **settings)
        group.add_argument = partial(self._record, group.add_argument)
        return group

    def _record(self, add: Callable[..., Action], /, *names: str, **settings: Any) -> Action:
        self.arguments.append(add(*names, **settings))
        return self.arguments[-1]


def _path(text: str) -> Path:
    """`Path("")` is the current folder, but an empty word is usually a shell variable that was never set."""
    if not text:
        raise ArgumentTypeError("the path is empty")
    return Path(text)


def parse(words: Sequence[str]) -> Namespace:
    """Exits after printing help or a mistake. Otherwise `run` of the result is the command's function."""
    name, *rest = words or ["--help"]
    if name not in COMMANDS:
        overview = _overview()
        if not name.startswith("-"):
            overview.error(f"there is no command {name!r}{_nearest(name, list(COMMANDS))}")
        overview.parse_known_args([name])
        overview.error("the command comes first, then its options")
    command = _command(name)
    options = {option: each for each in command.arguments for option in each.option_strings}
    for position in reversed(range(len(rest) - 1)):
        # argparse would take a value such as -1,1 or -Os for an option.
        option, value = rest[position : position + 2]
        takes_value = option in options and options[option].nargs is None
        if takes_value and value.startswith("-") and not value.startswith("--"):
            rest[position : position + 2] = [f"{option}={value}"]
    arguments, unknown = command.parse_known_args(rest)
    if unknown:
        command.error(f"{unknown[0]!r} is not expected here{_nearest(unknown[0], list(options))}")
    return arguments


def _overview() -> ArgumentParser:
    commands = "".join(f"\n  {name:11}{summary}" for name, summary in COMMANDS.items())
    parser = ArgumentParser(
        "graven",
        "%(prog)s COMMAND [options]",
        _DESCRIPTION.format(commands),
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"graven {version('graven')}")
    return parser


def _command(name: str) -> _CommandParser:
    module = import_module(f"graven.cli.commands.{name}")
    parser = _CommandParser(name, module.__doc__)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    module.add_arguments(parser)
    parser.set_defaults(run=module.run)
    # The usual usage lists every option, and buries the mistake that follows it.
    required = sorted(
        (each for each in parser.arguments if each.required), key=lambda each: len(each.option_strings)
    )
    words = [word for each in required for word in (*each.option_strings[:1], str(each.metavar))]
    parser.usage = " ".join(["%(prog)s", *words, "[options]"])
    return parser


def _nearest(word: str, known: Sequence[str]) -> str:
    return "".join(f"; did you mean {each}?" for each in get_close_matches(word.lower(), known, n=1))
