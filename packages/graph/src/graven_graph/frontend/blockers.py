"""What stops a well-formed model from compiling, and how its user is told."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from graven_graph.bounded import bounding
from graven_graph.errors import GraphError, UnsupportedError
from graven_graph.folding import limited_folding
from graven_graph.frontend.model import ModelError, Outline
from graven_graph.primitives import Input
from graven_graph.value import Value
from graven_node import post_order
from graven_runtime import GravenError, shell_word

_PLACES_NAMED = 3


class NotKnownError(UnsupportedError):
    """A value that must be known at compile time is not."""

    def __init__(self, what: str, value: Value) -> None:
        super().__init__(f"its {what} must be known at compile time")
        self.value = value


def require_supported(condition: object, reason: str) -> None:
    if not condition:
        raise UnsupportedError(reason)


class Remedies:
    """Adds the `--bind` options that would lift a refusal, visiting each value once for all refusals."""

    def __init__(self, arguments: Iterable[str] = ()) -> None:
        self._arguments = set(arguments)
        self._sources: dict[Value, frozenset[str]] = {}

    def reason(self, error: GravenError) -> str:
        if not isinstance(error, NotKnownError):
            return str(error)
        names = self._inputs_behind(error.value)
        if not names or not names <= self._arguments:
            return f"{error}, but is computed at run time"
        options = " ".join("--bind " + shell_word(f"{name}=VALUE") for name in sorted(names))
        return f"{error}, but depends on the model's input; fix that with {options}"

    def _inputs_behind(self, root: Value) -> frozenset[str]:
        sources = self._sources
        for value in post_order([root], lambda value: () if value in sources else value.operands):
            if value not in sources:
                own = frozenset([value.name] if isinstance(value, Input) else [])
                sources[value] = own.union(*(sources[operand] for operand in value.operands))
        return sources[root]


@dataclass(frozen=True)
class Blocker:
    """One reason why a model does not compile: what, where, and the cause with the way out."""

    subject: str
    place: str
    reason: str


def blocker_lines(blockers: Iterable[Blocker]) -> list[str]:
    """One indented line for each subject and reason, with the first few places that they hold for."""
    alike: dict[tuple[str, str], list[str]] = {}
    for blocker in blockers:
        alike.setdefault((blocker.subject, blocker.reason), []).append(blocker.place)
    width = max((len(subject) for subject, _ in alike), default=0)
    return [
        f"  {subject:{width}}  {_listed(places)}  {reason}" for (subject, reason), places in alike.items()
    ]


def _listed(places: list[str]) -> str:
    named = ", ".join(places[:_PLACES_NAMED])
    return named if len(places) <= _PLACES_NAMED else f"{len(places)} times: {named}, ..."


class BlockedModelError(ModelError):
    """Names everything that blocks a well-formed model, at once, and each thing once."""

    def __init__(
        self, file_name: str, outline: Outline, blockers: Iterable[Blocker], imported: Iterable[Value] = ()
    ) -> None:
        self.outline, self.blockers = outline, tuple(dict.fromkeys(blockers))
        self.imported = tuple(imported)
        """The tensors that could be translated all the same."""
        self.advice: str | None = None
        """The options with which a part of the model compiles, if a caller has found some."""
        count = "1 thing blocks" if len(self.blockers) == 1 else f"{len(self.blockers)} things block"
        super().__init__("\n".join([f"{count} {file_name}", *blocker_lines(self.blockers)]))

    def __str__(self) -> str:
        return f"{super().__str__()}\n{self.advice}" if self.advice else super().__str__()


@contextmanager
def importing(path: str | os.PathLike[str], max_rows: int | None = None) -> Iterator[None]:
    """An importer reads a file inside this. It bounds the folding, and names the file in each refusal."""
    try:
        with limited_folding(), bounding(max_rows):
            yield
    except BlockedModelError:
        raise
    except (ModelError, GraphError) as error:
        raise ModelError(f"{os.fspath(path)}: {error}") from error
    except MemoryError:
        raise ModelError(f"{os.fspath(path)}: there is not enough memory to import the model") from None
