"""Names, shares, aligns and places parameters. Nothing is written until the library is saved."""

from __future__ import annotations

import hashlib
from collections.abc import Container, Hashable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from graven_codegen import Namespace, check_library_name
from graven_linker.blob import blob_bytes, lay_out_blob
from graven_linker.errors import LinkError
from graven_linker.layout import Linked, Slot, StoredArray
from graven_linker.options import LinkOptions, Storage
from graven_linker.parameter import Parameter
from graven_linker.placement import assign_devices, list_largest, place
from graven_target import MemoryScope, Target, TargetLike, VirtualDevice

# The most bytes for which each form is chosen. Firmware keeps the form that any tool reads for longer.
_TYPED_LIMIT, _TYPED_LIMIT_BARE_METAL, _STRING_LIMIT = 64 << 10, 1 << 20, 8 << 20
_LARGEST_TABLE = 2048
"""In bytes. A longer vector is taken for packed weights."""


def link(
    name: str,
    parameters: Iterable[Parameter],
    target: TargetLike = "portable",
    options: LinkOptions | None = None,
    *,
    alignment: int = 1,
    resident: Container[Parameter] = (),
) -> Linked:
    """Decides how and where each parameter is stored, at `alignment` or more. Its id is its position.

    `resident` parameters never go into a blob: code that is not given the blob reads them.
    """
    check_library_name(name)
    target, options = Target.parse(target), options or LinkOptions()
    distinct = list(dict.fromkeys(parameters))
    _check_address_space(distinct, target)
    storage = _choose_storage(distinct, target) if options.storage is Storage.AUTO else options.storage
    devices = assign_devices(distinct, options.pins, target)
    names = Namespace()
    c_names = [f"{name}_param_{names.claim(parameter.label)}" for parameter in distinct]
    requested = target.options.get("constants-byte-alignment")
    alignment = max(alignment, requested if isinstance(requested, int) else 1)

    shared: dict[Hashable, StoredArray] = {}
    holders = []
    for parameter, c_name, device in zip(distinct, c_names, devices, strict=True):
        scope, form = _scope_of(device, options), storage
        if storage is Storage.BLOB and (parameter in resident or _leaves_blob(scope, options)):
            form = Storage.TYPED
        elif options.storage is Storage.AUTO and form is Storage.STRING and parameter.bytes <= _LARGEST_TABLE:
            form = Storage.TYPED  # After a string's NUL, an aligned table would need a whole vector more.
        array = _array_of(parameter, c_name, options.blob_scope if form is Storage.BLOB else scope, form)
        origin = _origin_of(parameter) if options.updatable else None
        array = shared.setdefault((array.digest, parameter.word, array.scope, form, origin), array)
        array.alignment = max(array.alignment, alignment, _useful_alignment(parameter))
        holders.append(array)

    arrays = list(shared.values())
    scope_bytes = place([array for array in arrays if not array.in_blob], options)
    for array in arrays:
        array.alignment = max(array.alignment, (array.scope and array.scope.alignment) or 1)
    # In falling order of alignment, the least is lost to padding.
    arrays.sort(key=lambda array: -array.alignment)
    lay_out_blob([array for array in arrays if array.in_blob])
    slots = {}
    for index, (parameter, array) in enumerate(zip(distinct, holders, strict=True)):
        placed = VirtualDevice(memory_scope=array.scope.name if array.scope else None)
        slots[parameter] = Slot(index, c_names[index], array, devices[index].default(placed))
    linked = Linked(
        name=name,
        target=target,
        options=options,
        storage=storage,
        slots=slots,
        arrays=tuple(arrays),
        scope_bytes=scope_bytes,
    )
    _check_room_for_blob(linked)
    return linked


