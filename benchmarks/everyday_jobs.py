"""Everyday NumPy lines, each run unchanged on our arrays and on CuPy's. A line's parameters name its inputs."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

import shoal
from shoal import Device
from shoal.bench.cuda import with_cupy
from shoal.bench.jobs import Arrays, BenchmarkJob, Contender, allocating, as_matrix, reals, register, words

_INPUTS: dict[str, Callable[[int], Any]] = {
    "x": lambda n: reals(n) * 2 - 2.5,  # from -0.5 to 1.5, so that sums don't cancel
    "y": lambda n: reals(n, 1) * 2 - 2.5,
    "p": lambda n: reals(n, 2),  # positive
    "d": lambda n: reals(n).astype(np.float64),
    "steps": lambda n: (words(n) % 3).astype(np.float32) - 1,  # whose running sums are exact in any order
    "k": lambda n: (words(n) % 1000).astype(np.int32),
    "at": lambda n: (words(n, 1) % n).astype(np.int32),
    "pixels": lambda n: words(n).astype(np.uint8),
    "edges": lambda n: np.linspace(-0.5, 1.5, 1000, dtype=np.float32),
    "a": lambda n: as_matrix(reals(n)),
    "b": lambda n: as_matrix(reals(n, 1)),
    "row": lambda n: as_matrix(reals(n, 2))[0].copy(),
    "column": lambda n: as_matrix(reals(n, 2))[:, :1].copy(),
    "points": lambda n: reals(n)[: n // 3 * 3].reshape(-1, 3),
}


def _softmax(a: Any) -> Any:
    weights = np.exp(a - a.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def _updated(x: Any, y: Any) -> Any:
    result = x.copy()
    result += 0.1 * y
    return result


def _masked(x: Any) -> Any:
    result = x.copy()
    result[result < 0] = 0
    return result


def _added_at(k: Any) -> Any:
    result = np.zeros_like(k[:4])
    np.add.at(result, k & 3, k & 15)
    return result


def _bordered(a: Any) -> Any:
    result = np.zeros_like(a)
    result[1:-1, 1:-1] = a[1:-1, 1:-1]
    return result


LINES: dict[str, Callable[..., Any]] = {
    # Arithmetic and math
    "add": lambda x, y: x + y,
    "scale": lambda x: 2.5 * x,
    "polynomial": lambda x, y: 2 * x + y * y - 1,
    "lerp": lambda x, y, p: x + (p - 1) * (y - x),
    "update": _updated,
    "distance": lambda x, y: np.sqrt(x**2 + y**2),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "wave": lambda x, y: np.sin(x) * np.cos(y),
    "entropy_terms": lambda p: -p * np.log(p),
    "tanh": lambda x: np.tanh(x),
    "power": lambda p: p**1.5,
    "relu": lambda x: np.maximum(x, 0),
    "clip": lambda x: np.clip(x, 0, 1),
    "where": lambda x, y: np.where(x > y, x, 0.1 * y),
    "in_range": lambda x: (x > 0) & (x < 1),
    "integers": lambda k: (k * 3 + 1) % 7,
    "bits": lambda k: (k >> 2) ^ (k & 15),
    "to_float": lambda pixels: pixels.astype(np.float32) / 255,
    "to_bytes": lambda p: (p * 100).astype(np.uint8),
    "doubles": lambda d: d * d + 1,
    # Broadcasting, strides and copies
    "add_row": lambda a, row: a + row,
    "scale_rows": lambda a, column: a * column,
    "outer": lambda column, row: column * row,
    "transpose": lambda a: a.T.copy(),
    "add_transposed": lambda a, b: a.T + b.T,
    "strided": lambda x: x[::2] + x[1::2],
    "reverse": lambda x: x[::-1].copy(),
    "difference": lambda x: x[1:] - x[:-1],
    "laplacian": lambda a: a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] - 4 * a[1:-1, 1:-1],
    "border": _bordered,
    "concatenate": lambda x, y: np.concatenate([x, y]),
    "roll": lambda x: np.roll(x, 5),
    # Reductions. A scalar goes to the host on both sides.
    "sum": lambda x: float(x.sum()),
    "max": lambda x: float(x.max()),
    "std": lambda x: float(x.std()),
    "argmax": lambda k: int(k.argmax()),
    "any": lambda x: bool((x > 2).any()),
    "count": lambda x: int((x > 0).sum()),
    "squared_error": lambda x, y: float(((x - y) ** 2).mean()),
    "dot": lambda x, y: float(np.dot(x, y)),
    "column_sums": lambda a: a.sum(axis=0),
    "row_means": lambda a: a.mean(axis=1),
    "row_argmin": lambda a: a.argmin(axis=1),
    "centre": lambda a: a - a.mean(axis=0),
    "softmax": _softmax,
    "lengths": lambda points: np.sqrt((points * points).sum(axis=1)),
    # Scans, sorts, searches and indexing
    "cumsum": lambda steps: np.cumsum(steps),
    "cumsum_down": lambda steps: np.cumsum(steps[: len(steps) // 4 * 4].reshape(-1, 4), axis=0),
    "sort": lambda x: np.sort(x),
    "sort_rows": lambda a: np.sort(a, axis=1),
    "argsort_rows": lambda a: np.argsort(a, axis=1, kind="stable"),
    "unique": lambda k: np.unique(k),
    "searchsorted": lambda edges, x: np.searchsorted(edges, x),
    "bincount": lambda k: np.bincount(k),
    "gather": lambda x, at: x[at],
    "add_at": _added_at,
    "select": lambda x: x[x > 0.5],
    "assign_masked": _masked,
    "nonzero": lambda x: np.nonzero(x > 1)[0],
    # Products
    "matrix_vector": lambda a, row: a @ row,
    "gram": lambda a: a @ a.T,
}


@functools.lru_cache(2 * len(_INPUTS))
def _input(name: str, n: int) -> Any:
    return _INPUTS[name](n)


def _ours(line: Callable[..., Any], device: Device, *inputs: Any) -> Contender:
    arrays = [shoal.asarray(data, device=device) for data in inputs]

    def compute() -> Arrays:
        result = line(*arrays)
        # An operator's result may be deferred, and would never be computed if it were only dropped.
        return [shoal.asarray(result) if isinstance(result, shoal.Array) else result]

    return allocating(compute, device.synchronize)


def _register(name: str, line: Callable[..., Any]) -> None:
    names = list(inspect.signature(line).parameters)

    def peer(*inputs: Any) -> Contender:
        return with_cupy(lambda _, *arrays: [line(*arrays)], inputs)

    def inputs(n: int) -> Arrays:
        return [_input(name, n) for name in names]

    ours, on_host = functools.partial(_ours, line), lambda *arrays: [line(*arrays)]
    details: dict[str, Any] = {"max_element_bytes": 8, "tolerance": 1e-4}
    register(BenchmarkJob(f"line_{name}", inputs, ours, on_host, peer, "CuPy", "everyday", **details))


for _name, _line in LINES.items():
    _register(_name, _line)
