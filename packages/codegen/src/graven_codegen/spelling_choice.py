"""Chooses among the spellings that a target has for a call."""

from __future__ import annotations

from graven_codegen.forms import Definition, Form, Spelling, spellings_of
from graven_codegen.opaque_vectors import opaque_vectors_of
from graven_codegen.vector_forms import GNU_SPELLINGS
from graven_ir import Call, get_operation
from graven_target import Target


class SpellingChoice:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._unfit = GNU_SPELLINGS if opaque_vectors_of(target) else set()
        self._ranked: dict[str, list[Spelling]] = {}

    def __call__(self, call: Call) -> Form | Definition | None:
        """The first that is offered, or else the portable definition. None leaves only lane by lane."""
        if call.op not in self._ranked:
            ranked = spellings_of(call.op, self._target)
            self._ranked[call.op] = [each for each in ranked if each not in self._unfit]
        offers = (spell(call, self._target.features) for spell in self._ranked[call.op])
        return next(filter(None, offers), get_operation(call.op).definition)
