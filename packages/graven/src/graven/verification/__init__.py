"""Compares built C with the runtime of the model's own format."""

from graven.verification.differences import Difference
from graven.verification.judging import SecondOpinion
from graven.verification.verifier import Verification, Verifier, verify

__all__ = ["Difference", "SecondOpinion", "Verification", "Verifier", "verify"]
