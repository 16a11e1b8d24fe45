"""Breaks long lines of generated C where a person would: at the loosest operator, outside parentheses."""

from __future__ import annotations

import re
from itertools import pairwise
from typing import NamedTuple

WIDTH = 110
_STEP = "    "
_CONTINUATION = " \\"

# Literals and comments are matched only so that nothing inside them is taken for an operator.
_TEXT = r""" "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])' | /\*.*?\*/ | [ ]?//.* """
_TOKEN = re.compile(
    rf"(?P<text>{_TEXT}) | [(\[{{}}\])] | [;,][ ] | [ ][-+*/%&|^<>=!?:]{{1,2}}[ ]", re.VERBOSE
)
# A bracket that does more than group: of a list, an index, arguments, or the operand of a cast.
_OPENING = re.compile(r"(?:[\[{]|(?<=\w)\(|(?<=\))\((?![\w *]+\)))(?!$)")
# Converters join scopes with `/`, and the names of fused operators with `;`.
_COMMENT_WORD = re.compile(r"[^ ;/]{1,64}[ ;/]{0,4}|.")
_LOOSEST_FIRST = ("(", ";", ",", "= +=", "? :", "||", "&&", "|", "^", "&", "== != < <= > >=", "<< >>", "+ -")
_RANKS = {symbol: rank for rank, symbols in enumerate(_LOOSEST_FIRST) for symbol in symbols.split()}


class _Break(NamedTuple):
    position: int
    """Where the next line would start."""
    depth: int
    symbol: str

    @property
    def tightness(self) -> tuple[int, int]:
        return self.depth, _RANKS.get(self.symbol, len(_LOOSEST_FIRST))


def wrapped(text: str) -> str:
    """The same C in lines of `WIDTH` columns, but for a string literal or a name that is longer itself."""
    lines, is_continued = [], False
    for line in text.split("\n"):
        lines.append(line if len(line) <= WIDTH or is_continued or line.endswith("\\") else _wrapped(line))
        is_continued = line.endswith("\\")
    return "\n".join(lines)


def _wrapped(line: str) -> str:
    code = line.lstrip()
    indent = line[: len(line) - len(code)]
    if code.startswith("/*") and code.find("*/") == len(code) - 2:
        return _wrapped_comment(code.removesuffix("*/"), indent)
    is_directive = code.startswith("#")
    layout = _Layout(code, indent, WIDTH - len(_CONTINUATION) * is_directive)
    return (_CONTINUATION * is_directive + "\n").join(layout.lines)


def _wrapped_comment(opened: str, indent: str) -> str:
    """Later lines start with spaces, so even a line that ends in a backslash cannot join up a `*/`."""
    lines = [indent]
    for word in _COMMENT_WORD.findall(opened):
        if len(lines[-1] + word.rstrip()) > WIDTH - len(" */"):
            lines.append(f"{indent}   ")
        lines[-1] += word
    return "\n".join(line.rstrip() for line in lines) + " */"


def _breaks(code: str) -> list[_Break]:
    """After a separator, a binary operator, or an opening bracket."""
    found, depth = [], 0
    for token in _TOKEN.finditer(code):
        symbol = token[0].strip()
        if symbol in ("(", "[", "{"):
            depth += 1
            if _OPENING.match(code, token.start()):
                found.append(_Break(token.end(), depth, "("))
        elif symbol in (")", "]", "}"):
            depth -= 1
        elif not token["text"]:
            found.append(_Break(token.end(), depth, symbol))
    return found


class _Layout:
    def __init__(self, code: str, indent: str, width: int) -> None:
        self._code, self._width = code, width
        self.lines = [indent]
        self._place(0, len(code), _breaks(code), indent + _STEP)

    def _fits(self, before: str, start: int, end: int) -> bool:
        return len(before) + len(self._code[start:end].rstrip()) <= self._width

    def _place(self, start: int, end: int, breaks: list[_Break], indent: str) -> None:
        """Adds a stretch of the code to the last line. Lines that start within it get `indent`."""
        if not breaks or self._fits(self.lines[-1], start, end):
            self.lines[-1] += self._code[start:end]
            return
        loosest = min(breaks, key=lambda each: each.tightness)
        inner: list[list[_Break]] = [[]]
        cuts = []
        for each in breaks:
            if each.tightness == loosest.tightness:
                cuts.append(each.position)
                inner.append([])
            else:
                inner[-1].append(each)
        for (first, last), within in zip(pairwise([start, *cuts, end]), inner, strict=True):
            # A value that needs several lines anyway starts beside its `=`.
            stays = loosest.symbol == "=" and not self._fits(indent, first, last)
            if first > start and not stays and not self._fits(self.lines[-1], first, last):
                self.lines[-1] = self.lines[-1].rstrip()
                self.lines.append(indent)
            goes_deeper = loosest.symbol not in ("=", "(") and len(indent) < self._width // 2
            self._place(first, last, within, indent + _STEP * goes_deeper)
