"""Named arrays into C or object data, with placement and lookup."""

from graven_linker.assembling import assemble, embed
from graven_linker.build_files import Build
from graven_linker.drafts import draft_folder
from graven_linker.errors import LinkError, OutputError
from graven_linker.files import Contents
from graven_linker.layout import Linked, align_up
from graven_linker.library import Library
from graven_linker.linking import append_to_blob, link
from graven_linker.manifest import MANIFEST_FORMAT, port_entries
from graven_linker.manifest_types import (
    BlobEntry,
    BufferEntry,
    LayerEntry,
    LayerTasks,
    Manifest,
    MissedKernelEntry,
    ParameterEntry,
    PoolEntry,
    PortEntry,
    QuantizationEntry,
    SizeEntry,
    StreamingEntry,
    TensorEntry,
)
from graven_linker.options import Interface, LinkOptions, Pin, Storage
from graven_linker.parameter import DeferredArray, Parameter
from graven_linker.placement import list_largest

__all__ = [
    "MANIFEST_FORMAT",
    "BlobEntry",
    "BufferEntry",
    "Build",
    "Contents",
    "DeferredArray",
    "Interface",
    "LayerEntry",
    "LayerTasks",
    "Library",
    "LinkError",
    "LinkOptions",
    "Linked",
    "Manifest",
    "MissedKernelEntry",
    "OutputError",
    "Parameter",
    "ParameterEntry",
    "Pin",
    "PoolEntry",
    "PortEntry",
    "QuantizationEntry",
    "SizeEntry",
    "Storage",
    "StreamingEntry",
    "TensorEntry",
    "align_up",
    "append_to_blob",
    "assemble",
    "draft_folder",
    "embed",
    "link",
    "list_largest",
    "port_entries",
]
