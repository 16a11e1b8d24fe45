"""Decides whether the C's values are right. Where they are not the reference's, it finds out which is off.

One difference early in a model moves everything after it. So the reference is run again with the tensors at
which the sides may part *pinned* to the C's values, and each stretch of the model is judged on equal inputs.
What still differs goes to the second opinions, none of which comes from Graven's importers.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

import numpy as np

from graven.errors import VerificationError
from graven.reference_runtimes.query import Form
from graven.running.ports import Array
from graven.verification.conditioning import MOST_ACCURATE, NOISE_MARGIN, rounding_allowances
from graven.verification.differences import Comparison, largest_errors
from graven.verification.references import FLOAT64, ONNX, REAL_VALUED, TFLM, XNNPACK, Reference
from graven.verification.ties import Choice
from graven.verification.trial import Trial, Values
from graven_runtime import GravenError

Side: TypeAlias = Literal["c", "reference", "both", "neither"]


@dataclass(frozen=True)
class SecondOpinion:
    """On one tensor."""

    name: str
    title: str
    tensor: str
    sides_with: Side
    c_error: float
    reference_error: float
    """How far each side is from it, at most."""


@dataclass
class Judgement:
    comparisons: dict[str, Comparison]
    """If the C is right, with the values that show it, and otherwise with the reference's."""
    wrong: dict[str, Comparison] = field(default_factory=dict)
    """The differences that nothing explains, also those of inner tensors."""
    first_wrong_step: int = 0
    opinions: list[SecondOpinion] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def judge(trial: Trial, found: Values, expected: Values) -> Judgement:
    comparisons = {
        name: Comparison.of(name, trial.roles.tolerance(name), rows, expected[name])
        for name, rows in found.items()
    }
    disputed = {name: each for name, each in comparisons.items() if not each.agrees}
    if not disputed:
        return Judgement(comparisons)
    dispute = _Dispute(trial, comparisons, disputed)
    dispute.resolve()
    if not dispute.open:
        comparisons |= {name: each for name, each in dispute.settled.items() if name in disputed}
    return Judgement(comparisons, dispute.open, dispute.first_open_step, dispute.opinions, dispute.notes)


