"""The registry of benchmark jobs, and the seeded inputs that they share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Arrays = Sequence[Any]


class NoPeerError(Exception):
    """A peer's library, compiler or GPU is missing."""


@dataclass(frozen=True)
class Contender:
    """One implementation of a job, ours or a peer's, with its inputs already on its device."""

    run: Callable[[], object]
    wait: Callable[[], object]
    results: Callable[[], Arrays]  # as NumPy arrays
    launches: int = 1  # in each run, for a job that times one of them


@dataclass(frozen=True)
class BenchmarkJob:
    """One benchmark. `inputs` gives NumPy arrays. `ours` takes a device and those; `peer` and `numpy` take those."""

    name: str
    inputs: Callable[[int], Arrays]
    ours: Callable[..., Contender]
    numpy: Callable[..., Arrays]
    peer: Callable[..., Contender] | None = None
    peer_name: str = "CUB"
    group: str = "library"
    traffic: float = 0  # the bytes for each element that have to cross the memory bus
    max_element_bytes: int = 4  # in its largest array
    size: int = 0  # of a job that has only one
    tolerance: float = 0  # as a share of the largest expected value
    measures_latency: bool = False  # it is timed from call to finish, rather than back to back
    accumulates: bool = False  # only its first run gives the expected results
    operations: Callable[[int], float] | None = None  # the FLOPs at a size, for a compute-bound job


JOBS: dict[str, BenchmarkJob] = {}


def register(job: BenchmarkJob) -> None:
    JOBS[job.name] = job


def allocating(
    compute: Callable[[], Iterable[Any]], wait: Callable[[], object], read: Callable[[Any], Any] = np.asarray
) -> Contender:
    """A contender that makes new results in each run. It keeps the latest, and `read` brings one to the host."""
    latest: list[Any] = []

    def run() -> None:
        latest[:] = compute()

    return Contender(run, wait, lambda: [read(result) for result in latest])


@functools.lru_cache(3)
def words(n: int, seed: int = 0) -> Any:
    """Uniformly random `u32`s. Callers share them, so they are read-only."""
    data = np.random.SFC64(seed).random_raw(-(-n // 2)).view(np.uint32)[:n]
    data.flags.writeable = False
    return data


def reals(n: int, seed: int = 0) -> Any:
    """Uniformly random `f32`s from 1 to 2."""
    bits = words(n, seed) >> 9
    bits |= 0x3F800000
    return bits.view(np.float32)


def square_side(n: int) -> int:
    """The largest power of two that is the side of a square of up to `n` elements."""
    return 1 << (n.bit_length() - 1) // 2


def as_matrix(data: Any) -> Any:
    """As much of the array as fills a matrix that is about square."""
    columns = 1 << len(data).bit_length() // 2
    return data[: len(data) // columns * columns].reshape(-1, columns)
