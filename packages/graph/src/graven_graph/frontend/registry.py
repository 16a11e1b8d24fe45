"""A table of operators, which an importer fills in the same way as its users."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar

from graven_graph.frontend.parameters import Parameters
from graven_runtime import load_plugins
from graven_target import PLUGIN_GROUP


@dataclass(kw_only=True)
class Definition:
    """A function that gives an operator its meaning, from a version on. Each importer has a subclass."""

    function: Callable[..., Any]
    since: int = 1

    @cached_property
    def parameters(self) -> Parameters:
        return Parameters(self.function)

    @property
    def is_built_in(self) -> bool:
        """Whether the function belongs to the importer's own package."""
        package = type(self).__module__.partition(".")[0]
        return getattr(self.function, "__module__", "").startswith(f"{package}.")


Key = TypeVar("Key", bound=Hashable)
D = TypeVar("D", bound=Definition)


class Registry(Generic[Key, D]):
    """Ranks an operator's definitions: a user's first, then the later version, then the later registered."""

    def __init__(self) -> None:
        self._ranked: dict[Key, Sequence[D]] = {}

    def add(self, key: Key, definition: D) -> None:
        definitions = [definition, *self._ranked.get(key, ())]
        self._ranked[key] = sorted(definitions, key=lambda each: (each.is_built_in, -each.since))

    def find(self, key: Key, version: int) -> D | None:
        return next((each for each in self._ranked.get(key, ()) if each.since <= version), None)

    def built_in(self, key: Key) -> D:
        """The importer's own definition, for the newest version."""
        return next(each for each in self._ranked[key] if each.is_built_in)

    def all(self) -> Mapping[Key, Sequence[D]]:
        """Each operator's definitions, best first, with those of installed plug-ins."""
        load_plugins(PLUGIN_GROUP)
        return self._ranked
