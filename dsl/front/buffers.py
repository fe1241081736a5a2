"""References to the arrays and lazy views that a kernel is given."""

from __future__ import annotations

from typing import Any

import numpy as np

from shoal.dsl.arguments import WIDEST_ACCESS, StoredArray
from shoal.dsl.front.context import Context
from shoal.dsl.front.guards import Static
from shoal.dsl.front.values import ArrayRef, LazyRef
from shoal.dsl.ir.nodes import Atom, Const, Var
from shoal.dsl.ir.placements import Placement
from shoal.dsl.scalars import I32
from shoal.dsl.types import Aggregate, ValueType, are_twins

_ARRAY_CLASSES = (StoredArray, np.ndarray)


def trailing_zeros(number: int) -> int:
    return (number & -number).bit_length() - 1


def _size(context: Context, expression: str, name: str) -> Var:
    var = context.guards.param(I32, expression, name)
    var.low = 0
    return var


def stored_ref(context: Context, array: Any, slot: str, name: str, wanted: ValueType | None = None) -> ArrayRef:
    """`wanted` is the element type that an annotation asks for."""
    guards = context.guards
    guards.require(f"isinstance({slot}, {guards.constant(_ARRAY_CLASSES)})")
    use, kind, memory = guards.array(slot, name, array)
    words, rank, inner = f"{slot}_descriptor", kind.ndim, 0
    if wanted is not None and wanted is not kind.element and not are_twins(kind.element, wanted):
        if not (isinstance(wanted, Aggregate) and wanted.shape and wanted.items[0] is kind.element):
            raise TypeError(f"{name} must be an array of {wanted}, not of {kind.element}; convert it with astype")
        inner = len(wanted.shape)
        if tuple(array.shape[-inner:]) != wanted.shape:
            raise TypeError(f"{name} must be an array of {wanted}, not of {kind.element} with shape {array.shape}")
        guards.require(f"{slot}.shape[-{inner}:] == {wanted.shape}")
    element, outer = wanted or kind.element, rank - inner

    offset: Atom = Const(I32, 0)
    if kind.start != "zero":
        offset = _size(context, f"{words}[0]", f"{name}_offset")
        if kind.start == "aligned":
            offset.zeros = max(0, trailing_zeros(WIDEST_ACCESS) - trailing_zeros(kind.unit))
    shape = [_size(context, f"{words}[{1 + axis}]", f"{name}_size{axis if outer > 1 else ''}") for axis in range(outer)]
    known = {rank - 1: kind.element.size // kind.unit} if kind.layout != "strided" else {}
    if kind.layout == "contiguous":
        known[outer - 1] = element.size // kind.unit
    strides = [
        Const(I32, known[axis]) if axis in known else guards.param(I32, f"{words}[{1 + rank + axis}]", f"{name}_stride")
        for axis in range(rank)
    ]
    is_dense = kind.layout == "contiguous" or (inner == 1 and kind.layout == "rows")
    if is_dense or not inner:
        memory.arrays += (Placement(name, element, (memory,), kind.unit, offset, tuple(shape), tuple(strides[:outer])),)
    return ArrayRef(
        name,
        element,
        (memory,),
        offset,
        tuple(shape),
        tuple(strides[:outer]),
        kind.unit,
        contiguous=kind.layout == "contiguous",
        steps=() if is_dense else tuple(strides[outer:]),
        use=use,
    )


def lazy_ref(context: Context, source: Static, name: str) -> LazyRef:
    rank = len(source.unguarded.shape)
    shape = context.guards.bind(f"{source.path}.shape")
    context.guards.require(f"len({shape}) == {rank}")
    return LazyRef(name, source, tuple(_size(context, f"{shape}[{axis}]", f"{name}_size") for axis in range(rank)))
