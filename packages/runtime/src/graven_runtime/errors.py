"""The root of Graven's exceptions, and the parts of their advice."""

import re
import shlex
import sys
from collections.abc import Iterable
from difflib import get_close_matches


class GravenError(Exception):
    """A refusal: its message names the cause, and is fit to show without a traceback."""

    def __str__(self) -> str:
        # KeyError, which some subclasses mix in, would put the message in quotes.
        return Exception.__str__(self)


class RegistryError(GravenError, ValueError):
    """A name is already taken in a registry, or is not in it."""


def suggest(name: str, known: Iterable[str]) -> str:
    """The clause `; did you mean 'x'?` for the known name nearest to `name`, or nothing."""
    nearest = get_close_matches(name[:200], list(known), n=1)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""


def shell_word(text: str) -> str:
    """The text as one word of a command that the user may paste into this system's shell."""
    if sys.platform != "win32":
        return shlex.quote(text)
    if re.fullmatch(r"[\w./:=+-]+", text):
        return text
    # Only double quotes suit both cmd and PowerShell. Where one would expand the text, PowerShell is served.
    if re.search(r'[$`%"\u201c-\u201e]|\\$', text):
        return "'" + re.sub(r"['\u2018-\u201b]", r"\g<0>\g<0>", text) + "'"
    return f'"{text}"'
