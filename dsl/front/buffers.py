"""The arrays and lazy views that a kernel reaches, as references whose offset, shape and strides are parameters."""

from __future__ import annotations

import functools
from typing import Any

from shoal.dsl.arguments import WIDEST_ACCESS
from shoal.dsl.front.access_paths import AccessPath, Component, DescriptorField
from shoal.dsl.front.context import Context
from shoal.dsl.front.guards import Predicate, Static
from shoal.dsl.front.values import ArrayRef, LazyRef
from shoal.dsl.ir.nodes import Atom, Const, Var
from shoal.dsl.ir.placements import Placement
from shoal.dsl.scalars import I32
from shoal.dsl.types import Aggregate, ValueType, are_equivalent_structs


def trailing_zeros(number: int) -> int:
    return (number & -number).bit_length() - 1


def _size(context: Context, path: AccessPath, name: str) -> Var:
    var = context.guards.param(I32, path, name)
    var.low = 0
    return var


def stored_ref(context: Context, array: Any, path: AccessPath, name: str, wanted: ValueType | None = None) -> ArrayRef:
    """`wanted` is an annotation's element type. A vector or matrix takes up the last axes of an array of scalars."""
    guards = context.guards
    use, memory = guards.array(path, name, array)
    stored, rank, inner = use.array_type, use.array_type.ndim, 0
    field = functools.partial(DescriptorField, path, rank)
    if wanted is not None and wanted is not stored.element and not are_equivalent_structs(stored.element, wanted):
        if not (isinstance(wanted, Aggregate) and wanted.shape and wanted.items[0] is stored.element):
            raise TypeError(f"{name} must be an array of {wanted}, not of {stored.element}; convert it with astype")
        inner = len(wanted.shape)
        if tuple(array.shape[-inner:]) != wanted.shape:
            raise TypeError(f"{name} must be an array of {wanted}, not of {stored.element} with shape {array.shape}")
        guards.require(path.attribute("shape").item(slice(-inner, None)), Predicate.EQUALS, wanted.shape)
    element, outer = wanted or stored.element, rank - inner

    offset: Atom = Const(I32, 0)
    if stored.start != "zero":
        offset = _size(context, field("offset"), f"{name}_offset")
        if stored.start == "aligned":
            offset.zeros = max(0, trailing_zeros(WIDEST_ACCESS) - trailing_zeros(stored.unit))
    shape = [_size(context, field("shape", axis), f"{name}_size{axis if outer > 1 else ''}") for axis in range(outer)]
    known = {rank - 1: stored.element.size // stored.unit} if stored.layout != "strided" else {}
    is_contiguous = stored.layout == "contiguous"
    if is_contiguous:
        known[outer - 1] = element.size // stored.unit
    strides = [
        Const(I32, known[axis]) if axis in known else guards.param(I32, field("stride", axis), f"{name}_stride")
        for axis in range(rank)
    ]
    is_dense = is_contiguous or (inner == 1 and stored.layout == "rows")
    layout = offset, tuple(shape), tuple(strides[:outer])
    if is_dense or not inner:
        memory.arrays += (Placement(name, element, (memory,), stored.unit, *layout),)
    steps = () if is_dense else tuple(strides[outer:])
    return ArrayRef(name, element, (memory,), *layout, stored.unit, contiguous=is_contiguous, steps=steps, use=use)


def lazy_ref(context: Context, source: Static, name: str) -> LazyRef:
    rank = len(source.unguarded.shape)
    shape = context.guards.read(source.reference.attribute("shape"))
    context.guards.require(shape, Predicate.HAS_LENGTH, rank)
    return LazyRef(name, source, tuple(_size(context, Component(shape, axis), f"{name}_size") for axis in range(rank)))
