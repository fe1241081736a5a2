import gc
import tracemalloc
import weakref
from dataclasses import replace

import numpy as np
import pytest
from support.launches import bump

import shoal
from shoal import global_id, i32, kernel, u8
from shoal.backends.sim.driver import DEFAULT_TARGET
from shoal.runtime.device.api import simulator
from shoal.runtime.device.memory_pool import size_class


def test_size_classes_waste_an_eighth_at_most():
    for size in [*range(600), *np.random.default_rng(0).integers(1, 1 << 40, 500).tolist()]:
        assert size <= size_class(size) <= max(size + 16, size * 9 // 8)
        assert size_class(size) % 16 == 0 < size_class(size)


def test_a_buffer_is_reused_only_once_its_last_view_is_gone():
    with simulator():
        view = shoal.zeros(1000)[10:]
        buffer = view._storage.buffer
        other = shoal.zeros(1000)
        assert other._storage.buffer is not buffer
        del view
        assert shoal.empty(990)._storage.buffer is buffer


def test_a_reused_buffer_counts_as_uninitialised():
    with simulator() as device:
        shoal.zeros(8, i32)
        bump[8](shoal.empty(8, i32))
        with pytest.raises(shoal.RaceError):
            device.synchronize()


def test_idle_memory_is_bounded():
    with simulator(sanitize=False) as device:
        pool = device._context.pool
        for megabytes in range(20, 36):
            shoal.empty(megabytes << 20, u8)
        many = [shoal.empty(1) for _ in range(3000)]
        del many
        device.synchronize()
        assert (pool.used_bytes, pool._idle_count) == (0, 1024)
        assert pool.idle_bytes <= 64 << 20
        device.trim()
        assert pool.idle_bytes == 0


def test_running_out_of_memory_frees_the_pool_and_tries_again(monkeypatch):
    with simulator() as device:
        driver, held = device._context.driver, {}
        allocate = driver.allocate

        def limited(size):
            if sum(held.values()) + size > 10_000:
                raise MemoryError("full")
            buffer = allocate(size)
            held[buffer] = size
            return buffer

        monkeypatch.setattr(driver, "allocate", limited)
        monkeypatch.setattr(driver, "free", held.pop)
        shoal.empty(3000, u8)
        cycle = [shoal.empty(4000, u8)]
        cycle.append(cycle)
        del cycle
        kept = shoal.zeros(8000, u8)
        with pytest.raises(MemoryError, match="full"):
            shoal.empty(8000, u8)
        assert not kept.numpy().any()


def test_too_large_an_array_is_refused_before_allocating(shoal_device):
    most, used = shoal_device.limits.max_array_bytes, shoal_device._context.pool.used_bytes
    with pytest.raises(MemoryError):
        shoal.empty(most // 128 + 1, shoal.mat(4, 4, shoal.f64))
    with pytest.raises(MemoryError):
        shoal.asarray(np.broadcast_to(np.float64(0), most // 8 + 1))
    for shape in (2**31, (2**16, 2**16), (0, 2**31)):
        with pytest.raises(ValueError, match="2,147,483,647 elements"):
            shoal.empty(shape, u8)
    assert shoal_device._context.pool.used_bytes <= used


def test_the_largest_array_gets_no_larger_buffer():
    with simulator(replace(DEFAULT_TARGET, limits=replace(DEFAULT_TARGET.limits, max_array_bytes=100_000))):
        assert shoal.empty(99_999, u8)._storage.size == 100_000


def test_a_launch_works_after_the_driver_runs_out_of_memory(plain_device):
    if plain_device.backend == "sim":
        pytest.skip("its memory is NumPy's")
    with pytest.raises(MemoryError):
        plain_device._context.allocate(plain_device, 1 << 46)
    x = shoal.zeros(3, i32)
    bump[3](x)
    assert x.tolist() == [1, 1, 1]


def test_arrays_may_be_dropped_while_launches_use_them(plain_device):
    kept = []
    for k in range(50):
        scratch = shoal.full(5000, k)
        bump[5000](scratch)
        kept.append(scratch.copy())
        del scratch
        if k % 7 == 0:
            plain_device.trim()
    assert [set(array.tolist()) for array in kept] == [{k + 1} for k in range(50)]


def test_kernels_keep_no_array_alive(sim_device):
    def launch():
        captured, passed, host = shoal.zeros(2), shoal.zeros(2), np.zeros(2, np.float32)

        @kernel
        def mix(x, y):
            x[global_id()] = captured[0] + y[0]

        mix[2](passed, host)
        return [weakref.ref(array) for array in (captured, passed, host)]

    references = launch()
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


def test_launches_and_allocations_leave_memory_flat(plain_device):
    def work(count):
        for k in range(count):
            bump[1 + k % 3](shoal.zeros(3 + k % 50, i32))
        plain_device.synchronize()
        gc.collect()
        pool = plain_device._context.pool
        return tracemalloc.get_traced_memory()[0], pool.used_bytes + pool.idle_bytes

    work(150)
    tracemalloc.start()
    try:
        before, after = work(150), work(300 if plain_device.backend == "sim" else 3000)
    finally:
        tracemalloc.stop()
    assert after[0] - before[0] < 30_000
    assert after[1] <= before[1]
