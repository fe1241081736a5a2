"""Kernels as users first write them, with default options, beside the same in `naive_kernels.cu`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import shoal
from shoal import Array, Device, atomic, f32, global_id, i32, kernel, u8
from shoal.bench.cuda import with_raw_kernel
from shoal.bench.jobs import Arrays, BenchmarkJob, Contender, as_matrix, reals, register, words

_BINS = 4096
_ROW_LENGTH = 8  # of the sparse matrix


@kernel
def leaky_relu(x: Array[f32], out: Array[f32]) -> None:
    i = global_id()
    out[i] = x[i] if x[i] > 1.5 else 0.01 * x[i]


@kernel
def gelu(x: Array[f32], out: Array[f32]) -> None:
    i = global_id()
    v = x[i]
    out[i] = 0.5 * v * (1 + math.tanh(0.7978846 * (v + 0.044715 * v * v * v)))


@kernel
def harmonics(x: Array[f32], out: Array[f32]) -> None:
    i, total = global_id(), 0.0
    for k in range(1, 9):
        total += math.sin(k * x[i]) * math.exp(-0.1 * k * x[i])
    out[i] = total


@kernel
def black_scholes(spot: Array[f32], strike: Array[f32], out: Array[f32]) -> None:
    i = global_id()
    d1 = (math.log(spot[i] / strike[i]) + 0.065) / 0.3
    d2 = d1 - 0.3
    out[i] = 0.5 * (spot[i] * math.erfc(-0.70710678 * d1) - 0.98 * strike[i] * math.erfc(-0.70710678 * d2))


@kernel
def smooth(x: Array[f32], taps: Array[f32], out: Array[f32]) -> None:
    i, total = global_id(), 0.0
    for k in range(9):
        total += taps[k] * x[i + k]
    out[i] = total


@kernel
def forces(p: Array[f32], out: Array[f32]) -> None:
    i = global_id()
    fx, fy, fz = 0.0, 0.0, 0.0
    for j in range(len(p)):
        dx, dy, dz = p[j, 0] - p[i, 0], p[j, 1] - p[i, 1], p[j, 2] - p[i, 2]
        square = dx * dx + dy * dy + dz * dz + 0.01
        scale = 1 / (square * math.sqrt(square))
        fx, fy, fz = fx + dx * scale, fy + dy * scale, fz + dz * scale
    out[i, 0], out[i, 1], out[i, 2] = fx, fy, fz


@kernel
def sparse_product(starts: Array[i32], columns: Array[i32], x: Array[f32], out: Array[f32]) -> None:
    i, total = global_id(), 0.0
    for k in range(starts[i], starts[i + 1]):
        total += x[columns[k]]
    out[i] = total


@kernel
def count_bins(bins: Array[i32], out: Array[i32]) -> None:
    atomic.add(out, bins[global_id()], 1)


@kernel
def transpose(a: Array[f32], out: Array[f32]) -> None:
    i, j = global_id(0), global_id(1)
    out[i, j] = a[j, i]


@kernel
def product(a: Array[f32], b: Array[f32], out: Array[f32]) -> None:
    i, j, total = global_id(0), global_id(1), 0.0
    for k in range(a.shape[1]):
        total += a[i, k] * b[k, j]
    out[i, j] = total


@kernel
def blur(a: Array[f32], out: Array[f32]) -> None:
    i, j, total = global_id(0), global_id(1), 0.0
    for di in range(-1, 2):
        for dj in range(-1, 2):
            total += a[min(max(i + di, 0), a.shape[0] - 1), min(max(j + dj, 0), a.shape[1] - 1)]
    out[i, j] = total / 9


@kernel
def life(cells: Array[u8], out: Array[u8]) -> None:
    i, j, around = global_id(0), global_id(1), 0
    for di in range(-1, 2):
        for dj in range(-1, 2):
            around += i32(cells[(i + di) % cells.shape[0], (j + dj) % cells.shape[1]])
    out[i, j] = u8(around == 3 or (around == 4 and cells[i, j] == 1))


@kernel
def brighten(image: Array[u8], out: Array[u8]) -> None:
    i, j = global_id(0), global_id(1)
    for c in range(3):
        out[i, j, c] = u8(min(i32(image[i, j, c]) + 40, 255))


@kernel
def collatz(starts: Array[i32], out: Array[i32]) -> None:
    i, steps = global_id(), 0
    value = starts[i]
    while value != 1:
        value = 3 * value + 1 if value & 1 else value >> 1
        steps += 1
    out[i] = steps


def _black_scholes(spot: Any, strike: Any) -> Any:
    erfc, d1 = np.vectorize(math.erfc, [np.float32]), (np.log(spot / strike) + 0.065) / 0.3
    return 0.5 * (spot * erfc(-0.70710678 * d1) - 0.98 * strike * erfc(-0.70710678 * (d1 - 0.3)))


def _forces(p: Any) -> Any:
    def on(point: Any) -> Any:
        offsets = p - point
        return ((offsets * offsets).sum(axis=1) + 0.01) ** -1.5 @ offsets

    return np.array([on(point) for point in p])


def _neighbourhood_sums(a: Any, mode: Any) -> Any:
    padded = np.pad(a, 1, mode)
    return sum(padded[i : i + a.shape[0], j : j + a.shape[1]] for i in range(3) for j in range(3))


def _life(cells: Any) -> Any:
    around = _neighbourhood_sums(cells, "wrap")
    return (around == 3) | (around == 4) & (cells == 1)


def _collatz(starts: Any) -> Any:
    values, steps = np.arange(1, starts.max() + 1), np.zeros(starts.max(), np.int32)
    while (is_going := values != 1).any():
        values, steps = np.where(is_going, np.where(values & 1, 3 * values + 1, values >> 1), 1), steps + is_going
    return steps[starts - 1]


def _integers(n: int, bound: int) -> Any:
    return (words(n) % bound).astype(np.int32)


def _sparse(n: int) -> Arrays:
    rows = n // _ROW_LENGTH
    return [np.arange(rows + 1, dtype=np.int32) * _ROW_LENGTH, _integers(rows * _ROW_LENGTH, rows), reals(rows)]


def _squares(n: int) -> Arrays:
    side = math.isqrt(n) // 2
    return [reals(side * side, seed).reshape(side, side) for seed in range(2)]


def _naive(
    chosen: shoal.Kernel,
    inputs: Callable[[int], Arrays],
    numpy: Callable[..., Any],
    output: Callable[..., Any] = lambda first, *_: first,
    launch: Callable[..., tuple[int, ...]] = lambda *arrays: arrays[-1].shape,
    **details: Any,
) -> None:
    """`output` gives an array like the kernel's last argument, and `launch` the threads for all of its arguments."""

    def arguments(given: Arrays) -> Arrays:
        like = output(*given)
        return [*given, np.zeros(like.shape, like.dtype)]

    def ours(device: Device, *given: Any) -> Contender:
        arrays = [shoal.asarray(data, device=device) for data in arguments(given)]
        variant, shape = shoal.Kernel(chosen), launch(*arrays)  # a new kernel sees a swept policy
        return Contender(lambda: variant[shape](*arrays), device.synchronize, lambda: [arrays[-1].numpy()])

    def peer(*given: Any) -> Contender:
        arrays = arguments(given)
        return with_raw_kernel(chosen.__name__, arrays, launch(*arrays))

    name, details = f"naive_{chosen.__name__}", {"tolerance": 1e-4, **details}
    register(BenchmarkJob(name, inputs, ours, lambda *given: [numpy(*given)], peer, "CUDA", "naive", **details))


