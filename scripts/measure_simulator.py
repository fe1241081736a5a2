"""The simulator's speed with every check on, in CPU time: threads a second on saxpy, and a sort of 100,000 keys."""

import sys
import time
from collections.abc import Callable

import numpy as np

import shoal
from shoal import Array, f32, global_id, kernel

THREADS, MIN_THREADS_A_SECOND = 4_000_000, 5e6
KEYS, MAX_SORT_SECONDS = 100_000, 5.0


@kernel
def saxpy(a: f32, x: Array[f32], y: Array[f32]) -> None:
    i = global_id()
    y[i] = a * x[i] + y[i]


def cpu_seconds(action: Callable[[], object]) -> float:
    start = time.process_time()
    action()
    shoal.device().synchronize()
    return time.process_time() - start


def saxpy_rate(threads: int) -> float:
    x, y = shoal.ones(threads), shoal.zeros(threads)
    seconds = sorted(cpu_seconds(lambda: saxpy[threads](2.0, x, y)) for _ in range(5))[2]
    np.testing.assert_array_equal(y.numpy(), 10)
    return threads / seconds


def sort_seconds(dtype: type) -> tuple[float, float]:
    """The first call, which compiles, and the second."""
    host = (np.random.default_rng(0).random(KEYS) * 2**31).astype(dtype)
    keys, out = shoal.asarray(host), shoal.empty(KEYS, dtype)
    first, second = (cpu_seconds(lambda: shoal.sort(keys, out=out)) for _ in range(2))
    np.testing.assert_array_equal(out.numpy(), np.sort(host))
    return first, second


def main() -> int:
    is_fast_enough = True
    with shoal.device("sim"):
        for threads in (THREADS // 40, THREADS):
            rate = saxpy_rate(threads)
            print(f"saxpy, {threads:,} threads: {rate / 1e6:.1f} million a second")
            is_fast_enough &= rate >= MIN_THREADS_A_SECOND
        for dtype in (np.uint32, np.float32, np.int64):
            first, second = sort_seconds(dtype)
            print(f"sort, {KEYS:,} {dtype.__name__} keys: {first:.2f} s with compilation, then {second:.2f} s")
            is_fast_enough &= first <= MAX_SORT_SECONDS
    return int(not is_fast_enough)


if __name__ == "__main__":
    sys.exit(main())
