"""JSON that any parser reads, for manifests and for the results of commands."""

import json
import math
from collections.abc import Mapping
from typing import Any


def json_text(document: Mapping[str, object]) -> str:
    """JSON has no number for NaN or infinity, so they become the strings that `float` reads."""
    return json.dumps(_plain(document), indent=2) + "\n"


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value
