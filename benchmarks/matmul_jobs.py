"""Products of matrices, beside cuBLAS by way of torch."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import shoal
from shoal import Array, Device, f16, f32, group_id, i32, kernel, matrix
from shoal.bench.cuda import with_torch
from shoal.bench.jobs import Arrays, BenchmarkJob, Contender, register, square_side, words

_MAX_SIDE = 4096


def _product_side(n: int) -> int:
    return min(_MAX_SIDE, max(32, square_side(n) // 4))


def _matrix(shape: tuple[int, ...], dtype: Any, seed: int) -> Any:
    """Random bytes, or floats from -1 to 1 with all the digits of `f16`."""
    size = int(np.prod(shape))
    if dtype is np.int8:
        return words(-(-size // 4), seed).view(np.int8)[:size].reshape(shape)
    levels = np.linspace(-1, 1, 1 << 16).astype(dtype)
    return levels[words(-(-size // 2), seed).view(np.uint16)[:size]].reshape(shape)


def _squares(dtype: Any, n: int) -> Arrays:
    return [_matrix((_product_side(n),) * 2, dtype, seed) for seed in range(2)]


def _matrix_and_vector(n: int) -> Arrays:
    return [_matrix((square_side(n),) * 2, np.float16, 0), _matrix((square_side(n),), np.float16, 1)]


def _widest(dtype: Any) -> Any:
    return i32 if dtype == np.int8 else dtype


def _job(name: str, inputs: Callable[[int], Arrays], arrange: Callable[[Any, Any], Arrays], **fields: Any) -> None:
    def ours(device: Device, *data: Any) -> Contender:
        a, b = arrange(*(shoal.asarray(each, device=device) for each in data))
        dtype = _widest(a.dtype)
        out = shoal.matmul(a, b, dtype=dtype)
        return Contender(lambda: shoal.matmul(a, b, out, dtype=dtype), device.synchronize, lambda: [out.numpy()])

    def on_host(*data: Any) -> Arrays:
        a, b = arrange(*data)
        exact = np.float64 if a.dtype == np.int8 else np.float32  # NumPy's BLAS has only these
        return [(a.astype(exact, copy=False) @ b.astype(exact, copy=False)).astype(_widest(a.dtype), copy=False)]

    def on_gpu(torch: Any, *data: Any) -> Arrays:
        torch.backends.cuda.matmul.allow_tf32 = False
        a, b = arrange(*data)
        return [torch._int_mm(a, b) if a.dtype == torch.int8 else a @ b]

    fields = {"ours": ours} | fields
    register(
        BenchmarkJob(
            name,
            inputs,
            numpy=on_host,
            peer=lambda *data: with_torch(on_gpu, data),
            peer_name="cuBLAS",
            group="ml",
            **fields,
        )
    )


def _square_job(name: str, dtype: Any, transposes: bool, tolerance: float, **fields: Any) -> None:
    _job(
        name,
        functools.partial(_squares, dtype),
        lambda a, b: (a, b.T if transposes else b),
        tolerance=tolerance,
        operations=lambda n: 2 * _product_side(n) ** 3,
        max_element_bytes=1,
        **fields,
    )


@kernel(group_size=128)
def _by_tiles(a: Array[f16], b: Array[f16], out: Array[f16], tile: shoal.Const[tuple[int, int, int]]) -> None:
    rows, columns, depth = tile
    i, j = group_id(0) * rows, group_id(1) * columns
    total = matrix.accumulator(f32, (rows, columns))
    for k in range(0, a.shape[1], depth):
        matrix.multiply_add(total, matrix.load(a, (i, k), (rows, depth)), matrix.load(b, (k, j), (depth, columns)))
    matrix.store(out, (i, j), total)


def _with_tiles(device: Device, *data: Any) -> Contender:
    a, b = (shoal.asarray(each, device=device) for each in data)
    out = shoal.empty_like(a)
    tile = (128, 128, 32) if "matrix" in device.features else (64, 64, 16)
    launch = _by_tiles.groups[-(-len(a) // tile[0]), -(-len(a) // tile[1])]
    return Contender(lambda: launch(a, b, out, tile), device.synchronize, lambda: [out.numpy()])


_square_job("matmul_f32", np.float32, False, 1e-5)
_square_job("matmul_f32_transposed", np.float32, True, 1e-5)
_square_job("matmul_f16", np.float16, False, 2e-3)
_square_job("matmul_f16_transposed", np.float16, True, 2e-3)
_square_job("matmul_i8_transposed", np.int8, True, 0)
_square_job("matrix_tiles_f16", np.float16, False, 2e-3, ours=_with_tiles)
_job("matvec_f16", _matrix_and_vector, lambda w, x: (w, x), tolerance=2e-3, traffic=2, max_element_bytes=2)
_job("vecmat_f16", _matrix_and_vector, lambda w, x: (x, w), tolerance=2e-3, traffic=2, max_element_bytes=2)