def append_to_blob(linked: Linked, parameters: Iterable[Parameter]) -> Linked:
    """With more parameters at the end of the blob, which no pin moves and no other parameter shares."""
    slots, arrays, scope = dict(linked.slots), list(linked.arrays), linked.options.blob_scope
    prefix = f"{linked.name}_param_"
    names = Namespace(slot.c_name.removeprefix(prefix) for slot in slots.values())
    for parameter in parameters:
        array = _array_of(parameter, prefix + names.claim(parameter.label), scope, Storage.BLOB)
        device = VirtualDevice(memory_scope=scope.name if scope else None)
        slots[parameter] = Slot(len(slots), array.symbol, array, device)
        arrays.append(array)
    lay_out_blob([array for array in arrays if array.in_blob])
    extended = replace(linked, slots=slots, arrays=tuple(arrays))
    _check_room_for_blob(extended)
    return extended


def _leaves_blob(scope: MemoryScope | None, options: LinkOptions) -> bool:
    """Whether a parameter of this scope is linked into the program. Updatable code copies to RAM itself."""
    if scope is None:
        return False
    return not (options.updatable and (scope.writable or scope == options.blob_scope))


def _origin_of(parameter: Parameter) -> Hashable:
    """Equal arrays stay equal after an update only if they are copies of one matrix of weights."""
    is_matrix = sum(extent > 1 for extent in parameter.shape) > 1 or parameter.bytes > _LARGEST_TABLE
    return parameter.name if is_matrix else parameter


def _check_room_for_blob(linked: Linked) -> None:
    scope = linked.options.blob_scope
    if scope is None or scope.size is None:
        return
    needed = linked.scope_bytes[scope.name] + blob_bytes([array for array in linked.arrays if array.in_blob])
    if needed > scope.size:
        raise LinkError(
            f"the blob lies in the last read-only scope, {scope.name}, which needs {needed} bytes for it but "
            f"has {scope.size}. Enlarge it, or name a further read-only scope after it"
        )


def _check_address_space(parameters: Sequence[Parameter], target: Target) -> None:
    bits, size = target.features.pointer_bits or 64, sum(parameter.bytes for parameter in parameters)
    if size >= 1 << (bits - 1):
        raise LinkError(
            f"{size} bytes of parameters are too many for the {bits}-bit target {target.name!r}:"
            + list_largest((parameter.name, parameter.bytes) for parameter in parameters)
        )


def _choose_storage(parameters: Sequence[Parameter], target: Target) -> Storage:
    features, size = target.features, sum(parameter.bytes for parameter in parameters)
    typed_limit = _TYPED_LIMIT_BARE_METAL if features.bare_metal else _TYPED_LIMIT
    if features.byte_order is None or size <= typed_limit:
        return Storage.TYPED
    return Storage.STRING if size <= _STRING_LIMIT else Storage.INCBIN


def _scope_of(device: VirtualDevice, options: LinkOptions) -> MemoryScope | None:
    scope = next((scope for scope in options.scopes if scope.name == device.memory_scope), None)
    if scope is None and device.memory_scope is not None:
        raise LinkError(f"the memory scope {device.memory_scope!r} is not declared")
    return scope


def _array_of(parameter: Parameter, symbol: str, scope: MemoryScope | None, storage: Storage) -> StoredArray:
    digest, as_words = hashlib.sha256(), False
    needs_constants = storage is Storage.TYPED and parameter.word.is_float
    for chunk in parameter.raw_chunks("little"):
        digest.update(chunk)
        if needs_constants and not as_words:
            as_words = not np.isfinite(np.frombuffer(chunk, f"<f{parameter.word.bytes}")).all()
    word = parameter.word.bytes
    reserved = parameter.bytes + word if storage is Storage.STRING else max(parameter.bytes, word)
    return StoredArray(symbol, parameter, digest.digest(), reserved, word, scope, storage, as_words)


def _useful_alignment(parameter: Parameter) -> int:
    """No read is wider than the tensor, so a small one needs less than its kernel asks for."""
    return min(parameter.alignment, 1 << max(parameter.bytes.bit_length() - 1, 0))
