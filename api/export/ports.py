"""The named inputs and outputs of an export: their checks, their entries in the manifest, and their TypeScript."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

from shoal.dsl.types import leaves
from shoal.export.buffer_usage import WRITTEN, BufferUsage, within
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.transfers import WORD, whole_words
from shoal.runtime.device.api import Device
from shoal.runtime.device.memory_pool import Storage

_TYPED_ARRAYS = {
    "bool_": "Uint8Array",
    "i8": "Int8Array",
    "u8": "Uint8Array",
    "i16": "Int16Array",
    "u16": "Uint16Array",
    "f16": "Uint16Array",  # as bits: not every browser has Float16Array
    "bf16": "Uint16Array",
    "i32": "Int32Array",
    "u32": "Uint32Array",
    "f32": "Float32Array",
    "i64": "BigInt64Array",
    "u64": "BigUint64Array",
}


def checked_arrays(role: str, named: Mapping[str, Array] | None, device: Device) -> dict[str, Array]:
    if not isinstance(named, Mapping | None):
        raise TypeError(f"{role}s must be a dict from names to Arrays, not {type(named).__name__}")
    for name, array in (named or {}).items():
        if not isinstance(name, str):
            raise TypeError(f"the name of an {role} must be a string, not {name!r}")
        if not isinstance(array, Array):
            raise TypeError(f"{role} {name!r} must be an Array that the recording uses, not {type(array).__name__}")
        if array.device is not device:
            raise ValueError(f"{role} {name!r} is on {array.device}, and the recording is for {device}")
    if role == "output" and "then" in (named or {}):
        raise ValueError("an output can't be called 'then', which JavaScript keeps for promises")
    return dict(named or {})


def describe_input(name: str, array: Array, usages: Mapping[Storage, BufferUsage]) -> dict[str, Any]:
    """The manifest's entry. This also marks the bytes as an input's, so they aren't saved."""
    entry = _entry("input", name, array, usages)
    if not array.size:
        return entry
    usage, layout = usages[array._storage], array._layout
    start, end = layout.extent()
    way_out = "make the input an array of its own, and copy it into the view inside record()"
    if not array._is_contiguous:
        raise ValueError(f"input {name!r} is a view that isn't contiguous: name the whole array, or {way_out}")
    if start % WORD or usage.accessed[end : whole_words(end)].any():
        raise ValueError(f"input {name!r} shares a 4-byte word with other elements: {way_out}")
    if usage.is_input[start:end].any():
        raise ValueError(f"input {name!r} overlaps another input")
    if (within(usage.first_access, layout) == WRITTEN).all():
        raise ValueError(f"the recording overwrites input {name!r} before it reads it: make it before record()")
    usage.access_region(layout)
    usage.is_input[start:end] = True
    return entry


def describe_output(name: str, array: Array, usages: Mapping[Storage, BufferUsage]) -> dict[str, Any]:
    return _entry("output", name, array, usages) | {"strides": None if array._is_contiguous else array.strides}


def _entry(role: str, name: str, array: Array, usages: Mapping[Storage, BufferUsage]) -> dict[str, Any]:
    layout, usage = array._layout, usages.get(array._storage)
    if array.size and not (usage and within(usage.accessed, layout).any()):
        raise ValueError(f"the recording never uses {role} {name!r}: pass the very array that its launches were given")
    scalars = leaves(layout.element)
    first = scalars[0][0]
    is_uniform = first.name in _TYPED_ARRAYS and all(scalar is first for scalar, _ in scalars)
    return {
        "name": name,
        "type": _TYPED_ARRAYS[first.name] if is_uniform else "Uint8Array",
        "length": math.prod(layout.shape) * (len(scalars) if is_uniform else layout.element.size),
        "shape": layout.shape,
        "element_size": layout.element.size,
        "scalars": [{"type": scalar.name, "offset": offset} for scalar, offset in scalars],
        "buffer": usage.number if usage and array.size else None,
        "offset": layout.offset,
        "extent": layout.extent(),
    }


def interface(name: str, entries: Sequence[Mapping[str, Any]]) -> str:
    """Users' text appears only as quoted keys, and never in a comment, which it could end."""
    lines = [f"export interface {name} {{"]
    for entry in entries:
        types = [scalar["type"] for scalar in entry["scalars"]]
        element = types[0] if len(types) == 1 else f"({', '.join(types)})"
        lines.append(f"  /** Length {entry['length']}: {element} of shape {list(entry['shape'])}. */")
        lines.append(f"  {json.dumps(entry['name'])}: {entry['type']};")
    return "\n".join([*lines, "}"])
