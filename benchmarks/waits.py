"""How long a user waits on each device, beyond the kernels themselves: `python -m shoal.bench.waits [DEVICE ...]`.

Each figure comes from a new process. The caches of Shoal and of NVIDIA's drivers start empty.
"""

from __future__ import annotations

import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import shoal
from shoal import Array, f32, global_id, kernel
from shoal.bench import everyday_jobs  # noqa: F401 (it fills the table)
from shoal.bench.jobs import JOBS, reals
from shoal.runtime.jit.build_queue import finish_builds

_CACHE_SETTINGS = ("SHOAL_CACHE_DIR", "CUDA_CACHE_PATH", "__GL_SHADER_DISK_CACHE_PATH")
_SORTED, _FIRST_SIZE, _NEW_SIZE = 1 << 20, 1 << 16, 1 << 22
_ROUNDS, _CALLS = 15, 200


@kernel
def _scale(x: Array[f32], factor: f32, out: Array[f32]) -> None:
    out[global_id()] = x[global_id()] * factor


def _seconds(action: Callable[[], object], device: shoal.Device) -> float:
    device.synchronize()
    start = time.perf_counter()
    action()
    device.synchronize()
    return time.perf_counter() - start


def sort_seconds(spec: str) -> float:
    x, results = shoal.asarray(reals(_SORTED), device=spec), []
    seconds = _seconds(lambda: results.append(shoal.sort(x)), x.device)
    np.testing.assert_array_equal(results[0].numpy(), np.sort(reals(_SORTED)))
    return seconds


def new_size_seconds(spec: str) -> float:
    """Of the first run of every everyday line at a second size."""
    device, jobs = shoal.device(spec), [job for job in JOBS.values() if job.group == "everyday"]
    for job in jobs:
        job.ours(device, *job.inputs(_FIRST_SIZE)).run()
    finish_builds()
    contenders = [job.ours(device, *job.inputs(_NEW_SIZE)) for job in jobs]
    return _seconds(lambda: [contender.run() for contender in contenders], device)


def lambda_call_seconds(spec: str) -> float:
    """What a repeated `transform` with a lambda that captures a number takes, beyond the launch of a like kernel."""
    x, factor = shoal.ones(256, device=spec), 2.0
    out = shoal.empty_like(x)

    def each(call: Callable[[], object]) -> float:
        return _seconds(lambda: [call() for _ in range(_CALLS)], x.device) / _CALLS

    calls = lambda: shoal.transform(x, lambda v: v * factor, out=out), lambda: _scale[256](x, factor, out)
    return statistics.median(each(calls[0]) - each(calls[1]) for _ in range(_ROUNDS))


def _in_new_process(measure: Callable[[str], float], spec: str) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, spec).result()


def main(specs: Sequence[str]) -> None:
    for spec in specs or [str(shoal.device())]:
        with tempfile.TemporaryDirectory() as folder:
            os.environ.update(dict.fromkeys(_CACHE_SETTINGS, folder))
            for name in ("the first sort", "the same in a second process"):
                print(f"{spec}: {name}: {_in_new_process(sort_seconds, spec):.3f} s", flush=True)
            print(
                f"{spec}: a call with a lambda: {_in_new_process(lambda_call_seconds, spec) * 1e6:.1f} µs", flush=True
            )
            print(f"{spec}: every line at a new size: {_in_new_process(new_size_seconds, spec):.2f} s", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
