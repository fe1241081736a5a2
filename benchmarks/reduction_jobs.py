"""The steps of the manual's page on growing a reduction. A test keeps the kernels the same as the page's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import shoal
from shoal import (
    Array,
    Device,
    add,
    atomic,
    barrier,
    global_id,
    global_size,
    group,
    kernel,
    load,
    local_id,
    shared,
    u32,
    unroll,
)
from shoal.bench.cuda import compiled
from shoal.bench.jobs import BenchmarkJob, Contender, register, words


@kernel
def by_atomics(x: Array[u32], total: Array[u32]) -> None:
    atomic.add(total, 0, x[global_id()])


@kernel
def by_tree(x: Array[u32], total: Array[u32]) -> None:
    i, t = global_id(), local_id()
    sums = shared(u32, 256)
    sums[t] = x[i] if i < len(x) else 0
    for level in unroll(8):
        barrier()
        if t < 128 >> level:
            sums[t] += sums[t + (128 >> level)]
    if t == 0:
        atomic.add(total, 0, sums[0])


@kernel
def by_collective(x: Array[u32], total: Array[u32]) -> None:
    i = global_id()
    part = group.reduce(x[i] if i < len(x) else 0, add)
    if local_id() == 0:
        atomic.add(total, 0, part)


@kernel
def by_wide_loads(x: Array[u32], total: Array[u32]) -> None:
    i, quads, own = global_id(), len(x) // 4, u32(0)
    for quad in range(i, quads, global_size()):
        own += sum(load(x, 4 * quad, 4))
    if i < len(x) % 4:
        own += x[4 * quads + i]
    part = group.reduce(own, add)
    if local_id() == 0:
        atomic.add(total, 0, part)


def _step(name: str, launch: Callable[[int], Callable[..., None]]) -> None:
    def ours(device: Device, data: Any) -> Contender:
        x, total = shoal.asarray(data, device=device), shoal.zeros(1, u32, device=device)
        return Contender(lambda: launch(len(x))(x, total), device.synchronize, lambda: [total.numpy()])

    register(
        BenchmarkJob(
            f"sum_{name}",
            lambda n: [words(n)],
            ours,
            lambda x: [x.sum(dtype=u32, keepdims=True)],
            lambda x: compiled("reduce", [x], [np.zeros(1, u32)], x.shape),
            group="reduction",
            traffic=4,
            accumulates=True,
        )
    )


_step("by_atomics", lambda n: by_atomics[n])
_step("by_tree", lambda n: by_tree.cover[n])
_step("by_collective", lambda n: by_collective.cover[n])
_step("by_wide_loads", lambda n: by_wide_loads.cover[n // 64 + 1])
