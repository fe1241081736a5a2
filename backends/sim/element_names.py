"""Memory as the user knows it: elements by their indices, and whole arrays for the debugger."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from shoal.backends.sim.batch import Batch
from shoal.dsl.ir.nodes import Access, Atom, Const, Var
from shoal.dsl.ir.numpy_semantics import Values
from shoal.dsl.ir.placements import Placement
from shoal.dsl.types import Aggregate, ValueType, leaves


def name_element(access: Access, byte: int, params: Mapping[Var, Values]) -> str:
    """As in `bodies[2, 3].position.y`, for a byte of the memory's storage."""
    memory, position = access.memory, byte // access.element.size
    words = re.findall(r"\w+", access.span.line.encode()[access.span.column :].decode(errors="ignore"))
    # Of arrays that overlap, the best is the first that the access's own text names.
    arrays = sorted(memory.arrays, key=lambda array: [*words, array.name].index(array.name))
    if memory.space == "shared":
        position %= memory.length
        if arrays and memory in arrays[0].memories:
            array = arrays[0]
            index = np.unravel_index(position, [size.value for size in array.shape])
            offset = leaves(array.element)[array.memories.index(memory)][1]
            return f"shared {array.name}{_subscript(index)}{_member(array.element, offset)}"
        return f"shared {memory.name}[{position}]"
    for array in arrays:
        if name := _name_in(array, byte, params):
            return name
    return f"{memory.name}[{position}] (byte {byte} of its buffer)"


def _name_in(array: Placement, byte: int, params: Mapping[Var, Values]) -> str | None:
    def known(atom: Atom) -> int | None:  # a parameter that the kernel never uses isn't sent
        return int(atom.value) if isinstance(atom, Const) else int(params[atom]) if atom in params else None

    offset, axes = known(array.offset), []
    for axis, (size, stride) in enumerate(zip(map(known, array.shape), map(known, array.strides), strict=True)):
        stride = stride or 0  # then the index is always 0
        if size is None and stride < 0:
            return None
        axes.append((abs(stride) * array.unit, axis, size, stride < 0))
    if offset is None:
        return None
    rest = (
        byte - offset * array.unit + sum(step * (size - 1) for step, _, size, backwards in axes if size and backwards)
    )
    index = [0] * len(axes)
    for step, axis, size, backwards in sorted(axes, reverse=True):
        if step and size != 1:
            count, rest = divmod(rest, step)
            if count < 0 or (size is not None and count >= size):
                return None
            index[axis] = size - 1 - count if size and backwards else count
    return f"{array.name}{_subscript(index)}{_member(array.element, rest)}" if 0 <= rest < array.element.size else None


def _subscript(index: Any) -> str:
    return f"[{', '.join(map(str, index)) or '()'}]"


def _member(of: ValueType, offset: int) -> str:
    if not isinstance(of, Aggregate):
        return ""
    item = max(k for k, start in enumerate(of.offsets) if start <= offset)
    if of.shape:
        return f".{'xyzw'[item]}" if of.kind == "vec" else _subscript(np.unravel_index(item, of.shape))
    return (f".{of.fields[item]}" if of.fields else f"[{item}]") + _member(of.items[item], offset - of.offsets[item])


def contents(array: Placement, batch: Batch, lanes: Values) -> Any:
    """A copy of the array as these lanes see it, or None if the kernel never touches it.

    If they see different ones, as lanes of two groups do of a shared array, it has a first axis for the lanes.
    """
    if any(memory not in batch.storage for memory in array.memories):
        return None
    starts = np.asarray(array.offset, np.int64)
    if array.memories[0].space == "shared":
        starts = starts + batch.group_index[lanes] * array.memories[0].length
    if starts.ndim and (starts == starts[0]).all():
        starts = starts[0]
    shape = [int(np.ravel(size)[0]) for size in array.shape]
    steps = (axis * int(np.ravel(stride)[0]) for axis, stride in zip(np.indices(shape), array.strides, strict=True))
    positions = np.add.outer(starts, sum(steps))
    raw = np.zeros((*np.shape(positions), array.element.size), np.uint8)
    for leaf, (scalar, offset) in enumerate(leaves(array.element)):
        memory = array.memories[leaf if len(array.memories) > 1 else 0]
        first = positions * array.unit + offset if memory.space == "buffer" else positions * scalar.size
        data = batch.storage[memory].data
        raw[..., offset : offset + scalar.size] = data.take(np.add.outer(first, np.arange(scalar.size)), mode="clip")
    return np.ndarray(np.shape(positions), array.element.dtype, raw)
