"""Gathers, scatters, and the searches whose results' shapes depend on the data."""

from __future__ import annotations

import math

import numpy as np

from shoal.onnx.operators.registry import Known, Operand, chosen, operator
from shoal.onnx.tensors import (
    Tensor,
    along,
    as_array,
    as_tensor,
    converted,
    indexed,
    is_float,
    is_on_host,
    on_device,
    widened,
)
from shoal.stdlib.algorithms.search.top_k_api import top_k
from shoal.stdlib.core.shapes import checked_axis

_REDUCTIONS = {"add": np.add, "mean": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def _positions(x: Tensor, shape: tuple[int, ...], axis: int) -> Tensor:
    """Each element's own index along an axis of `shape`, where `x` is."""
    positions = along(axis, len(shape), np.arange(shape[axis], dtype=np.int32))
    return positions if is_on_host(x) else on_device(positions)


@operator("Gather", runs_on_host=True)
def gather(x: Tensor, indices: Operand, *, axis: int = 0) -> Tensor:
    axis = checked_axis(axis, x.ndim)
    if is_on_host(indices) and not indices.ndim:
        return indexed(x, *(slice(None),) * axis, int(indices), ...)
    return np.take(x, indices, axis)


@operator("GatherElements", runs_on_host=True)
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = checked_axis(axis, x.ndim)
    part = x[tuple(slice(None if k == axis else size) for k, size in enumerate(indices.shape))]
    return np.take_along_axis(part, indices, axis)


@operator("GatherND", runs_on_host=True)
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    batch = [_positions(x, indices.shape, axis) for axis in range(batch_dims)]
    key = (*batch, *(indices[..., k : k + 1] for k in range(indices.shape[-1])))
    return indexed(x, *key).reshape(indices.shape[:-1] + x.shape[len(key) :])


def _scattered(x: Tensor, key: tuple[Tensor, ...], updates: Tensor, reduction: str) -> Tensor:
    if chosen("reduction", reduction, "none", *_REDUCTIONS) == "none":
        result = x.copy()
        result[key] = updates
        return result
    result = widened(x).copy()
    _REDUCTIONS[reduction].at(result, key, widened(updates))
    if reduction == "mean":
        counts = np.ones_like(result)
        np.add.at(counts, key, 1)
        result = result / counts if is_float(x) else result // counts
    return converted(result, x.dtype)


@operator("ScatterElements", "Scatter", runs_on_host=True)
def scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none") -> Tensor:
    axis = checked_axis(axis, x.ndim)
    key = tuple(indices if k == axis else _positions(x, indices.shape, k) for k in range(x.ndim))
    return _scattered(x, key, updates, reduction)


@operator("ScatterND", runs_on_host=True)
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    count, depth = math.prod(indices.shape[:-1]), indices.shape[-1]
    if not depth:  # each update is for the whole tensor
        zeros = np.zeros_like(indices, shape=(count, 1))
        return scatter_nd(x[None], zeros, updates, reduction=reduction)[0, ...]
    return _scattered(x, tuple(indices.reshape(count, depth).T), updates.reshape(count, *x.shape[depth:]), reduction)


@operator("TensorScatter")
def tensor_scatter(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    axis = checked_axis(axis, cache.ndim)
    places = _positions(cache, update.shape, axis) + (0 if starts is None else along(0, cache.ndim, starts))
    if chosen("mode", mode, "linear", "circular") == "circular":
        places = places % cache.shape[axis]
    return scatter_elements(cache, np.broadcast_to(places, update.shape), update, axis=axis)


@operator("OneHot", runs_on_host=True)
def one_hot(indices: Tensor, depth: Known, values: Tensor, *, axis: int = -1) -> Tensor:
    classes, axis = int(depth.item()), checked_axis(axis, indices.ndim + 1)
    given = np.expand_dims(converted(indices, np.int64), axis)
    positions = _positions(indices, (*indices.shape[:axis], classes, *indices.shape[axis:]), axis)
    return np.where((given == positions) | (given + classes == positions), values[1:2], values[0:1])


@operator("TopK")
def top(x: Tensor, k: Known, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    values, indices = top_k(as_array(x), np.asarray(k).item(), largest=bool(largest), axis=axis)
    return values, as_tensor(indices).astype(np.int64)


@operator("NonZero", runs_on_host=True)
def nonzero(x: Tensor) -> Tensor:
    return np.stack(np.nonzero(np.atleast_1d(x)))[: x.ndim]


@operator("Compress", runs_on_host=True)
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    return np.take(x, np.flatnonzero(condition), axis)


@operator("Unique")
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    values, firsts, inverse, counts = np.unique(x, True, True, True, axis)
    if sorted:
        return values, firsts, inverse.reshape(-1), counts
    order = np.argsort(firsts)
    return np.take(values, order, axis), firsts[order], np.argsort(order)[inverse.reshape(-1)], counts[order]
