"""Scans against NumPy and plain loops, on the simulator."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.folds import (
    SCALARS,
    Particle,
    abut,
    affine_maps,
    assert_same,
    compose_pairs,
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
from shoal import f32, maximum, mul, vec3

pytestmark = pytest.mark.usefixtures("on_sim")
shapes = st.lists(st.sampled_from([1, 2, 3, 9, 70, 131]), min_size=2, max_size=3).filter(lambda s: np.prod(s) < 20_000)


def check_intervals(n):
    starts, stops = intervals(n)
    assert_same(shoal.inclusive_scan((starts, stops), abut), (np.ones_like(starts), stops))


@pytest.mark.parametrize("dtype", SCALARS, ids=str)
def test_every_scalar_type(dtype):
    x = numbers(1500, dtype, 0)
    assert_same(shoal.inclusive_scan(x), x.cumsum(dtype=dtype))


def test_the_operator_sees_only_neighbours_in_order(each_width):
    examples(12)(given(sizes())(check_intervals))()


@examples(12)
@given(sizes())
def test_init_comes_once_on_the_left(n):
    starts, stops = intervals(n)
    assert_same(shoal.inclusive_scan((starts, stops), abut, init=(0, 1)), (np.zeros_like(starts), stops))
    assert_same(shoal.exclusive_scan((starts, stops), abut, init=(0, 1)), (np.zeros_like(starts), starts))


@examples(8)
@given(sizes(), seeds)
def test_reverse(n, seed):
    scales, shifts = affine_maps(n, seed)
    expected = tuple(column[::-1] for column in composed(scales[::-1], shifts[::-1]))
    assert_same(shoal.inclusive_scan((scales, shifts), compose_pairs, reverse=True), expected)
    after = shifts[::-1].cumsum(dtype=np.uint32)[::-1] - shifts
    assert_same(shoal.exclusive_scan(shifts, reverse=True), after)


@pytest.mark.parametrize("stall", [1, 2])
def test_stalled_tiles(each_width, stall):
    with stalled_tiles(stall, "scan", threads=32, registers=1, vector_width=1):
        check_intervals(300)


def test_looking_back_over_many_windows():
    """In lockstep no tile has a running total until all have looked back to the first."""
    with policies("scan", threads=32, registers=1, vector_width=1):
        check_intervals(32 * 100 + 5)


@pytest.mark.parametrize("like", ["gpu", "plain_gpu", "cpu"])
def test_the_policies_of_other_devices(like):
    n = 70_001 if like == "gpu" else 9001
    x, keys = numbers(n, "i4", 1), keys_in_runs(n, 3)
    fields = {"min_span": 256} if like == "cpu" else {}
    with policies("scan", "select", "reduce_by_key", like=like, **fields):
        assert_same(shoal.inclusive_scan(x), x.cumsum(dtype=np.int32))
        assert_same(shoal.copy_if(x, lambda v: v > 0), x[x > 0])
        assert_same(shoal.reduce_by_key(keys, x)[1], np.add.reduceat(x, run_starts(keys), dtype=np.int32))
        check_intervals(n)


def test_in_place_with_several_spans(each_width):
    starts, stops = intervals(3333)
    x = (shoal.asarray(starts), shoal.asarray(stops))
    assert shoal.exclusive_scan(x, abut, init=(0, 1), out=x) is x
    assert_same(x, (np.zeros_like(starts), starts))


@examples(25)
@given(shapes, st.data())
def test_order_along_any_axis(shape, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    starts, stops = intervals(*shape, axis=axis)
    firsts = np.broadcast_to(starts.min(axis, keepdims=True), shape)
    assert_same(shoal.inclusive_scan((starts, stops), abut, axis=axis), (firsts, stops))


@pytest.mark.parametrize("axis", [0, 1])
def test_exclusive_reversed_and_in_place_along_an_axis(axis):
    host = numbers((4200, 3) if axis == 0 else (3, 900), "i4", 2)
    x = shoal.asarray(host)
    after = np.flip(np.flip(host, axis).cumsum(axis, np.int32), axis) - host
    assert_same(shoal.exclusive_scan(x, init=5, reverse=True, axis=axis), after + 5)
    shoal.inclusive_scan(x, axis=axis, out=x)
    assert_same(x, host.cumsum(axis, np.int32))


def test_cumsum_widens_and_flattens():
    x = numbers((30, 50), "i1", 3)
    assert_same(shoal.cumsum(x), x.cumsum())
    assert_same(shoal.cumsum(x > 0, 0), (x > 0).cumsum(0))
    assert_same(shoal.cumsum(shoal.asarray(x).T, dtype=f32), x.T.cumsum(dtype=np.float32))
    assert_same(shoal.cumsum(x[:0], 1), x[:0].cumsum(1))


def test_exclusive_scans_start_from_the_identity():
    x = np.array([2, np.nan, 3], np.float32)
    assert_same(shoal.exclusive_scan(x, maximum), np.array([-np.inf, 2, np.nan], np.float32))
    assert shoal.exclusive_scan([2, 3, 4], mul).tolist() == [1, 2, 6]


def test_vectors_and_structs():
    points = numbers((700, 3), "f4", 4)
    assert_same(shoal.inclusive_scan(shoal.asarray(points, vec3)), points.cumsum(0))
    particles = np.zeros(700, Particle)
    particles["position"], particles["charge"] = points, -np.arange(700)
    particles["is_alive"] = np.arange(700) % 97 == 0
    latest = shoal.inclusive_scan(particles, lambda a, b: b if b.is_alive else a)
    assert_same(latest, particles[np.arange(700) // 97 * 97])


@examples(12)
@given(sizes(), seeds)
def test_scans_by_key(n, seed):
    keys, values = keys_in_runs(n, seed), numbers(n, "i4", seed)
    starts, running = run_starts(keys), values.cumsum(dtype=np.int32)
    inclusive = running - np.repeat((running - values)[starts], np.diff(np.r_[starts, n]))
    assert_same(shoal.inclusive_scan_by_key(keys, values), inclusive)
    assert_same(shoal.exclusive_scan_by_key(keys, values, init=9), inclusive - values + 9)


def test_scan_by_key_keeps_order_and_never_crosses_runs(each_width):
    keys = keys_in_runs(1500, 5) + np.arange(1500, dtype=np.int32) // 700
    heads = run_starts(keys)
    lengths = np.diff(np.r_[heads, 1500])
    starts = (np.arange(1500) + np.repeat(np.arange(len(heads)), lengths)).astype(np.int32)
    found = shoal.inclusive_scan_by_key(keys, (starts, starts + 1), abut)
    assert_same(found, (np.repeat(starts[heads], lengths), starts + 1))


def test_equal_gets_the_previous_key_and_then_the_current():
    keys, ones = [1, 2, 3, 2, 3, 3], [1] * 6
    assert shoal.inclusive_scan_by_key(keys, ones, equal=lambda a, b: b == a + 1).tolist() == [1, 2, 3, 1, 2, 1]
    assert shoal.inclusive_scan_by_key(keys, ones, reverse=True, init=10).tolist() == [11, 11, 11, 11, 12, 11]


def test_scan_by_key_into_its_keys_or_values():
    keys, values = np.arange(1500, dtype=np.int32) // 7, np.ones(1500, np.int32)
    for which in (0, 1):
        arrays = shoal.asarray(keys), shoal.asarray(values)
        shoal.inclusive_scan_by_key(*arrays, out=arrays[which])
        assert_same(arrays[which], np.arange(1500, dtype=np.int32) % 7 + 1)


@pytest.mark.parametrize(("columns", "dtype"), [(2, np.int32), (3, np.float32), (4, np.uint32)])
def test_down_a_few_columns(shoal_device, columns, dtype):
    data = np.random.default_rng(columns).integers(0, 9, (1501, columns)).astype(dtype)
    x, sums = shoal.asarray(data), np.cumsum(data, axis=0, dtype=dtype)
    np.testing.assert_array_equal(shoal.inclusive_scan(x, axis=0).numpy(), sums)
    if columns == 3:
        np.testing.assert_array_equal(shoal.exclusive_scan(x[1:], init=5, axis=0).numpy(), sums[:-1] - data[0] + 5)
        data[700, 1] = np.nan
        x = shoal.asarray(data)
        shoal.inclusive_scan(x, shoal.maximum, axis=0, out=x)
        np.testing.assert_array_equal(x.numpy(), np.maximum.accumulate(data))
