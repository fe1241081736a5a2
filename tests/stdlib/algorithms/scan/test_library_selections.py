"""Selections and operations on runs against NumPy, on the simulator."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.folds import (
    SCALARS,
    Particle,
    abut,
    assert_same,
    examples,
    intervals,
    keys_in_runs,
    numbers,
    policies,
    run_starts,
    seeds,
    stalled_tiles,
)

import shoal
from shoal import i32, vec3
from shoal.backends.sim.driver import DEFAULT_TARGET
from shoal.runtime.device.api import simulator

pytestmark = pytest.mark.usefixtures("on_sim")
lengths = st.sampled_from([0, 1, 31, 32, 255, 256, 257, 512]) | st.integers(0, 1500)


@pytest.mark.parametrize("dtype", SCALARS, ids=str)
def test_every_scalar_type_keeps_its_bits(dtype):
    x = numbers(600, "?", 0) if dtype.kind == "b" else numbers(600 * dtype.itemsize, "u1", 0).view(dtype)
    mask = numbers(600, "?", 1)
    assert shoal.copy_where(x, mask).tobytes() == x[mask].tobytes()


@examples(15)
@given(lengths, seeds, st.sampled_from([0, 1, 128, 255]))
def test_selections(n, seed, limit):
    x = numbers(n, "u1", seed)
    chosen = x >= limit
    assert_same(shoal.copy_if(x, lambda v: v >= limit), x[chosen])
    assert_same(shoal.remove_if(x, lambda v: v >= limit), x[~chosen])
    assert_same(shoal.partition_if(x, lambda v: v >= limit), (x[chosen], x[~chosen]))
    assert_same(shoal.flatnonzero(x * chosen), np.flatnonzero(x * chosen).astype(np.int32))


@examples(15)
@given(lengths, seeds)
def test_runs(n, seed):
    keys, values = keys_in_runs(n, seed), numbers(n, "i2", seed)
    starts = run_starts(keys)
    assert_same(shoal.unique_consecutive(keys), keys[starts])
    assert_same(shoal.unique_by_key(keys, values), (keys[starts], values[starts]))
    assert_same(shoal.run_length_encode(keys), (keys[starts], np.diff(np.r_[starts, n]).astype(np.int32)))
    totals = np.add.reduceat(values, starts, dtype=np.int32) + 4
    assert_same(shoal.reduce_by_key(keys, values, init=4, dtype=i32), (keys[starts], totals))


def test_reduce_by_key_keeps_order_past_stalled_tiles(each_width):
    starts, stops = intervals(1100)
    keys = np.searchsorted([1, 2, 300, 1099], np.arange(1100), "right").astype(np.int32)
    heads = run_starts(keys)
    with stalled_tiles(2, "reduce_by_key"):
        found = shoal.reduce_by_key(keys, (starts + keys, stops + keys), abut)
    assert_same(found, (keys[heads], ((starts + keys)[heads], (stops + keys)[np.r_[heads[1:], 1100] - 1])))


@pytest.mark.parametrize("run", [1, 4, 8])
@pytest.mark.parametrize("share", [0.002, 0.06, 0.9])
def test_runs_keep_order_in_tiles_of_a_gpu(each_width, run, share):
    """Runs that span subgroups, that span lanes, and that mostly end in their own."""
    n = 2500
    keys = np.cumsum(np.random.default_rng(run).random(n) < share, dtype=np.int32)
    starts, stops = (column + keys for column in intervals(n))
    heads = run_starts(keys)
    with policies(
        "reduce_by_key", "keyed_scan", like="gpu", threads=32, vector_width=run, max_polls=2, staging_bytes=768
    ):
        totals = shoal.reduce_by_key(keys, (starts, stops), abut)
        running = shoal.inclusive_scan_by_key(keys, (starts, stops), abut)
    assert_same(totals, (keys[heads], (starts[heads], stops[np.r_[heads[1:], n] - 1])))
    assert_same(running, (np.repeat(starts[heads], np.diff(np.r_[heads, n])), stops))


def test_groups_of_twelve_subgroups():
    keys, values = np.arange(16_001, dtype=np.int32) // 13, numbers(16_001, "u4", 0)
    with policies("reduce_by_key", like="gpu", threads=384):
        totals = shoal.reduce_by_key(keys, values)[1]
    assert_same(totals, np.add.reduceat(values, run_starts(keys), dtype=np.uint32))


def test_runs_keep_their_first_key():
    assert shoal.unique_consecutive([1, 2, 3, 7, 8, 1], equal=lambda a, b: b == a + 1).tolist() == [1, 7, 1]
    keys, totals = shoal.reduce_by_key([11, 12, 25, 29], [1, 2, 3, 4], equal=lambda a, b: a // 10 == b // 10)
    assert (keys.tolist(), totals.tolist()) == ([11, 25], [3, 7])
    floats = np.array([-0.0, 0.0, np.nan, np.nan], np.float32)
    assert shoal.unique_consecutive(floats).tobytes() == floats[[0, 2, 3]].tobytes()


def test_tuples_vectors_and_structs():
    a, b = keys_in_runs(600, 3), numbers(600, "?", 2)
    assert_same(shoal.copy_if((a, b), lambda p, q: q and p != 1), (a[b & (a != 1)], b[b & (a != 1)]))
    starts = run_starts(2 * a + b)
    assert_same(shoal.unique_consecutive((a, b)), (a[starts], b[starts]))
    points = np.repeat(np.eye(3, dtype=np.float32), [2, 300, 1], 0)
    assert_same(shoal.unique_consecutive(shoal.asarray(points, vec3)), np.eye(3, dtype=np.float32))
    particles = np.zeros(600, Particle)
    particles["charge"], particles["is_alive"] = np.arange(600), b
    assert_same(shoal.copy_if(particles, lambda p: p.is_alive), particles[b])


def test_rows_and_grids():
    x, keys = numbers((300, 5), "f4", 4), np.arange(300) // 7
    assert_same(shoal.copy_where(x, keys % 2), x[keys % 2 == 1])
    assert_same(shoal.copy_where(x, x > 0), x[x > 0])
    assert_same(shoal.copy_if(shoal.asarray(x).T, lambda v: v > 0), x.T[x.T > 0])
    assert_same(shoal.unique_by_key(keys, x), (keys[::7], x[::7]))
    assert_same(shoal.copy_where(x[:0], keys[:0]), x[:0])


def test_the_predicate_never_sees_padding():
    def is_odd(v):
        assert v > 0
        return v % 2

    assert_same(shoal.copy_if(np.arange(1, 300), is_odd), np.arange(1, 300, 2))


def test_with_count_out_nothing_waits_and_the_rest_of_out_is_kept():
    x, out, count = shoal.arange(700), shoal.full(400, -1), shoal.zeros((), i32)
    with shoal.record() as step:  # which refuses read-backs
        assert shoal.copy_if(x, lambda v: v % 2 == 0, out=out, count_out=count) is out
    assert (count.item(), out.tolist()) == (350, [*range(0, 700, 2)] + [-1] * 50)
    x[:100] = 1
    step.replay()
    assert (count.item(), out[0]) == (300, 100)


def test_two_results_with_out_and_count_out():
    x, count = shoal.asarray([1, 1, 2, 5, 5, 5]), shoal.zeros(1, i32)
    outs = shoal.zeros(4, i32), shoal.zeros(5, i32)
    shoal.run_length_encode(x, out=outs, count_out=count)
    assert (count.item(), outs[0].tolist(), outs[1].tolist()) == (3, [1, 2, 5, 0], [2, 1, 3, 0, 0])
    odd, even = shoal.partition_if(x, lambda v: v % 2, out=outs[::-1])
    assert (odd.tolist(), even.tolist()) == ([1, 1, 5, 5, 5], [2])


def test_selecting_in_place_and_into_numpy():
    x = shoal.arange(1000)
    assert shoal.remove_if(x, lambda v: v < 400, out=x).tolist() == list(range(400, 1000))
    assert x.tolist() == [*range(400, 1000), *range(600, 1000)]
    out, count = np.full(4, 9, np.int32), np.zeros(1, np.int32)
    shoal.flatnonzero([0, 3, 0, 1], out=out, count_out=count)
    assert (out.tolist(), count.tolist()) == ([1, 3, 9, 9], [2])


def test_a_result_need_only_fit_as_it_turns_out():
    target = shoal.device()._target
    with simulator(replace(target, limits=replace(target.limits, max_array_bytes=1024))):
        assert shoal.flatnonzero(np.arange(1000) % 400 == 7).tolist() == [7, 407, 807]


def test_a_small_selection_lets_its_buffer_go():
    few = shoal.copy_if(shoal.arange(70_000), lambda v: v < 10)
    assert few.tolist() == list(range(10))
    assert few._storage.size < 4096


def test_a_changing_capture_compiles_at_most_twice():
    from shoal.stdlib.algorithms.scan.kernels import scan_tiles

    family, x = scan_tiles.options(group_size=64)._cache, shoal.arange(50)
    before = family.compilations
    for limit in range(20):
        assert len(shoal.copy_if(x, lambda v: v > limit)) == 49 - limit  # noqa: B023
    assert 1 <= family.compilations - before <= 2


@pytest.mark.parametrize("dtype", ["u1", "i4", "i8"])
@pytest.mark.parametrize("kept", [0, 30, 51, 100])
def test_a_gpu_without_subgroups_packs_a_tile_in_rounds(dtype, kept):
    x = np.random.default_rng(kept).integers(0, 100, 2 * 6144 + 50).astype(dtype)
    with simulator(replace(DEFAULT_TARGET, kind="gpu"), subgroup_size=1):
        np.testing.assert_array_equal(shoal.copy_if(x, lambda v: v < kept), x[x < kept], strict=True)
