"""Verifies a library of several sizes, through the entry point of each."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace

from graven.artifact import Artifact
from graven.compilation import Request
from graven.running.sample_inputs import Range
from graven.verification.verifier import Steps, Verification, Verifier


class SizesVerifier:
    """`verifier_of` takes the request for one size alone, and that size of the whole library."""

    def __init__(self, request: Request, verifier_of: Callable[[Request, Artifact], Verifier]) -> None:
        self._request, self._verifier_of = request, verifier_of
        self.artifact = request.compile(request.read())

    def verify(
        self,
        steps: Steps,
        input_range: Range | None,
        *,
        layers: bool,
        self_test: str | os.PathLike[str] | None,
    ) -> Verification:
        """Given inputs choose their size. A self-test is of the last size, and is written if all agree."""
        sizes = self.artifact.sizes
        if steps is not None and not isinstance(steps, int) and len(steps):
            sizes = (self.artifact.size_for(steps[0]),)
        results: list[Verification] = []
        for size in sizes:
            dims = size.size["dims"] if size.size else {}
            folder = self_test if size is sizes[-1] and all(each.agrees for each in results) else None
            verifier = self._verifier_of(self._request.at(dims), size)
            results.append(
                replace(verifier.verify(steps, input_range, layers=layers, self_test=folder), dims=dims)
            )
        if len(results) == 1:
            return results[0]
        return replace(next((each for each in results if not each.agrees), results[-1]), sizes=results)
