"""Target kinds: the options that a family of targets takes, and the attributes that others attach to it."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from graven_node import DEFAULT_LEVEL, Attribute, AttributeRegistry
from graven_runtime import DeviceType

from .errors import TargetError, unknown_name
from .features import Features
from .options import Option, check_type, conform
from .plugins import load_target_plugins

Parser = Callable[[dict[str, Any]], dict[str, Any]]
FeatureRule = Callable[[Mapping[str, Any]], Features]

_SHARED_OPTIONS = {
    "keys": list[str],
    "libs": list[str],
    "tag": str,
    "device": str,
    "model": str,
    "from_device": int,
    "target_device_type": int,
}
_RESERVED_NAMES = ("kind", "host", "features")
_NAME = re.compile(r"[a-z][a-z0-9_.-]*")

_KINDS: dict[str, TargetKind] = {}
_ATTRIBUTES: AttributeRegistry[str] = AttributeRegistry("target kind")


class TargetKind:
    """A family of targets, such as `c`. There is one object per name: see `register_kind` and `get_kind`."""

    def __init__(
        self,
        name: str,
        device_type: DeviceType,
        parent: TargetKind | None,
        default_keys: Sequence[str],
        parser: Parser | None,
        features: FeatureRule | None,
    ) -> None:
        self.name = name
        self.device_type = device_type
        self.parent = parent
        self.default_keys = tuple(default_keys)
        self._parser = parser
        self._features = features
        self._options = {} if parent else {key: Option(key, kind) for key, kind in _SHARED_OPTIONS.items()}

    def __repr__(self) -> str:
        return f"<target kind {self.name!r}>"

    @property
    def lineage(self) -> tuple[TargetKind, ...]:
        """This kind, then its parent, and so on."""
        return (self, *self.parent.lineage) if self.parent else (self,)

    @property
    def options(self) -> Mapping[str, Option]:
        """The options by name, inherited ones included."""
        return {name: option for kind in reversed(self.lineage) for name, option in kind._options.items()}

    def add_option(self, name: str, type: Any, default: Any = None) -> TargetKind:
        """Declares an option of type bool, int, str, Target, `list[T]` or `dict[str, T]`."""
        if not _NAME.fullmatch(name):
            raise TargetError(f"option name {name!r} must be lower-case letters, digits and _ . -")
        if name in self.options or name in _RESERVED_NAMES:
            raise TargetError(f"target kind {self.name!r} already has an option {name!r}")
        check_type(type)
        if default is not None:
            default = conform(default, type, f"the default of {name}")
        self._options[name] = Option(name, type, default)
        return self

    def option(self, name: str) -> Option:
        """The option called `name`. An unknown one is refused with the nearest valid name."""
        options = self.options
        if name not in options:
            raise unknown_name(f"{self.name} option", name, [*options, "host"])
        return options[name]

    def complete(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Checks options, adds the defaults, and runs the parser hooks from this kind up to the root."""
        defaults = {
            name: option.default for name, option in self.options.items() if option.default is not None
        }
        options = self._conform({**defaults, **given})
        for kind in self.lineage:
            if kind._parser:
                options = self._conform(kind._parser(options))
        return options

    def _conform(self, options: Mapping[str, Any]) -> dict[str, Any]:
        return {name: conform(value, self.option(name).type, name) for name, value in options.items()}

    def features(self, options: Mapping[str, Any]) -> Features:
        """The features of the target with these options, by the nearest rule in the lineage."""
        return next((kind._features(options) for kind in self.lineage if kind._features), Features())

    def set_attr(self, name: str, value: object, plevel: int = DEFAULT_LEVEL) -> None:
        """Against the stored level, a higher one replaces, an equal one fails, a lower one is dropped."""
        _ATTRIBUTES.set(self.name, name, value, plevel)

    def reset_attr(self, name: str) -> None:
        """Forgets an attribute that was set on this kind."""
        _ATTRIBUTES.reset(self.name, name)

    def get_attr(self, name: str, default: Any = None) -> Any:
        """The value of the highest level in the lineage; at equal levels, that of the nearest kind."""
        attribute = self._attributes().get(name)
        return default if attribute is None else attribute.value

    def ranked_attrs(self, prefix: str | tuple[str, ...]) -> list[Any]:
        """The values of the attributes whose names start with `prefix`: highest level first, then by name."""
        found = self._attributes()
        names = [name for name in found if name.startswith(prefix)]
        return [found[name].value for name in sorted(names, key=lambda name: (-found[name].level, name))]

    def _attributes(self) -> dict[str, Attribute]:
        load_target_plugins()
        winners: dict[str, Attribute] = {}
        for kind in self.lineage:
            for name, attribute in _ATTRIBUTES.attributes(kind.name).items():
                if name not in winners or attribute.level > winners[name].level:
                    winners[name] = attribute
        return winners


def register_kind(
    name: str,
    device_type: DeviceType | None = None,
    *,
    parent: str | None = None,
    default_keys: Sequence[str] | None = None,
    parser: Parser | None = None,
    features: FeatureRule | None = None,
) -> TargetKind:
    """Registers a kind. With only a name that is already taken, returns that kind.

    A kind inherits its parent's options, attributes and hooks, and its device type and keys unless given.
    `parser` may rewrite the checked options; it must leave its own result unchanged, because a printed
    target is parsed again. `features` derives `Target.features` from the options.
    """
    if name in _KINDS:
        if any(setting is not None for setting in (device_type, parent, default_keys, parser, features)):
            raise TargetError(f"target kind {name!r} is already registered")
        return _KINDS[name]
    if not _NAME.fullmatch(name):
        raise TargetError(f"kind name {name!r} must be lower-case letters, digits and _ . -")
    base = get_kind(parent) if parent else None
    if device_type is None:
        device_type = base.device_type if base else DeviceType.CPU
    if default_keys is None:
        default_keys = base.default_keys if base else ()
    return _KINDS.setdefault(name, TargetKind(name, device_type, base, default_keys, parser, features))


def get_kind(name: str) -> TargetKind:
    """The kind called `name`. An unknown one is refused with the nearest valid name."""
    # Plug-ins load only on a miss, so that a module which they import may itself attach attributes to `c`.
    if name not in _KINDS and name not in list_kinds():
        raise unknown_name("target kind", name, _KINDS)
    return _KINDS[name]


def list_kinds() -> list[str]:
    """The names of all kinds, those of plug-ins included."""
    load_target_plugins()
    return sorted(_KINDS)


def attribute_map(name: str) -> Mapping[str, Any]:
    """One attribute by the name of each kind that it was set on. Fails if no kind ever had it."""
    load_target_plugins()
    return _ATTRIBUTES.attribute_map(name)
