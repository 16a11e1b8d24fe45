"""Objects, global functions, dtypes, tensors, the packed-call ABI and `.params` files."""

from .abi import PACKED_HEADER_NAME, ArgCode, packed_header
from .containers import Map, Shape
from .devices import Device, DeviceError, DeviceType, device
from .dtypes import FIRST_CUSTOM_CODE, DataType, DataTypeError, DataTypeLike, TypeCode, dtype
from .errors import GravenError, RegistryError, shell_word, suggest
from .functions import get_global, list_globals, register_global, remove_global
from .libraries import Library, load_module
from .mapped_files import FileBytes, map_file
from .memory import Handle
from .modules import Module, ModuleError
from .objects import Object, TypeInfo, list_types, register_type, type_info, type_of
from .packed import PackedCallError, PackedFunction
from .params import (
    ParamsError,
    little_endian_bytes,
    load_params,
    params_from_bytes,
    params_to_bytes,
    save_params,
    tensor_from_bytes,
    tensor_to_bytes,
)
from .plugins import PluginError, load_plugins
from .strict_json import json_text
from .tensors import Tensor, TensorError

__all__ = [
    "FIRST_CUSTOM_CODE",
    "PACKED_HEADER_NAME",
    "ArgCode",
    "DataType",
    "DataTypeError",
    "DataTypeLike",
    "Device",
    "DeviceError",
    "DeviceType",
    "FileBytes",
    "GravenError",
    "Handle",
    "Library",
    "Map",
    "Module",
    "ModuleError",
    "Object",
    "PackedCallError",
    "PackedFunction",
    "ParamsError",
    "PluginError",
    "RegistryError",
    "Shape",
    "Tensor",
    "TensorError",
    "TypeCode",
    "TypeInfo",
    "device",
    "dtype",
    "get_global",
    "json_text",
    "list_globals",
    "list_types",
    "little_endian_bytes",
    "load_module",
    "load_params",
    "load_plugins",
    "map_file",
    "packed_header",
    "params_from_bytes",
    "params_to_bytes",
    "register_global",
    "register_type",
    "remove_global",
    "save_params",
    "shell_word",
    "suggest",
    "tensor_from_bytes",
    "tensor_to_bytes",
    "type_info",
    "type_of",
]
