"""A spread of real kernels for outside checkers to look at. Each job checks its own result.

`python -m support.workload SPEC JOB...` runs jobs on a device, in a process that a checker watches.
"""

import math
import sys

import numpy as np

import shoal
from shoal import Array, atomic, barrier, f32, global_id, group, i32, kernel, local_id, shared, u32

SIZE = 9000
RACE_NOTICE = "now a race:"


@kernel
def mixed_types(x: Array[f32], small, wide, out: Array[f32]):
    i = global_id()
    best = -math.inf
    for k in range(3):
        best = max(best, math.exp(x[(i + k) % len(x)]))
    small[i] = small[i] // 3
    wide[i] = wide[i] * 5 + small[i]
    out[i] = best if i % 2 else math.nan


@kernel(group_size=64)
def cooperate(x: Array[i32], out: Array[i32], total: Array[f32], counts: Array[u32]):
    tile = shared(i32, 64)
    tile[local_id()] = x[global_id()]
    barrier()
    value = tile[63 - local_id()]
    while group.reduce(value, max) > 100:
        value //= 2
    out[global_id()] = value
    atomic.add(total, 0, 0.5)
    atomic.add(counts, value % 4, 1)


@kernel
def racy(x: Array[i32]):
    x[0] = global_id()


def kernels():
    x, out = np.linspace(0, 1, 64, dtype=np.float32), np.zeros(64, np.float32)
    small, wide = np.arange(-32, 32, dtype=np.int8), np.arange(64, dtype=np.int64) << 35
    mixed_types[64](x, small, wide, out)
    assert wide.tolist() == [(5 * i << 35) + (i - 32) // 3 for i in range(64)]
    assert np.isnan(out[::2]).all() and np.allclose(out[1:62:2], np.exp(x[3::2]))
    values, total, counts = np.arange(128, dtype=np.int32), np.zeros(1, np.float32), np.zeros(4, np.uint32)
    halved = np.zeros_like(values)
    cooperate[128](values, halved, total, counts)
    assert halved.tolist() == [*range(63, -1, -1), *(v // 2 for v in range(127, 63, -1))]
    assert total[0] == 64 and counts.tolist() == [32] * 4


def _keys():
    return np.random.default_rng(0).integers(0, 2**32, SIZE, np.uint32)


def scans():
    x = _keys()
    assert shoal.reduce(x, shoal.add) == x.sum(dtype=np.uint32)
    assert np.array_equal(shoal.inclusive_scan(x), x.cumsum(dtype=np.uint32))
    assert np.array_equal(shoal.copy_if(x, lambda v: v % 3 == 0), x[x % 3 == 0])


def sorts():
    x = _keys()
    assert np.array_equal(shoal.sort(x), np.sort(x))


def race():
    """Shows that a race checker is awake."""
    print(RACE_NOTICE, file=sys.stderr, flush=True)
    racy[4](np.zeros(1, np.int32))


if __name__ == "__main__":
    with shoal.device(sys.argv[1]):
        for job in sys.argv[2:]:
            globals()[job]()
