"""Kernels written as a newcomer would, beside the same kernels in CUDA."""

from __future__ import annotations

from typing import Any

import numpy as np

import shoal
from shoal import Array, Device, f32, global_id, kernel
from shoal.bench.cuda import compiled, with_cupy
from shoal.bench.jobs import Arrays, BenchmarkJob, Contender, as_matrix, reals, register, words


@kernel
def copy(x: Array, out: Array) -> None:
    i = global_id()
    out[i] = x[i]


@kernel
def saxpy(a: f32, x: Array[f32], y: Array[f32]) -> None:
    i = global_id()
    y[i] = a * x[i] + y[i]


@kernel
def stencil(u: Array[f32], out: Array[f32]) -> None:
    i, j = global_id(0), global_id(1)
    if 0 < i < u.shape[0] - 1 and 0 < j < u.shape[1] - 1:
        out[i, j] = 0.2 * (u[i, j] + u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])


def _launching(chosen: shoal.Kernel, *scalars: float, **options: Any) -> Any:
    def ours(device: Device, *inputs: Any) -> Contender:
        arrays = [shoal.asarray(data, device=device) for data in inputs]
        arrays += [shoal.zeros_like(arrays[0])] * (len(arrays) == 1)
        variant, shape = shoal.Kernel(chosen, **options), inputs[0].shape  # a new kernel sees a swept policy
        return Contender(lambda: variant[shape](*scalars, *arrays), device.synchronize, lambda: [arrays[-1].numpy()])

    return ours


def _assigning(device: Device, data: Any) -> Contender:
    x, y = shoal.asarray(data, device=device), shoal.empty(data.shape, data.dtype, device=device)
    return Contender(lambda: y.__setitem__(..., x), device.synchronize, lambda: [y.numpy()])


def _smoothed(u: Any) -> Arrays:
    out = np.zeros_like(u)
    out[1:-1, 1:-1] = 0.2 * (u[1:-1, 1:-1] + u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return [out]


def _register_naive(suffix: str, group: str, **options: Any) -> None:
    register(
        BenchmarkJob(
            f"saxpy{suffix}",
            lambda n: [reals(n), reals(n, 1)],
            _launching(saxpy, 2.0, **options),
            lambda x, y: [2 * x + y],
            lambda x, y: compiled("saxpy", [x], [y], x.shape),
            "CUDA",
            group,
            traffic=12,
            accumulates=True,
        )
    )
    register(
        BenchmarkJob(
            f"stencil{suffix}",
            lambda n: [as_matrix(reals(n))],
            _launching(stencil, **options),
            _smoothed,
            lambda u: compiled("stencil", [u], [np.zeros(u.shape, u.dtype)], u.shape),
            "CUDA",
            group,
            traffic=8,
            tolerance=1e-6,
        )
    )


@shoal.elementwise
def _fused(x: f32, y: f32, z: f32) -> f32:
    return (x * y + z) * x


def _fused_job(device: Device, *inputs: Any) -> Contender:
    arrays = [shoal.asarray(data, device=device) for data in inputs]
    out = shoal.empty_like(arrays[0])
    return Contender(lambda: _fused(*arrays, out=out), device.synchronize, lambda: [out.numpy()])


for _name, _ours in (("copy", _launching(copy)), ("array_copy", _assigning)):
    register(
        BenchmarkJob(
            _name,
            lambda n: [words(n)],
            _ours,
            lambda x: [x.copy()],
            lambda x: compiled("copy", [x], [np.zeros(x.shape, x.dtype)], x.shape),
            "cudaMemcpy",
            "kernels",
            traffic=8,
        )
    )
_register_naive("", "kernels")
register(
    BenchmarkJob(
        "fused_expression",
        lambda n: [reals(n, seed) for seed in range(3)],
        _fused_job,
        lambda x, y, z: [(x * y + z) * x],
        lambda *inputs: with_cupy(lambda _, x, y, z: [(x * y + z) * x], inputs),
        "CuPy",
        "kernels",
        traffic=16,
        tolerance=1e-6,
    )
)
_register_naive("_unchecked", "options", checked=False)
for _size in (64, 128, 256, 512, 1024):
    _register_naive(f"_group_{_size}", "options", group_size=_size)
