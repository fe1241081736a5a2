"""The FFT and dense linear algebra, through NumPy's names, beside CuPy's cuFFT and cuSOLVER."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import shoal
from shoal import Device
from shoal.bench.cuda import with_cupy
from shoal.bench.jobs import Arrays, BenchmarkJob, Contender, allocating, reals, register, square_side

_MAX_ROWS, _MAX_SIDE, _MAX_SYSTEMS = 1 << 16, 4096, 100_000
_SMALL_SIDE = 8


def _job(
    name: str, inputs: Callable[[int], Arrays], call: Callable[..., Any], peer_name: str, tolerance: float
) -> None:
    """`call` takes NumPy or a namespace like it, and then the inputs."""

    def ours(device: Device, *data: Any) -> Contender:
        arrays = [shoal.asarray(each, device=device) for each in data]
        return allocating(lambda: [call(np, *arrays)], device.synchronize)

    register(
        BenchmarkJob(
            name,
            inputs,
            ours,
            numpy=lambda *data: [call(np, *data)],
            peer=lambda *data: with_cupy(lambda cupy, *arrays: [call(cupy, *arrays)], data),
            peer_name=peer_name,
            group="spectral",
            tolerance=tolerance,
            max_element_bytes=2,
        )
    )


def _noise(*shape: int) -> Any:
    return (reals(math.prod(shape)) - 1.5).reshape(shape)


def _signal(*shape: int) -> Arrays:
    return [_noise(*shape, 2).view(np.complex64).reshape(shape)]


def _rows(length: int, n: int) -> Arrays:
    return _signal(min(_MAX_ROWS, max(1, n // 4096)), length)


def _side(n: int) -> int:
    """4,096 at the size for GPUs."""
    return min(_MAX_SIDE, max(4, square_side(n) // 4))


def _systems(*shape: int) -> Arrays:
    """Well conditioned, with the large elements off the diagonal, so that rows have to be swapped."""
    side = shape[-1]
    return [_noise(*shape, side) + math.sqrt(side) * np.eye(side, dtype=np.float32)[::-1], _noise(*shape, 1)]


def _positive_definite(n: int) -> Arrays:
    noise = _noise(_side(n), _side(n))
    return [noise + noise.T + 2 * math.sqrt(len(noise)) * np.eye(len(noise), dtype=np.float32)]


_job("fft_1024", lambda n: _rows(1024, n), lambda xp, x: xp.fft.fft(x), "cuFFT", 1e-5)
_job("fft_1000", lambda n: _rows(1000, n), lambda xp, x: xp.fft.fft(x), "cuFFT", 1e-5)
_job("fft_2d", lambda n: _signal(_side(n), _side(n)), lambda xp, x: xp.fft.fft2(x), "cuFFT", 1e-5)
_job("fft_long", lambda n: _signal(_side(n) ** 2), lambda xp, x: xp.fft.fft(x), "cuFFT", 1e-5)
_job("solve", lambda n: _systems(_side(n)), lambda xp, a, b: xp.linalg.solve(a, b), "CuPy", 1e-4)
_job("cholesky", _positive_definite, lambda xp, a: xp.linalg.cholesky(a), "CuPy", 1e-5)
_job(
    "solve_8x8",
    lambda n: _systems(min(_MAX_SYSTEMS, max(1, n // 256)), _SMALL_SIDE),
    lambda xp, a, b: xp.linalg.solve(a, b),
    "CuPy",
    1e-4,
)
