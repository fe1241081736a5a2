"""The methods of the binary ufuncs.

For an associative ufunc they are the library's reduce, scan and scatter. For the rest, such as `subtract`, one thread
folds each sequence from the left.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from shoal.dsl.language import global_id
from shoal.dsl.scalars import kind_of
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.dtypes import element_type
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.algorithms.indexing.advanced_indexing import as_values, broadcast_values, selection
from shoal.stdlib.algorithms.indexing.scatter_api import scatter
from shoal.stdlib.algorithms.reduce.api import reduce as library_reduce
from shoal.stdlib.algorithms.reduce.api import segmented_reduce
from shoal.stdlib.algorithms.reduce.numpy_api import widened
from shoal.stdlib.algorithms.scan.api import inclusive_scan
from shoal.stdlib.algorithms.sort.api import argsort
from shoal.stdlib.core.call_cache import cached_call
from shoal.stdlib.core.creation import empty
from shoal.stdlib.core.element_ops import cast
from shoal.stdlib.core.hints import ArrayLike, Axes, DTypeLike, Readable
from shoal.stdlib.core.operations import operation_of
from shoal.stdlib.core.operator_traits import Operator
from shoal.stdlib.core.shapes import around
from shoal.stdlib.numpy.functions import FUNCTIONS, asarray, axes_of, cached_on_own_device, mapped, plain, scalar
from shoal.stdlib.numpy.ndarray import ndarray, wrap, writable
from shoal.stdlib.numpy.promotion import BOOL, INT32, PYTHON_NUMBERS, DType, as_dtype
from shoal.stdlib.numpy.ufunc_loops import resolve

_ASSOCIATIVE = {
    *(np.add, np.multiply, np.minimum, np.maximum, np.fmin, np.fmax, np.gcd, np.lcm, np.hypot, np.logaddexp),
    *(np.logaddexp2, np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.logical_and, np.logical_or, np.logical_xor),
}
_LOGICAL = {np.logical_and: np.bitwise_and, np.logical_or: np.bitwise_or, np.logical_xor: np.bitwise_xor}
_SCATTERED = _ASSOCIATIVE - _LOGICAL.keys()  # those whose `at` is a `scatter`


def _operands(ufunc: np.ufunc, array: ArrayLike, dtype: DTypeLike | None) -> tuple[Array, Operator]:
    """The elements in the type that they are combined in, and the operator. Sums and products of integers widen."""
    x = plain(array)
    if ufunc in _LOGICAL:
        ufunc, dtype = _LOGICAL[ufunc], BOOL
    elif dtype is None and ufunc in (np.add, np.multiply):
        dtype = widened(x._layout.element)
    x = plain(x, dtype)
    if kind_of(x.dtype) == "V":  # vectors and structs, which NumPy has no loops for
        return x, operation_of(ufunc).function
    loop = resolve(ufunc, (x.dtype, x.dtype), None, "same_kind", x.device)
    if loop.outputs[0] != loop.inputs[0]:
        raise TypeError(f"{ufunc.__name__} of {x.dtype} gives {loop.outputs[0]}, so it can't be applied repeatedly")
    return plain(x, loop.inputs[0]), loop.function


@cached_on_own_device
def reduce(
    ufunc: np.ufunc,
    array: ArrayLike,
    axis: Axes,
    dtype: DTypeLike | None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: ArrayLike = True,
) -> ndarray:
    if reduction := operation_of(ufunc).reduction:
        options = {} if ufunc in _LOGICAL else {"initial": initial}
        found = FUNCTIONS[reduction.__name__]
        if ufunc in (np.add, np.multiply):
            options["dtype"], dtype = dtype, None
        return scalar(found(asarray(array, dtype), axis, keepdims=keepdims, where=where, **options))
    x, op = _operands(ufunc, array, dtype)
    axes = axes_of(x, axis)
    shape = tuple(1 if k in axes else size for k, size in enumerate(x.shape) if keepdims or k not in axes)
    neutral: Any = ufunc.identity if ufunc not in (np.fmin, np.fmax) or kind_of(x.dtype) != "f" else np.nan
    neutral = None if neutral is None else np.array(neutral).astype(x.dtype.base)[()]
    if where is not True:
        if neutral is None:
            raise ValueError(f"{ufunc.__name__} has no identity, so its reduce takes no where")
        x = plain(mapped(np.where, asarray(where), x, neutral))
    if not math.prod(x.shape[k] for k in axes):
        if initial is None and ufunc.identity is None:
            raise ValueError(f"{ufunc.__name__} has no identity, so to reduce no elements it needs initial")
        return scalar(plain(neutral if initial is None else initial, x.dtype)._broadcast(shape).copy())
    if ufunc in _ASSOCIATIVE:
        result = empty(tuple(size for k, size in enumerate(x.shape) if k not in axes), x.dtype, device=x.device)
        library_reduce(x, op, init=None if initial is None else x.dtype.base.type(initial), axis=axes, out=result)
        return scalar(result.reshape(shape))
    if len(axes) != 1:
        raise ValueError(f"{ufunc.__name__} depends on the order of its operands, so it reduces only one axis")
    if initial is not None:
        first = plain(initial, x.dtype)._broadcast((*x.shape[: axes[0]], 1, *x.shape[axes[0] + 1 :]))
        x = plain(FUNCTIONS["concatenate"]([first, x], axes[0]))
    return scalar(_folded(op, x, plain([0], INT32), axes[0]).reshape(shape))


@cached_on_own_device
def accumulate(ufunc: np.ufunc, array: ArrayLike, axis: int, dtype: DTypeLike | None = None) -> ndarray:
    x, op = _operands(ufunc, array, dtype)
    axis = normalize_axis_index(axis, x.ndim)
    if ufunc in _ASSOCIATIVE:
        return wrap(inclusive_scan(x, op, axis=axis))
    result = x.copy()
    outer, length, inner = around(x.shape, axis)
    _accumulate_in_order[outer, inner](op, result.reshape(outer, length, inner))
    return wrap(result)


@cached_on_own_device
def reduceat(ufunc: np.ufunc, array: ArrayLike, indices: ArrayLike, axis: int, dtype: DTypeLike | None) -> ndarray:
    x, op = _operands(ufunc, array, dtype)
    axis, starts = normalize_axis_index(axis, x.ndim), asarray(indices)
    if starts.ndim != 1 or (starts.size and starts.dtype.kind not in "iu"):
        raise TypeError(f"indices must be integers on one axis, not {starts.dtype} of shape {starts.shape}")
    if starts.size and not 0 <= int(starts.min()) <= int(starts.max()) < x.shape[axis]:
        raise IndexError(f"indices are out of range for an axis of length {x.shape[axis]}")
    starts = asarray(starts, INT32)
    if ufunc in _ASSOCIATIVE and x.ndim == 1 and starts.size and (starts[1:] > starts[:-1]).all():
        offsets = FUNCTIONS["concatenate"]([starts, np.array([len(x)], INT32)])
        return wrap(segmented_reduce(x, plain(offsets), op))
    return wrap(_folded(op, x, plain(starts), axis))


def _folded(op: Operator, x: Array, starts: Array, axis: int) -> Array:
    outer, length, inner = around(x.shape, axis)
    result = empty((outer, len(starts), inner), x.dtype, device=x.device)
    _fold_segments[result.shape](op, x.reshape(outer, length, inner), starts, result)
    return result.reshape(*x.shape[:axis], len(starts), *x.shape[axis + 1 :])


@kernel
def _fold_segments(op: Operator, x: Array, starts: Readable[int], out: Array) -> None:
    i, segment, j = global_id(0), global_id(1), global_id(2)
    total = x[i, starts[segment], j]
    for k in range(starts[segment] + 1, starts[segment + 1] if segment + 1 < len(starts) else x.shape[1]):
        total = cast(op(total, x[i, k, j]), x.dtype)
    out[i, segment, j] = total


@kernel
def _accumulate_in_order(op: Operator, x: Array) -> None:
    i, j = global_id(0), global_id(1)
    for k in range(1, x.shape[1]):
        x[i, k, j] = cast(op(x[i, k - 1, j], x[i, k, j]), x.dtype)


@cached_on_own_device
def at(ufunc: np.ufunc, a: Array, indices: object, b: Any) -> None:
    """Applies every update, also where an index repeats."""
    target = writable(a)
    operands = () if b is None else (b if type(b) in PYTHON_NUMBERS or kind_of(target.dtype) == "V" else plain(b),)
    if not isinstance(a, ndarray) and ufunc in _SCATTERED:
        operands = tuple(_as_stored(x, target) for x in operands)
    types: tuple[DType, ...]
    if kind_of(target.dtype) == "V":
        op, types = operation_of(ufunc).function, (target.dtype,) * 2
    else:
        kinds = [BOOL if type(x) is bool else x.dtype if isinstance(x, Array) else type(x) for x in operands]
        op, types, _, _ = resolve(ufunc, (target.dtype, *kinds), None, "same_kind", target.device)
    if not isinstance(a, ndarray) and not np.can_cast(types[0], target.dtype, "same_kind"):
        raise TypeError(f"the result is {types[0]}, which can't be stored in an array of {a.dtype} without a cast")
    is_scatter = ufunc in _SCATTERED and np.can_cast(types[0], target.dtype, "same_kind")
    wanted = element_type(target.dtype if is_scatter else as_dtype(types[-1]))
    values = tuple([as_values(target, x, wanted) for x in operands])
    _update(
        target,
        indices._plain if isinstance(indices, Array) else indices,
        values,
        op,
        None if is_scatter else types[0].type,
    )


@cached_call
def _update(out: Array, indices: object, operands: tuple[Array, ...], op: Any, working: Any) -> None:
    """Scatters the operands; or with a `working` type to compute in, applies them in order."""
    chosen = selection(out, indices)
    # With the indexed axes first, each index selects a row.
    before, count, rank = chosen.axis, len(chosen.indices), chosen.indices[0].ndim
    moved = _to_front(chosen.array, before, count)
    rows = moved.reshape(math.prod(chosen.lengths), math.prod(moved.shape[count:]))
    positions = chosen.positions()
    values = [broadcast_values(x, chosen.shape) for x in operands]
    values = [_to_front(x, before, rank).reshape(len(positions), rows.shape[1]) for x in values]
    if not positions.size or not rows.size:
        return
    if working is None:
        scatter(values[0], positions, rows, op)
    else:
        _update_in_order[len(positions), rows.shape[1]](op, working, rows, positions, argsort(positions), *values)
    if rows._storage is not out._storage:
        moved[...] = rows.reshape(moved.shape)


def _as_stored(values: Any, target: Array) -> Any:
    """Integers take the type of a plain `Array` of integers, and any number that of a mask, as in `scatter`."""
    if isinstance(values, Array) and {kind_of(values.dtype), kind_of(target.dtype)} <= set("biu"):
        return values.astype(target.dtype, copy=False)
    return bool(values) if type(values) in (int, float) and target.dtype == BOOL else values


def _to_front(x: Array, first: int, count: int) -> Array:
    return x.transpose([*range(first, first + count), *range(first), *range(first + count, x.ndim)])


@kernel
def _update_in_order(
    op: Any, working: Any, rows: Array, positions: Readable[int], order: Readable[int], *values: Array
) -> None:
    """`order` sorts the positions, stably. The first thread of each run of equal ones applies all of its updates."""
    k, j = global_id(0), global_id(1)
    row = positions[order[k]]
    if row >= 0 and (k == 0 or positions[order[k - 1]] != row):
        while k < len(order) and positions[order[k]] == row:
            rows[row, j] = cast(op(working(rows[row, j]), *[each[order[k], j] for each in values]), rows.dtype)
            k += 1
