"""Sequences, which are lists of tensors, and optionals, which are None when empty."""

from __future__ import annotations

import numpy as np

from shoal.onnx.operators.registry import Anywhere, Known, operator
from shoal.onnx.operators.shapes import split
from shoal.onnx.tensors import Data, Tensor, together


def _position(given: Tensor, count: int, highest: int) -> int:
    position: int = given.item()
    if not -count <= position <= highest:
        raise IndexError(f"position {position} is out of range for a sequence of {count} tensors")
    return position + count if position < 0 else position


@operator("SequenceEmpty")
def empty(*, dtype: int = 1) -> list[Tensor]:
    return []


@operator("SequenceConstruct")
def construct(*tensors: Anywhere) -> list[Tensor]:
    return list(tensors)


@operator("SequenceLength")
def length(sequence: list[Tensor]) -> Tensor:
    return np.array(len(sequence), np.int64)


@operator("SequenceAt")
def at(sequence: list[Tensor], position: Known) -> Tensor:
    return sequence[_position(position, len(sequence), len(sequence) - 1)]


@operator("SequenceInsert")
def insert(sequence: list[Tensor], tensor: Anywhere, position: Known | None = None) -> list[Tensor]:
    place = len(sequence) if position is None else _position(position, len(sequence), len(sequence))
    return [*sequence[:place], tensor, *sequence[place:]]


@operator("SequenceErase")
def erase(sequence: list[Tensor], position: Known | None = None) -> list[Tensor]:
    place = _position(np.array(-1) if position is None else position, len(sequence), len(sequence) - 1)
    return sequence[:place] + sequence[place + 1 :]


@operator("SplitToSequence")
def split_to_sequence(x: Anywhere, sizes: Known | None = None, *, axis: int = 0, keepdims: int = 1) -> list[Tensor]:
    if sizes is not None and sizes.ndim:
        lengths = sizes.tolist()
    else:
        step = 1 if sizes is None else sizes.item()
        lengths = [min(step, x.shape[axis] - start) for start in range(0, x.shape[axis], step)]
    parts = split(x, lengths, axis=axis, outputs=len(lengths)) if lengths else ()
    return [part if keepdims or sizes is not None else np.squeeze(part, axis) for part in parts]


@operator("ConcatFromSequence")
def concat(sequence: list[Tensor], *, axis: int, new_axis: int = 0) -> Tensor:
    return np.stack(together(sequence), axis) if new_axis else np.concatenate(together(sequence), axis)


@operator("Optional")
def optional(content: Data = None, *, type: object = None) -> Data:
    return content


@operator("OptionalHasElement")
def has_element(optional: Data = None) -> Tensor:
    return np.array(optional is not None)


@operator("OptionalGetElement")
def element(optional: Data) -> Data:
    if optional is None:
        raise ValueError("an optional is empty")
    return optional
