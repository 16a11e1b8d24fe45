"""The list of supported operators, for the manual."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import onnx

from graven_onnx.refusals import RANDOM
from graven_onnx.registry import OPERATORS
from graven_onnx.schemas import find_schema

Source: TypeAlias = Literal["graven", "standard", "user"]


@dataclass(frozen=True, order=True)
class SupportedOperator:
    domain: str
    name: str
    source: Source
    """Who decomposes it: Graven, the function body that ONNX defines it by, or only a user's function."""


def supported_operators() -> list[SupportedOperator]:
    """In order of domain and name, with those of installed plug-ins."""
    sources: dict[tuple[str, str], Source] = {}
    for each in onnx.defs.get_all_schemas():
        schema = find_schema(each.domain, each.name, each.since_version)
        if schema and schema.has_body and each.name not in RANDOM:
            sources[each.domain, each.name] = "standard"
    for key, versions in OPERATORS.all().items():
        is_own = any(each.is_built_in for each in versions)
        sources[key] = "graven" if is_own else sources.get(key, "user")
    return sorted(SupportedOperator(*key, source) for key, source in sources.items())
