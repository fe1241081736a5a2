"""What a call costs apart from its work: launches, small arrays, and transfers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import shoal
from shoal import Device, add, u32
from shoal.bench.cuda import gpu_module, with_cupy
from shoal.bench.jobs import Arrays, BenchmarkJob, Contender, allocating, reals, register, words
from shoal.bench.kernel_jobs import saxpy

_THREADS, _RECORDED = 256, 100
_SAXPY = """extern "C" __global__ void saxpy(float a, const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = a * x[i] + y[i];
}"""


def _launch(device: Device, *inputs: Any) -> Contender:
    x, y = (shoal.asarray(data, device=device) for data in inputs)
    return Contender(lambda: saxpy[_THREADS](2.0, x, y), device.synchronize, lambda: [y.numpy()])


def _raw_kernel(*inputs: Any) -> Contender:
    cupy = gpu_module("cupy")
    x, y = map(cupy.asarray, inputs)
    raw, a, n = cupy.RawKernel(_SAXPY, "saxpy"), np.float32(2), np.int32(_THREADS)
    return Contender(
        lambda: raw((1,), (_THREADS,), (a, x, y, n)), cupy.cuda.runtime.deviceSynchronize, lambda: [y.get()]
    )


def _replay(device: Device, *inputs: Any) -> Contender:
    x, y = (shoal.asarray(data, device=device) for data in inputs)
    with shoal.record() as step:
        for k in range(_RECORDED):
            saxpy[_THREADS](2.0 * (k == 0), x, y)
    y[...] = inputs[1]
    return Contender(step.replay, device.synchronize, lambda: [y.numpy()], _RECORDED)


for _name, _ours in (("launch", _launch), ("replayed_launch", _replay)):
    register(
        BenchmarkJob(
            _name,
            lambda n: [reals(n), reals(n, 1)],
            _ours,
            lambda x, y: [2 * x + y],
            _raw_kernel,
            "CuPy RawKernel",
            "latency",
            size=_THREADS,
            accumulates=True,
        )
    )


def _small(name: str, call: Callable[[Any], Any], like_numpy: Callable[[Any, Any], Any]) -> None:
    """A job on small arrays. Both sides allocate their result, and a sum comes back to the host."""

    def ours(device: Device, data: Any) -> Contender:
        x = shoal.asarray(data, device=device)
        return allocating(lambda: [call(x)], device.synchronize)

    def peer(data: Any) -> Contender:
        return with_cupy(lambda cupy, x: [like_numpy(cupy, x)], [data])

    def numpy(x: Any) -> Arrays:
        return [np.asarray(like_numpy(np, x))]

    register(
        BenchmarkJob(
            name, lambda n: [words(n)], ours, numpy, peer, "CuPy", "latency", size=1 << 20, measures_latency=True
        )
    )


_small("small_reduce", lambda x: shoal.reduce(x, add), lambda xp, x: u32(x.sum(dtype=u32).item()))
_small("small_scan", lambda x: shoal.inclusive_scan(x, add), lambda xp, x: xp.cumsum(x, dtype=u32))
_small("small_sort", lambda x: shoal.sort(x), lambda xp, x: xp.sort(x))


def _keeping(action: Callable[[], Any], wait: Callable[[], object], read: Callable[[Any], Any]) -> Contender:
    """As `allocating`, but each run first frees the last one's result, so that only one is in memory."""
    latest: list[Any] = []

    def run() -> None:
        latest.clear()
        latest.append(action())

    return Contender(run, wait, lambda: [read(latest[0])])


def _upload(device: Device, data: Any) -> Contender:
    return _keeping(lambda: shoal.asarray(data, device=device), device.synchronize, np.asarray)


def _download(device: Device, data: Any) -> Contender:
    return _keeping(shoal.asarray(data, device=device).numpy, device.synchronize, np.asarray)


def _cupy_upload(data: Any) -> Contender:
    cupy = gpu_module("cupy")
    return _keeping(lambda: cupy.asarray(data), cupy.cuda.runtime.deviceSynchronize, cupy.asnumpy)


def _cupy_download(data: Any) -> Contender:
    cupy = gpu_module("cupy")
    return _keeping(cupy.asarray(data).get, cupy.cuda.runtime.deviceSynchronize, np.asarray)


for _name, _ours, _peer in (("upload", _upload, _cupy_upload), ("download", _download, _cupy_download)):
    register(
        BenchmarkJob(
            _name, lambda n: [words(n)], _ours, lambda x: [x.copy()], _peer, "CuPy", "transfers", measures_latency=True
        )
    )
