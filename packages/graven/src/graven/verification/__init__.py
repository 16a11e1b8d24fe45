"""Compares built C with the runtime of the model's own format."""

from graven.verification.differences import Difference
from graven.verification.entry import verifier_for, verify
from graven.verification.judging import SecondOpinion
from graven.verification.verifier import Verification, Verifier

__all__ = ["Difference", "SecondOpinion", "Verification", "Verifier", "verifier_for", "verify"]