class _Dispute:
    """Holds only the steps that differ. A tensor goes from `open` to `settled` if something backs the C."""

    def __init__(self, trial: Trial, outputs: dict[str, Comparison], disputed: dict[str, Comparison]) -> None:
        steps = np.flatnonzero(sum(each.differing for each in disputed.values())).tolist()
        self._trial, self._steps = trial.narrowed(steps)
        self._roles, self._outputs = trial.roles, outputs
        self._disputed = disputed
        """The outputs that differed at first, with all their steps."""
        self._found = {name: each.found[self._steps] for name, each in outputs.items()}
        """The C's values."""
        self._pinned: Values = {}
        """Those of them that every answer was made to use."""
        self._answers = {trial.reference: {name: outputs[name].expected[self._steps] for name in disputed}}
        """The values of each reference that has been asked."""
        self.open = dict(disputed)
        self.settled: dict[str, Comparison] = {}
        self.opinions: list[SecondOpinion] = []
        self.notes: list[str] = []

    @property
    def first_open_step(self) -> int:
        firsts = {name: int(np.argmax(each.differing > 0)) for name, each in self.open.items()}
        return min((n if name in self._disputed else self._steps[n] for name, n in firsts.items()), default=0)

    def resolve(self) -> None:
        self._judge_on_equal_inputs()
        if not self.open:
            self._note_inconsistency()
        for opinion in self._trial.second_opinions:
            if self.open:
                self._consult(opinion)
        self._allow_for_conditioning()
        if not self.open:
            self.opinions = [each for each in self.opinions if each.sides_with in ("c", "both")]
            self._note_ties()

    def _judge_on_equal_inputs(self) -> None:
        """Pins the labels first, so that their scores are still the reference's own, and then all it can."""
        pinnable = self._roles.pinnable_before(list(self._disputed))
        choices = [name for name in pinnable if isinstance(self._roles.ties.get(name), Choice)]
        try:
            if choices:
                self._pin(choices)
            if self.open and pinnable != choices:
                self._pin(pinnable)
        except GravenError as error:
            self.notes.append(f"Ties could not be told from faults: {error}")

    def _pin(self, names: list[str]) -> None:
        """Starts again from the reference's view of these tensors and of the disputed ones."""
        self._found |= self._trial.run_c([name for name in names if name not in self._found])
        pinned, judged = {name: self._found[name] for name in names}, [*names, *self._disputed]
        reference = self._trial.reference
        answer = self._trial.ask(reference, self._with_sources(judged), pinned)
        self._pinned, self._answers, self.settled = pinned, {reference: answer}, {}
        self.open = {name: self._compared(name, answer[name]) for name in judged}
        for name in list(self.open):
            self._weigh(name, reference)

    def _consult(self, opinion: Reference) -> None:
        """Asks it about every open tensor, and records whose side it takes."""
        names = list(self.open)
        try:
            answer = self._trial.ask(opinion, self._with_sources(names), self._pinned)
        except VerificationError as error:
            self.notes.append(f"No second opinion: {error}")
            return
        self._answers[opinion] = answer
        if opinion is ONNX and FLOAT64 in self._answers:
            return  # Its float32 only shows how much rounding moves the result.
        for name in names:
            backs_c, backs_reference = self._weigh(name, opinion), self._backs_reference(name, opinion)
            if backs_c:
                self._record(opinion, name, "both" if backs_reference else "c")
            else:
                self._record(opinion, name, "reference" if backs_reference else "neither")

    def _record(self, source: Reference, name: str, side: Side) -> None:
        theirs, first = self._answers[source][name], self._answers[self._trial.reference][name]
        errors = _gap(self._found[name], theirs), _gap(first, theirs)
        self.opinions.append(SecondOpinion(source.name, source.title, name, side, *errors))

    def _weigh(self, name: str, source: Reference) -> bool:
        """Settles the tensor if this reference's answer backs the C."""
        answer, ours, tie = self._answers[source], self._found[name], self._roles.ties.get(name)
        if name in self._pinned and tie and source is not REAL_VALUED:
            is_right = tie.explains(ours, answer[name], answer)
        elif self._has_fixed_bits(name) and source is not self._trial.reference:
            is_right = self._is_mistake_of_reference(name, source)
        else:
            return self._settle(self._compared(name, answer[name]), source)
        return is_right and self._settle(self._compared(name, ours), source)

    def _settle(self, comparison: Comparison, source: Reference) -> bool:
        """Closes the tensor's case if the comparison agrees."""
        if comparison.agrees:
            self.settled[comparison.name] = comparison
            del self.open[comparison.name]
        elif source in MOST_ACCURATE:
            self.open[comparison.name] = comparison  # The better measure of the C's error.
        return comparison.agrees

    def _has_fixed_bits(self, name: str) -> bool:
        """Whether the format fixes how it is rounded, as for a quantised TFLite tensor."""
        return self._roles.is_quantized(name) and not self._roles.tolerance(name).allowed_steps

    def _is_mistake_of_reference(self, name: str, source: Reference) -> bool:
        """The C must round as the reference does, so only an error of more than a step excuses it."""
        ours, first = self._found[name], self._answers[self._trial.reference][name]
        theirs, real = self._answers[source][name], self._answers.get(REAL_VALUED, {}).get(name)
        if source is REAL_VALUED:
            # Where the sides are equal, neither is the nearer.
            ours_off, first_off = (
                _gap(np.where(ours != first, each, theirs), theirs) for each in (ours, first)
            )
            is_near = _gap(ours, theirs) <= self._roles.steps_from_real(name)
            return is_near and first_off > max(1, 2 * ours_off - 1)
        if not np.array_equal(ours, theirs):
            return False
        if source.form is Form.CONVERTED_SCALES:
            return True  # It rounds as the reference does.
        if source is TFLM and self._trial.request.importing.rounding == "tflm":
            return True  # LiteRT only stood in for it, and rounds in its own way.
        return _gap(first, theirs) > 1 and (real is None or _gap(ours, real) < _gap(first, real))

    def _backs_reference(self, name: str, source: Reference) -> bool:
        """For the report only: whether the reference is near this answer too, or nearer than the C."""
        first, theirs = self._answers[self._trial.reference][name], self._answers[source][name]
        if self._roles.is_quantized(name):
            gap = _gap(first, theirs)
            return gap <= 1 and (name in self.settled or gap < _gap(self._found[name], theirs))
        return Comparison.of(name, self._roles.tolerance(name), first, theirs).agrees

    def _allow_for_conditioning(self) -> None:
        """Where rounding alone moves the references by more than is allowed, the C may move as well."""
        names = [name for name, each in self.open.items() if each.tolerance.is_float_rounding]
        # No other runtime has MediaPipe's operators, but XNNPACK's own noise can be measured all the same.
        may_allow = self._trial.second_opinions or self._trial.reference is XNNPACK
        if not (names and may_allow):
            return
        try:
            best, allowances = rounding_allowances(self._trial, self._answers, names, self._pinned)
        except VerificationError:
            return  # Nothing speaks for a wider allowance.
        for name, allowance in allowances.items():
            comparison = self._compared(name, self._answers[best][name])
            allowed, rows = comparison.allowed.copy(), self._steps if name in self._disputed else slice(None)
            allowed[rows] = np.maximum(allowed[rows], allowance)
            if self._settle(replace(comparison, allowed=allowed), best):
                self._record(best, name, "both")
        if not self.open:
            self.notes.append(
                f"The model is ill-conditioned: rounding alone moves a runtime's results by about as much, "
                f"so the C is allowed {NOISE_MARGIN} times that."
            )

    def _note_inconsistency(self) -> None:
        """If the reference has the C's value at every pin, it contradicts its own run of the whole model."""
        reference = self._trial.reference
        if all(np.array_equal(rows, self._answers[reference][name]) for name, rows in self._pinned.items()):
            title = f"{reference.title}, run layer by layer"
            for name, whole in self._disputed.items():
                theirs = self._answers[reference][name]
                errors = _gap(self._found[name], theirs), _gap(whole.expected[self._steps], theirs)
                self.opinions.append(SecondOpinion("layers", title, name, "c", *errors))

    def _note_ties(self) -> None:
        """Counts the pinned values that a tie explains, and no second opinion."""
        first, by_others = self._answers[self._trial.reference], {each.tensor for each in self.opinions}
        tied = [name for name in self._pinned if name in self._roles.ties and name not in by_others]
        if count := sum(np.count_nonzero(first[name] != self._found[name]) for name in tied):
            ties = "1 tie" if count == 1 else f"{count:,} ties"
            self.notes.append(f"The C broke {ties} the other way; the reference was made to follow it.")

    def _compared(self, name: str, theirs: Array) -> Comparison:
        """A disputed output comes with all its steps, and the reference's values in those that agreed."""
        if name not in self._disputed:
            return Comparison.of(
                name, self._roles.tolerance(name, is_output=False), self._found[name], theirs
            )
        whole = self._outputs[name]
        expected = whole.expected.astype(np.result_type(whole.expected, theirs))
        expected[self._steps] = theirs
        return Comparison.of(name, whole.tolerance, whole.found, expected)

    def _with_sources(self, names: Sequence[str]) -> list[str]:
        """With the tensors that show whether they tie."""
        ties = (self._roles.ties.get(name) for name in names)
        return [*names, *(tie.source for tie in ties if tie and tie.source)]


def _gap(ours: Array, theirs: Array) -> float:
    """The largest error in any step."""
    return float(largest_errors(ours, theirs).max())
