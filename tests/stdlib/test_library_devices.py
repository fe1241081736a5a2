"""Each of the library's kernels, on every driver. Types and arguments are varied on the simulator, in other files."""

import os
import subprocess
import sys
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.folds import (
    Affine,
    abut,
    affine_maps,
    as_structs,
    assert_same,
    boundary_sizes,
    compose,
    composed,
    examples,
    intervals,
    keys_in_runs,
    numbers,
    policies,
    run_starts,
    seeds,
    sizes,
    stalled_tiles,
)

import shoal
from shoal.backends.sim.driver import DEFAULT_TARGET
from shoal.runtime.device.api import simulator
from shoal.stdlib.core import call_cache


def for_sizes(check, count=8, least=0):
    for n in boundary_sizes():
        check(max(n, least), n)
    examples(count)(given(sizes(least), seeds)(check))()


def check_transform(n, seed):
    x, y = numbers(n, "f4", seed), numbers(n, "i1", seed)
    assert_same(shoal.transform((x, y), lambda a, b: (a * b + 1, a > b)), (x * y + 1, x > y))


def check_sum(n, seed):
    x = numbers(n, "i4", seed)
    assert_same(shoal.reduce(x), x.sum(dtype=np.int32))


def check_ordered_reduce(n, seed):
    maps = affine_maps(n, seed)
    assert shoal.reduce(as_structs(*maps), compose) == Affine(*[column[-1] for column in composed(*maps)])


def check_scan(n, seed):
    x = numbers(n, "u4", seed)
    assert_same(shoal.inclusive_scan(x), x.cumsum(dtype=np.uint32))


def check_ordered_scan(n, seed):
    maps = affine_maps(n, seed)
    assert_same(shoal.inclusive_scan(as_structs(*maps), compose), as_structs(*composed(*maps)))


def check_copy_if(n, seed):
    x, limit = numbers(n, "i4", seed), np.int32(numbers(1, "i4", seed + 1)[0])
    assert_same(shoal.copy_if(x, lambda v: v > limit), x[x > limit])


def check_reduce_by_key(n, seed):
    keys, values = keys_in_runs(n, seed), numbers(n, "f4", seed)
    starts = run_starts(keys)
    assert_same(shoal.reduce_by_key(keys, values), (keys[starts], np.add.reduceat(values, starts)))


