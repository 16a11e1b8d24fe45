"""The keys of `N.json` and their types. docs/generated-library.md says what each means."""

from typing import Any, NotRequired, TypedDict


class TensorEntry(TypedDict):
    name: str
    c_name: str
    shape: list[int]
    dtype: str
    bytes: int


class QuantizationEntry(TypedDict):
    scales: list[float]
    zero_points: list[int]
    axis: int | None


class PortDetails(TypedDict, total=False):
    """An output has these if its elements stand for strings, or its length depends on the data."""

    class_names: list[str]
    counted_axis: int


class PortEntry(TensorEntry, PortDetails):
    """An input or an output."""

    quantization: QuantizationEntry | None


class ParameterPlace(TypedDict, total=False):
    """A parameter has an `offset` if it is in the blob, and otherwise a `symbol`."""

    symbol: str
    offset: int


class ParameterEntry(TensorEntry, ParameterPlace):
    id: int
    alignment: int
    scope: str | None


class PoolEntry(TypedDict):
    name: str
    c_name: str
    bytes: int
    alignment: int


class BlobTraits(TypedDict, total=False):
    updatable: bool
    """Present with `--updatable`. `N_reset` and the helpers that quantise then take the blob."""


class BlobEntry(BlobTraits):
    file: str
    format: int
    bytes: int
    alignment: int
    byte_order: str
    layout_hash: str


class MissedKernelEntry(TypedDict):
    """A faster kernel that declined a layer."""

    kernel: str
    reason: str


class LayerTasks(TypedDict, total=False):
    """A layer has these if `N_run_parallel` splits it."""

    tasks: int


class LayerEntry(LayerTasks):
    name: str
    kernel: str
    operation: NotRequired[str]
    shape: list[int]
    elements: NotRequired[int]
    computes_floats: NotRequired[bool]
    macs: int
    parameter_bytes: int
    live_bytes: int
    missed: NotRequired[list[MissedKernelEntry]]


class BufferEntry(TypedDict):
    name: str
    kind: str
    scope: str | None
    offset: int
    bytes: int
    first_layer: int
    last_layer: int


class StreamedInputEntry(TypedDict):
    name: str
    position: int
    axis: int
    hop: int
    window: int
    kept_bytes: int
    better_hop: int | None


class StreamedLayerEntry(TypedDict):
    name: str
    incremental: bool
    computed: int
    positions: int
    kept_bytes: int
    reason: str | None


class StreamingEntry(TypedDict):
    inputs: list[StreamedInputEntry]
    layers: list[StreamedLayerEntry]


class SizeEntry(TypedDict):
    """One size of a library that has several."""

    name: str
    dims: dict[str, int]
    entry: str
    inputs: list[PortEntry]
    outputs: list[PortEntry]
    first_layer: int
    layers: list[LayerEntry]
    buffers: list[BufferEntry]


class LinkEntry(TypedDict):
    """Of the server that answers a serial port."""

    bytes: int
    identity: str


class ManifestAdditions(TypedDict, total=False):
    """The keys that the layers above the linker add, and the one that saving adds."""

    layers: list[LayerEntry]
    buffers: list[BufferEntry]
    calibration: dict[str, Any]
    streaming: StreamingEntry
    threads: int
    sizes: list[SizeEntry]
    external_data_sha256: dict[str, str]
    link: LinkEntry
    package: str
    files: dict[str, str]


class Manifest(ManifestAdditions):
    format: int
    generator: str
    graven_version: str
    model_sha256: str | None
    name: str
    target: str
    optimization: str
    cflags: list[str]
    interface: str
    storage: str
    workspace_bytes: int
    workspace_alignment: int
    state_bytes: int
    parameter_bytes: int
    inputs: list[PortEntry]
    outputs: list[PortEntry]
    pools: list[PoolEntry]
    blob: BlobEntry | None
    parameters: list[ParameterEntry]
