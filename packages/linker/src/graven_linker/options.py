"""How parameters are stored, where they go, and how the library is built and called."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from fnmatch import fnmatchcase
from typing import Literal, NoReturn, Self

from graven_linker.errors import LinkError
from graven_runtime import suggest
from graven_target import MemoryScope


class _Choice(StrEnum):
    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(text.strip().lower())

    @classmethod
    def _missing_(cls, value: object) -> NoReturn:
        raise LinkError(f"unknown {cls.__name__.lower()} {value!r}; choose from {', '.join(cls)}")


class Storage(_Choice):
    AUTO = "auto"
    TYPED = "typed"
    STRING = "string"
    INCBIN = "incbin"
    BLOB = "blob"


class Interface(_Choice):
    PLAIN = "plain"
    PACKED = "packed"
    TVMGEN = "tvmgen"


@dataclass(frozen=True)
class Pin:
    """Sends the parameters whose names match a shell-style pattern to a memory scope."""

    pattern: str
    scope: str

    @classmethod
    def parse(cls, text: str | Pin) -> Pin:
        """Reads `PATTERN=SCOPE`."""
        if isinstance(text, Pin):
            return text
        pattern, _, scope = (part.strip() for part in text.rpartition("="))
        if not (pattern and scope):
            raise LinkError(f"the pin {text!r} must be PATTERN=SCOPE, such as 'conv1/*=dtcm'")
        return cls(pattern, scope.lower())

    def matches(self, name: str) -> bool:
        # A name with brackets in it is not a pattern for itself.
        return name == self.pattern or fnmatchcase(name, self.pattern)

    def __str__(self) -> str:
        return f"{self.pattern}={self.scope}"


@dataclass(frozen=True, kw_only=True)
class LinkOptions:
    storage: Storage = Storage.AUTO
    interface: Interface = Interface.PLAIN
    scopes: tuple[MemoryScope, ...] = ()
    """The fastest first."""
    pins: tuple[Pin, ...] = ()
    optimization: Literal["-O2", "-Os"] = "-O2"
    """The level at which build files compile the library's sources."""
    model_sha256: str | None = None
    """The digest of the file that the library is made from, for its header and manifest."""
    updatable: bool = False
    """Whether the code must fit any blob of the same architecture."""

    def __post_init__(self) -> None:
        if self.updatable and self.storage is not Storage.BLOB:
            raise LinkError("--updatable keeps all that an update can change in a blob; add --storage blob")
        names = Counter(scope.name for scope in self.scopes)
        for name, count in names.items():
            if count > 1:
                raise LinkError(f"the memory scope {name!r} is declared twice")
        for pin in self.pins:
            if pin.scope not in names:
                hint = suggest(pin.scope, names)
                raise LinkError(f"the pin '{pin}' names a memory scope that is not declared{hint}")

    @property
    def writable_scopes(self) -> tuple[MemoryScope, ...]:
        """The last holds the workspace, and each of the others an extra pool."""
        return tuple(scope for scope in self.scopes if scope.writable)

    @property
    def blob_scope(self) -> MemoryScope | None:
        """An updatable blob lies in the last read-only scope, if there is one."""
        read_only = [scope for scope in self.scopes if not scope.writable]
        return read_only[-1] if self.updatable and read_only else None

    @classmethod
    def parse(
        cls,
        *,
        storage: str = "auto",
        interface: str = "plain",
        scopes: Iterable[str | MemoryScope] = (),
        pins: Iterable[str | Pin] | Mapping[str, str] = (),
    ) -> LinkOptions:
        """Options from text as users type it. Pins may also be a mapping from pattern to scope."""
        if isinstance(pins, Mapping):
            pins = [f"{pattern}={scope}" for pattern, scope in pins.items()]
        return cls(
            storage=Storage.parse(storage),
            interface=Interface.parse(interface),
            scopes=tuple(map(MemoryScope.parse, [scopes] if isinstance(scopes, str) else scopes)),
            pins=tuple(map(Pin.parse, [pins] if isinstance(pins, str) else pins)),
        )