def check_segmented_reduce(n, seed):
    """One segment has about half of the data, and the rest are short or empty."""
    random = np.random.default_rng(seed)
    cuts = random.integers(0, n + 1, random.choice([0, 3, n // 4, n]))
    offsets = np.sort(np.r_[0, cuts[(cuts < n // 5) | (cuts > 7 * n // 10)], n]).astype(np.int32)
    x = numbers(n, "u4", seed)
    running = np.r_[np.uint32(0), x.cumsum(dtype=np.uint32)]
    assert_same(shoal.segmented_reduce(x, offsets), np.diff(running[offsets]))


CHECKS = [check_sum, check_scan, check_ordered_scan, check_copy_if, check_reduce_by_key, check_segmented_reduce]


@pytest.mark.parametrize("check", [check_transform, *CHECKS])
def test_algorithm(shoal_device, check):
    for_sizes(check)


def test_reduce_keeps_order(shoal_device):
    for_sizes(check_ordered_reduce, least=1)


@pytest.mark.parametrize("check", CHECKS)
def test_subgroup_widths(each_width, check):
    for n in (1, 700, 2563):
        check(n, n)


@pytest.mark.parametrize("check", [check_scan, check_reduce_by_key])
def test_tiles_without_tickets_may_start_in_any_order(check):
    with simulator(replace(DEFAULT_TARGET, traits=DEFAULT_TARGET.traits | {"ordered_groups"}), shuffle_seed=1):
        check(9000, 2)


@pytest.mark.parametrize(
    ("dtype", "feature", "name"),
    [("f4", "atomic_order", "reduce_in_one_pass"), ("i4", "atomic_i64", "sum_in_one_pass")],
)
def test_reduce_in_one_pass(plain_device, dtype, feature, name):
    """Each launch leaves the counter ready for the next: after an error too, and in a replay."""
    if feature not in plain_device.features:
        pytest.skip(f"without {feature} it takes two passes")

    def checked(v):
        assert v != 5
        return v

    with policies("reduce", like="emulated", one_pass_threads=128, items=4, groups=300):
        for n in (2049, 2304, 70_001):
            x = numbers(n, dtype, n)
            with shoal.profile() as profile:
                assert_same(shoal.reduce(x, init=3), x.sum(dtype=dtype) + 3)
            assert name in profile.kernels
            assert shoal.reduce(intervals(n), abut, init=(0, 1)) == (0, n + 1)
            with pytest.raises(AssertionError):
                shoal.transform_reduce(np.arange(n, dtype=dtype), checked)
        x, total = shoal.ones(5000, dtype), shoal.empty((), dtype)
        with shoal.record() as step:
            shoal.reduce(x, out=total)
        x[...] = 3
        step.replay(3)
    assert total.item() == 15_000


@pytest.mark.parametrize(
    "call",
    [
        lambda x: shoal.reduce(x, out=x[:1].copy().reshape(())),
        shoal.inclusive_scan,
        shoal.sort,
        lambda x: shoal.copy_if(x, lambda v: v & 1, out=x.copy(), count_out=shoal.empty((), np.int32)),
    ],
)
def test_calls_that_cannot_fail_leave_no_report_to_fetch(sim_device, call):
    """Fetching one adds a copy to the next wait."""
    x = shoal.asarray(numbers(5000, "u4", 0))
    sim_device.synchronize()
    call(x)
    assert not sim_device._error_buffer.is_awaited


def test_float_sums_are_pairwise_and_repeat_their_bits(shoal_device):
    n = 300_000 if shoal_device.backend == "sim" else 5_000_000
    host = np.full(n, 0.1, np.float32)  # added one by one, these drift by a part in a thousand or more
    x = shoal.asarray(host)
    total = shoal.reduce(x)
    assert abs(total - host.sum(dtype=np.float64)) < 4e-7 * total
    assert shoal.reduce(x).tobytes() == total.tobytes()


def test_nan_wins_argmax(shoal_device):
    x = numbers(3001, "f4", 1)
    assert shoal.argmax(x) == x.argmax()
    x[[1777, 2500]] = np.nan
    assert shoal.argmax(x) == 1777


def test_both_axes(shoal_device):
    lengths = st.sampled_from([1, 2, 3, 4, 12, 33, 64, 65, 260])

    @examples(8)
    @given(st.tuples(lengths, lengths) | st.sampled_from([(4200, 3), (3, 4200)]), seeds)
    def check(shape, seed):
        x = numbers(shape, "i4", seed)
        for axis in (0, 1):
            assert_same(shoal.reduce(x, axis=axis), x.sum(axis, np.int32))
            assert_same(shoal.inclusive_scan(x, axis=axis), x.cumsum(axis, np.int32))

    check()


def test_repeated_calls_see_their_own_data(shoal_device):
    """From the third on, calls that are alike reuse the second one's commands."""
    hosts = [numbers(70_001, "i4", seed) for seed in range(5)]
    arrays, outs = [shoal.asarray(host) for host in hosts], [shoal.empty(70_001, np.int32) for _ in hosts]
    scans = [shoal.inclusive_scan(x) for x in arrays]
    for host, x, scan, out in zip(hosts, arrays, scans, outs, strict=True):
        assert_same(shoal.reduce(x), host.sum(dtype=np.int32))
        assert shoal.inclusive_scan(x, out=out) is out
        assert_same((scan, out), (host.cumsum(dtype=np.int32),) * 2)


def test_a_call_with_too_much_scratch_to_keep_is_captured_only_once(sim_device, monkeypatch):
    monkeypatch.setattr("shoal.runtime.graph.rebindable_graph.MAX_KEPT_BYTES", 0)
    host = numbers(3001, "i4", 0)
    x = shoal.asarray(host)
    with mock.patch.object(call_cache, "attach", wraps=call_cache.attach) as hook_stack:
        for _ in range(4):
            assert_same(shoal.inclusive_scan(x), host.cumsum(dtype=np.int32))
    assert hook_stack.call_count == 1


def test_scan_in_place(shoal_device):
    for n in boundary_sizes():
        host = numbers(n, "u4", n)
        x = shoal.asarray(host)
        assert shoal.inclusive_scan(x, out=x) is x
        assert_same(x, host.cumsum(dtype=np.uint32))


def test_stalled_tiles_are_read_again(shoal_device):
    """Every third tile never publishes its status, the first among them."""
    if shoal_device._target.kind == "cpu":
        pytest.skip("on a CPU, no tile waits for another")
    starts, stops = intervals(boundary_sizes()[-1])
    with stalled_tiles(3, "scan"):
        assert_same(shoal.inclusive_scan((starts, stops), abut), (np.ones_like(starts), stops))


def test_the_most_elements_that_there_can_be(shoal_device):
    """No index overflows."""
    if shoal_device._target.kind not in ("gpu", "cpu") or not os.environ.get("SHOAL_TEST_THOROUGH"):
        pytest.skip("this takes a GPU, or some seconds on a CPU")
    n = 2**31 - 1
    counting, out = shoal.view.iota(n), shoal.empty(4, np.int32)
    assert shoal.reduce(counting) == np.int64(n * (n - 1) // 2).astype(np.int32)
    assert shoal.reduce(shoal.view.map(counting, lambda i: (i, i + 1)), abut) == (0, n)
    assert shoal.copy_if(counting, lambda i: i > n - 4, out=out).tolist() == [n - 3, n - 2, n - 1]
    assert shoal.segmented_reduce(counting, [0, 3, n - 2, n], shoal.maximum).tolist() == [2, n - 3, n - 1]


def test_more_driver_threads_than_cores():
    """Lavapipe's threads are then descheduled in the middle of tiles."""
    script = """
import numpy as np, shoal
x = np.random.default_rng(0).integers(0, 2**32, 1 << 21, np.uint32)
try:
    on_device = shoal.asarray(x, device="vulkan")
except shoal.DeviceError:
    raise SystemExit(5)
for _ in range(10):
    assert np.array_equal(shoal.inclusive_scan(on_device).numpy(), x.cumsum(dtype=np.uint32))
"""
    done = subprocess.run([sys.executable, "-c", script], env=os.environ | {"LP_NUM_THREADS": "8"}, timeout=120)
    if done.returncode == 5:
        pytest.skip("there is no Vulkan driver")
    assert done.returncode == 0
