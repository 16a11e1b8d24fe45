"""The parts of a refusal's advice."""

import sys

import pytest

from graven_runtime import shell_word


@pytest.mark.parametrize(
    ("system", "text", "word"),
    [
        ("linux", "a;b", "'a;b'"),
        ("win32", "serving/x:0=N", "serving/x:0=N"),
        ("win32", "x=1,3", '"x=1,3"'),
        ("win32", "conv;it's a&b", '"conv;it\'s a&b"'),
        ("win32", "$(x) it's", "'$(x) it''s'"),
        ("win32", "", '""'),
    ],
)
def test_advice_is_quoted_for_the_systems_shell(system, text, word, monkeypatch):
    monkeypatch.setattr(sys, "platform", system)
    assert shell_word(text) == word
