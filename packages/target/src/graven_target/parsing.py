"""From the text of a target (a tag, JSON or a target string) to the dict that describes it."""

import json
from typing import Any

from .errors import TargetError
from .kind import TargetKind, get_kind, list_kinds
from .machine_names import unknown_machine, unpunctuated
from .options import read_value
from .syntax import read_options, split, unquote
from .tags import list_tags, tag_config

MAX_TEXT_LENGTH = 65536


def read_description(text: str) -> dict[str, Any]:
    if len(text) > MAX_TEXT_LENGTH:
        raise TargetError(f"a target of {len(text)} characters is past the limit of {MAX_TEXT_LENGTH}")
    text = text.lstrip()
    if text.startswith("{"):
        return _read_json(text)
    words = split(text, r"\s")
    if not words:
        raise TargetError(f"the target is empty; give one of {', '.join(list_tags())}")

    name = words[0].lower()
    if name not in (tags := list_tags()) and name not in list_kinds():
        name = next((tag for tag in tags if unpunctuated(tag) == unpunctuated(name)), name)
    config = tag_config(name)
    if config is None:
        if name not in list_kinds():
            unknown = unknown_machine("target", words[0], [*list_tags(), *list_kinds()])
            raise TargetError(f'{unknown}. For a core that has no tag, give "c -mcpu=CORE"')
        config = {"kind": name}
    elif len(words) == 1:
        # With further options it is no longer the target that the tag names.
        config["tag"] = name
    return config | _read_options(kind_of(config), words[1:])


def kind_of(config: dict[str, Any]) -> TargetKind:
    name = config.get("kind")
    if not isinstance(name, str):
        raise TargetError('a target needs the name of its kind, as in {"kind": "c"}')
    return get_kind(name.strip().lower())


def _read_options(kind: TargetKind, words: list[str]) -> dict[str, Any]:
    return {
        name: unquote(text) if name == "host" else read_value(text, kind.option(name).type, name)
        for name, text in read_options(words).items()
    }


def _read_json(text: str) -> dict[str, Any]:
    try:
        config: dict[str, Any] = json.loads(text, object_pairs_hook=_without_repeats)
    except ValueError as error:
        raise TargetError(f"the target starts with '{{' but is not valid JSON: {error}") from None
    return config


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for name, value in pairs:
        if name in members:
            raise ValueError(f"{name[:80]!r} is given twice")
        members[name] = value
    return members
