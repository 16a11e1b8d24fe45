"""Weights that lie in files beside the model."""

from collections.abc import Mapping

from graven_graph import Array, ModelError
from graven_graph.frontend import DataFiles


class ExternalData(DataFiles):
    def read(self, entries: Mapping[str, str], size: int) -> Array:
        """The `size` bytes that a tensor's `external_data` entries point to."""
        location = entries.get("location", "")
        offset, length = entries.get("offset", "0").strip(), entries.get("length", str(size)).strip()
        if not (offset.isdecimal() and length.isdecimal() and int(length) == size):
            raise ModelError(f"it has {size} bytes, not {length!r} at offset {offset!r} of {location!r}")
        return self.span(location, int(offset), size)
