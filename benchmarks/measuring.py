"""Running one job on several devices: checking each result, and timing each beside the peer."""

from __future__ import annotations

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import shoal
from shoal import Device, ShoalError
from shoal.bench.jobs import Arrays, BenchmarkJob, Contender, NoPeerError, allocating
from shoal.bench.variants import Variant
from shoal.runtime.jit.build_queue import finish_builds

_ROUNDS = 5
_CHUNK = 1 << 22  # elements that one thread compares at a time


@dataclass(frozen=True)
class Durations:
    warm: float  # seconds of work before timing: some drivers leave an idle GPU at a low clock
    timed: float


@dataclass
class Measurement:
    job: str
    size: int
    device: str
    variant: str = ""
    seconds: float | None = None
    peer: str = ""
    peer_seconds: float | None = None
    status: str = "ok"  # or "wrong: ...", "failed: ..." or "skipped: ..."
    scratch_bytes: int | None = None
    kernels: dict[str, float] = field(default_factory=dict)  # seconds on the device, in one run

    @property
    def ratio(self) -> float | None:
        return self.peer_seconds / self.seconds if self.peer_seconds and self.seconds else None


def time_of(contender: Contender, job: BenchmarkJob, durations: Durations) -> float:
    """The median over several rounds of the seconds that one run takes."""

    def batch(runs: int) -> float:
        start = time.perf_counter()
        for _ in range(runs):
            contender.run()
            if job.measures_latency:
                contender.wait()
        contender.wait()
        return time.perf_counter() - start

    runs, spent = 1, 0.0
    while True:
        taken = batch(runs)
        spent += taken
        if taken < durations.timed / _ROUNDS / 2:
            runs *= 2
        elif spent >= durations.warm:
            break
    rounds = _ROUNDS if taken < durations.timed else 3
    return statistics.median(batch(runs) for _ in range(rounds)) / runs / contender.launches


def mismatch(found: Arrays, expected: Arrays, tolerance: float) -> str | None:
    if [np.shape(data) for data in found] != [np.shape(data) for data in expected] or not expected:
        return f"shapes {[np.shape(data) for data in found]}, not {[np.shape(data) for data in expected]}"
    for ours, theirs in zip(map(np.ravel, found), map(np.ravel, expected), strict=True):
        if ours.dtype.names:
            ours, theirs = ours.view(np.uint32), theirs.view(np.uint32)

        def first_fault(start: int, ours: Any = ours, theirs: Any = theirs) -> int | None:
            a, b = ours[start : start + _CHUNK], theirs[start : start + _CHUNK]
            is_inexact = tolerance and b.dtype.kind in "fc"
            wide = np.complex64 if b.dtype.kind == "c" else np.float32
            agrees = np.abs(a.astype(wide) - b) <= tolerance * np.abs(b).max() if is_inexact else a == b
            return None if agrees.all() else start + int(agrees.argmin())

        with ThreadPoolExecutor(8) as pool:
            for at in pool.map(first_fault, range(0, len(ours), _CHUNK)):
                if at is not None:
                    return f"element {at} is {ours[at]}, not {theirs[at]}"
    return None


def _results_and_time(contender: Contender, job: BenchmarkJob, durations: Durations) -> tuple[Arrays, float]:
    contender.run()
    contender.wait()
    finish_builds()
    first = contender.results() if job.accumulates else None
    seconds = time_of(contender, job, durations)
    return first or contender.results(), seconds


def _peer(job: BenchmarkJob, inputs: Arrays, on_gpu: bool, durations: Durations) -> tuple[str, Arrays, float]:
    if on_gpu and job.peer:
        with contextlib.suppress(NoPeerError):
            return job.peer_name, *_results_and_time(job.peer(*inputs), job, durations)
    on_host = allocating(lambda: job.numpy(*inputs), lambda: None)
    return "NumPy", *_results_and_time(on_host, job, Durations(0, durations.timed))


def size_on(device: Device, job: BenchmarkJob, size: int) -> int:
    """The size asked for, halved until the job's arrays fit the device's limit."""
    size = job.size or size
    while size * job.max_element_bytes > device.limits.max_array_bytes and not job.size:
        size //= 2
    return size


def measure(
    job: BenchmarkJob, size: int, devices: Sequence[Device], variants: Sequence[Variant], durations: Durations
) -> Iterator[Measurement]:
    def setting(device: Device) -> tuple[int, bool]:
        return size_on(device, job, size), device._target.kind == "gpu"

    for n, on_gpu in dict.fromkeys(map(setting, devices)):
        inputs = job.inputs(n)
        peer, expected, peer_seconds = _peer(job, inputs, on_gpu, durations)
        for device in devices:
            for variant in variants if setting(device) == (n, on_gpu) else ():
                row = Measurement(job.name, n, str(device), variant.label, peer=peer, peer_seconds=peer_seconds)
                with variant.applied():
                    _fill(row, job, lambda: job.ours(device, *inputs), expected, durations)  # noqa: B023 - it runs at once
                yield row


def _fill(
    row: Measurement, job: BenchmarkJob, prepare: Callable[[], Contender], expected: Arrays, durations: Durations
) -> None:
    try:
        contender = prepare()
        results, seconds = _results_and_time(contender, job, durations)
        if fault := mismatch(results, expected, job.tolerance):
            row.status = f"wrong: {fault}"
            return
        row.seconds = seconds
        with shoal.profile() as profile:
            contender.run()
        row.scratch_bytes = profile.bytes_allocated
        row.kernels = {name: total.seconds for name, total in profile.kernels.items()}
    except (MemoryError, shoal.UnsupportedError) as error:
        row.status = f"skipped: {error}"
    except (ShoalError, ValueError, TypeError, AssertionError) as error:
        row.status = f"failed: {type(error).__name__}: {error}"
