"""`graven.verify`, and the verifier that suits a request."""

from __future__ import annotations

import os
from typing import Unpack

from graven.artifact import Artifact
from graven.compilation import Request
from graven.link.serial_port import PortLike, SerialPort
from graven.options import Options
from graven.running.sample_inputs import Range
from graven.verification.converted import ConvertedVerifier
from graven.verification.rounding import lacks_its_runtime
from graven.verification.sizes import SizesVerifier
from graven.verification.verifier import Steps, Verification, Verifier
from graven_target import TargetLike
from graven_toolchain import BuildOptions


def verify(
    path: str | os.PathLike[str],
    target: TargetLike = "native",
    *,
    steps: Steps = None,
    input_range: Range | None = None,
    reference: str | None = None,
    tolerance: float | None = None,
    layers: bool = False,
    self_test: str | os.PathLike[str] | None = None,
    build: BuildOptions | None = None,
    port: PortLike | None = None,
    **options: Unpack[Options],
) -> Verification:
    """Compares the built C with the format's own runtime. A mismatch is a result, not an error."""
    serial_port = None if port is None else SerialPort.parse(port)
    verifier = verifier_for(Request.parse(path, target, options), build, reference, tolerance, serial_port)
    return verifier.verify(steps, input_range, layers=layers, self_test=self_test)


def verifier_for(
    request: Request,
    build: BuildOptions | None,
    reference: str | None,
    tolerance: float | None,
    port: SerialPort | None = None,
) -> Verifier | SizesVerifier:
    def of_one_size(own: Request, size: Artifact | None = None) -> Verifier:
        has_no_runtime = own.quantizing.changes_model or (reference is None and lacks_its_runtime(own))
        kind = ConvertedVerifier if has_no_runtime else Verifier
        return kind(own, build, reference, tolerance, size, port)

    return SizesVerifier(request, of_one_size) if request.sizes else of_one_size(request)
