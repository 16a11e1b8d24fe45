"""Verifies a quantised TFLite model where TFLM, whose rounding it has, cannot be installed.

LiteRT rounds some operators otherwise. So it judges the model as imported with its own rounding, and the
library must have the bits of its graph, which differs from that one by the rounding alone.
"""

from __future__ import annotations

from dataclasses import replace

from graven.compilation import Request
from graven.files.models import Format, model_format
from graven.quantizing.settings import Quantizing
from graven.verification.references import TFLM, candidates
from graven_graph import BlockedModelError, Model
from graven_node import structural_equal

NOTE = (
    f"{TFLM.title} is not installed, and LiteRT rounds this model otherwise. "
    "So LiteRT was compared with a build that has --rounding litert."
)


def with_litert_rounding(request: Request) -> Request:
    return replace(request, importing=replace(request.importing, rounding="litert"))


def rounds_unlike_litert(request: Request, model: Model) -> bool:
    return not structural_equal(model.graph, with_litert_rounding(request).read_whole().graph)


def lacks_its_runtime(request: Request) -> bool:
    if TFLM.is_installed or model_format(request.path) is not Format.TFLITE:
        return False
    plain = replace(request, quantizing=Quantizing())
    model = plain.read_whole()
    if candidates(Format.TFLITE, model, request.importing.rounding)[0] is not TFLM:
        return False
    try:
        return rounds_unlike_litert(plain, model)
    except BlockedModelError:
        # It has a form of an operator that LiteRT lacks. The user's own options compile.
        raise TFLM.missing() from None