_naive(leaky_relu, lambda n: [reals(n)], lambda x: np.where(x > 1.5, x, 0.01 * x))
_naive(gelu, lambda n: [reals(n) - 1.5], lambda x: 0.5 * x * (1 + np.tanh(0.7978846 * (x + 0.044715 * x * x * x))))
_naive(harmonics, lambda n: [reals(n)], lambda x: sum(np.sin(k * x) * np.exp(-0.1 * k * x) for k in range(1, 9)))
_naive(black_scholes, lambda n: [reals(n), reals(n, 1)], _black_scholes)
_naive(smooth, lambda n: [reals(n), reals(9, 1)], np.correlate, lambda x, _: x[8:])
_naive(forces, lambda n: [reals(24 * math.isqrt(n)).reshape(-1, 3)], _forces, launch=lambda p, _: (len(p),))
_naive(
    sparse_product, _sparse, lambda _, columns, x: x[columns].reshape(-1, _ROW_LENGTH).sum(1), lambda *given: given[-1]
)
_naive(
    count_bins,
    lambda n: [_integers(n, _BINS)],
    lambda bins: np.bincount(bins, minlength=_BINS),
    lambda _: np.zeros(_BINS, np.int32),
    lambda bins, _: bins.shape,
    accumulates=True,
    tolerance=0,
)
_naive(transpose, lambda n: [as_matrix(reals(n))], lambda a: a.T.copy(), lambda a: a.T, tolerance=0)
_naive(product, _squares, np.matmul)
_naive(blur, lambda n: [as_matrix(reals(n))], lambda a: _neighbourhood_sums(a, "edge") / 9)
_naive(life, lambda n: [as_matrix(words(n).astype(np.uint8) & 1)], _life, tolerance=0)
_naive(
    brighten,
    lambda n: [np.stack([as_matrix(words(n, seed).astype(np.uint8)) for seed in range(3)], axis=2)],
    lambda image: np.minimum(image, 215) + 40,
    launch=lambda image, _: image.shape[:2],
    tolerance=0,
)
_naive(collatz, lambda n: [_integers(n, 10_000) + 1], _collatz, tolerance=0)
