"""Reads the text of `--feed`."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from graven.errors import OptionError
from graven_graph.quantizer import FED_TYPES, Feed
from graven_runtime import suggest

_WORDS: dict[str, tuple[str, object]] = {
    **{str(each): ("dtype", each) for each in FED_TYPES},
    **dict.fromkeys(("channels-last", "nhwc"), ("channels", "last")),
    **dict.fromkeys(("channels-first", "nchw"), ("channels", "first")),
}
_NUMBERS = ("divide", "mean", "std")
_EXAMPLE = "image:uint8,channels-last,divide=255,mean=0.485,0.456,0.406,std=0.229,0.224,0.225"


def parse_feeds(given: Mapping[str, str] | Iterable[str]) -> dict[str, Feed]:
    """By the name of the input, which is empty if it was left out. The last colon ends it."""
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        pairs = [str(text).rpartition(":")[::2] for text in ([given] if isinstance(given, str) else given)]
    feeds: dict[str, Feed] = {}
    for name, settings in pairs:
        if name.strip() in feeds:
            raise OptionError(f"--feed is given twice for {name.strip()!r}")
        feeds[name.strip()] = _feed(settings)
    return feeds


def named_feeds(feeds: Mapping[str, Feed], inputs: Sequence[str]) -> dict[str, Feed]:
    """A model's only input need not be named."""
    if "" not in feeds:
        return dict(feeds)
    if len(inputs) != 1 or len(feeds) > 1:
        raise OptionError(f"--feed must start with the name of one of {list(inputs)}, as in {_EXAMPLE}")
    return {inputs[0]: feeds[""]}


def _feed(text: str) -> Feed:
    settings: dict[str, Any] = {}
    listing = None
    for item in re.findall(r"[^\s,=()\[\]]+", text.lower().replace("_", "-")):
        if item in _WORDS or item in _NUMBERS:
            key, value = _WORDS.get(item, (item, ()))
            if key in settings:
                raise OptionError(f"--feed {text!r} gives its {key} twice")
            settings[key], listing = value, key if item in _NUMBERS else None
        elif listing and re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", item):
            settings[listing] += (float(item),)
        else:
            hint = suggest(item, [*_WORDS, *_NUMBERS]) or f"; an example is {_EXAMPLE}"
            raise OptionError(f"--feed has no setting {item!r}{hint}")
    if not settings:
        raise OptionError(f"--feed needs settings, as in {_EXAMPLE}")
    for key in settings.keys() & set(_NUMBERS):
        least = -math.inf if key == "mean" else 0
        if not settings[key] or not all(least < number < math.inf for number in settings[key]):
            raise OptionError(f"--feed: {key} takes {'finite' if least else 'positive'} numbers")
    return Feed(**settings)
