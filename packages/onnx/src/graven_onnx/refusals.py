"""Why a node is blocked, and what its user can do."""

import onnx

from graven_onnx.registry import OPERATORS
from graven_runtime import suggest

RANDOM = (
    "Bernoulli",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
)
_SUPPLY_IT = "to supply it, see docs/extending.md"


def why_missing(domain: str, name: str, opset: int) -> str:
    registered = OPERATORS.all()
    if (domain, name) in registered:
        first = min(each.since for each in registered[domain, name])
        return f"it is supported from opset {first}, and the model has opset {opset}"
    if not domain and name in RANDOM:
        return "it is random, and compiled models are not; make its result an input"
    if name in ("CastMap", "DictVectorizer"):
        return "its input is a dictionary; export the model from the step after it"
    if onnx.defs.has(name, domain):
        return f"it is not supported; {_SUPPLY_IT}"
    if domain:
        return f'unknown in the domain "{domain}"; {_SUPPLY_IT}'
    return f"ONNX has no such operator{suggest(name, [known for _, known in registered])}"
