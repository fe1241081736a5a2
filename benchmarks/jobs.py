"""What a job of the benchmark is."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Arrays = Sequence[Any]


class NoPeerError(Exception):
    """A peer's library, compiler or GPU is missing."""


@dataclass(frozen=True)
class Contender:
    """One way to do a job, with its data in place."""

    run: Callable[[], object]
    wait: Callable[[], object]
    results: Callable[[], Arrays]  # as NumPy arrays
    launches: int = 1  # in each run, for a job that times one of them


@dataclass(frozen=True)
class Job:
    """`ours` takes a device and the inputs; `peer` and `numpy` take the inputs. The inputs are NumPy arrays."""

    name: str
    inputs: Callable[[int], Arrays]
    ours: Callable[..., Contender]
    numpy: Callable[..., Arrays]
    peer: Callable[..., Contender] | None = None
    peer_name: str = "CUB"
    group: str = "library"
    traffic: float = 0  # the bytes for each element that have to cross the memory bus
    widest: int = 4  # the bytes for each element in its largest array
    size: int = 0  # of a job that has only one
    tolerance: float = 0  # as a share of the largest expected value
    waits_each: bool = False  # it is timed from call to finish, rather than back to back
    accumulates: bool = False  # only its first run gives the expected results
    operations: Callable[[int], float] | None = None  # floating-point ones, for a job that they bound


JOBS: dict[str, Job] = {}


def register(job: Job) -> None:
    JOBS[job.name] = job


def on_host(function: Callable[..., Arrays], inputs: Arrays) -> Contender:
    latest: list[Arrays] = [()]

    def run() -> None:
        latest[0] = function(*inputs)

    return Contender(run, lambda: None, lambda: latest[0])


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
