"""Matches the names of machines as people type them, without ever taking one machine for another."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

from .errors import TargetError

_MODEL = re.compile(r"[a-z]?\d.*")
"""What tells one machine from its relatives: the `m4` of `cortex-m4`, or the `p32c3` of `esp32c3`."""
_LEAST_LIKENESS = 5 / 6
"""One slip in six letters. Names that differ more, as Braswell and Broadwell do, may be other machines."""


def unpunctuated(name: str) -> str:
    """The same for `ESP32-C3` and `esp32c3`, or for `Cortex_M0+` and `cortex-m0plus`."""
    return re.sub(r"[-_ ]", "", name.lower()).replace("+", "plus")


def unknown_machine(what: str, name: str, known: Iterable[str]) -> TargetError:
    """Hints only at another spelling of the same model, because code for a similar one may fault."""
    names, shown = sorted(known), name[:80]
    by_letters = {unpunctuated(each): each for each in names}
    hint = "."
    for reading in _readings(unpunctuated(shown)):
        same_model = [each for each in by_letters if _model(each) == _model(reading)]
        if nearest := get_close_matches(reading, same_model, n=1, cutoff=_LEAST_LIKENESS):
            hint = f"; did you mean {by_letters[nearest[0]]!r}?"
            break
    return TargetError(f"unknown {what} {shown!r}{hint} Valid: {', '.join(names)}")


def _readings(typed: str) -> list[str]:
    """As it stands; as a bare `m4`; without the F of Cortex-M4F; and with a digit that was struck twice."""
    return [typed, f"cortex{typed}", re.sub(r"(m\d+)f$", r"\1", typed), re.sub(r"(m(\d))\2$", r"\1", typed)]


def _model(name: str) -> str | None:
    found = _MODEL.search(name)
    return found[0] if found else None
