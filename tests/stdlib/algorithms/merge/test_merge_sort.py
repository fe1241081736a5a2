"""The merge sort: `less=`, small inputs, segments, axes and `group.sort`."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import strategies as st
from support.orders import (
    SCALARS,
    around,
    assert_same,
    by_low_byte,
    for_all,
    make,
    merge_tile,
    ordering,
    skip_unless_supported,
    taken,
)

import shoal
from shoal import global_id, group, kernel
from shoal.backends.sim.driver import DEFAULT_TARGET
from shoal.runtime.device.api import simulator
from shoal.stdlib.algorithms.sort_common.policies import MERGE_SORT, RADIX


def segment_numbers(offsets, n):
    """Elements outside the segments each get a number of their own."""
    positions = np.arange(n)
    starts = np.asarray(offsets)[np.searchsorted(offsets, positions, "right") - 1]
    return np.where((offsets[0] <= positions) & (positions < offsets[-1]), starts, positions)


def test_less_is_stable_and_never_sees_padding(shoal_device):
    @for_all(10, n=around(merge_tile(shoal_device), (1, 2, 4, 5)) | st.integers(0, 3))
    def check(n, pattern, seed):
        x = make("i4", n, pattern, seed) | 256
        assert_same(shoal.sort(x, less=by_low_byte), x[ordering(x & 255)])


def test_less_with_values_descending_in_place(reference_device):
    @for_all(8, n=around(merge_tile(reference_device, has_values=True), (1, 2, 3)))
    def check(n, pattern, seed):
        x = make("i4", n, pattern, seed) | 256
        pair = shoal.asarray(x), shoal.arange(n)
        shoal.sort_by_key(*pair, less=by_low_byte, descending=True, out=pair)
        order = ordering(x & 255, descending=True)
        assert_same(pair, (x[order], order.astype("i4")))


def test_float_order(plain_device):
    x = np.array([0.0, -np.nan, -0.0, -1.0], "f4")
    assert_same(shoal.sort(x), x[[3, 0, 2, 1]])
    x = make("f4", 300, "special")
    assert_same(shoal.sort(x), x[ordering(x)])


@pytest.mark.parametrize("dtype", SCALARS)
def test_short_inputs_of_every_type(reference_device, dtype):
    skip_unless_supported(reference_device, dtype)
    for n, pattern in [(0, "random"), (1, "random"), (100, "special"), (130, "random")]:
        x = make(dtype, n, pattern)
        assert_same(shoal.argsort(x, descending=True), ordering(x, descending=True).astype("i4"))


def test_structs_and_tuples(reference_device):
    @shoal.struct
    class Wide:
        rank: shoal.i32
        matrix: shoal.mat3

    x = np.zeros(700, np.dtype(Wide))
    x["rank"], x["matrix"] = make("i4", 700, "few"), np.arange(6300).reshape(700, 3, 3)
    assert_same(shoal.sort(x, less=lambda a, b: a.rank < b.rank), x[ordering(x["rank"])])
    assert_same(shoal.sort(x, key=lambda a: a.rank, less=lambda a, b: a > b), x[ordering(x["rank"], True)])
    pair = make("u1", 700, "few"), make("f4", 700)
    assert_same(shoal.sort(pair, less=lambda a, b: a[0] < b[0]), taken(pair, ordering(pair[0])))


@pytest.mark.parametrize(("columns", "n"), [(3, 200), (12, 500)])
def test_more_arrays_than_bindings(columns, n):
    keys = tuple(make("i4", n, "few", seed) & 1 for seed in range(columns))
    with simulator(replace(DEFAULT_TARGET, limits=replace(DEFAULT_TARGET.limits, max_buffers=7))) as device:
        arrays = tuple(shoal.asarray(column, device=device) for column in keys)
        shoal.sort(arrays, out=arrays)
        assert_same(arrays, taken(keys, ordering(keys)))


@pytest.mark.parametrize("like", ["emulated", "cpu"])
def test_an_inconsistent_order_stays_in_bounds(like):
    """The simulator reports any access out of bounds, race or read of uninitialised memory."""

    def arbitrary(a, b):
        return (a * 31 + b * 17) >> 7 & 1

    x = make("i4", 1000 if like == "emulated" else 150)
    with shoal.device("sim"), MERGE_SORT.override(like, items=5):
        keys, values = shoal.sort_by_key(x, np.arange(len(x)), less=arbitrary)
        assert_same(keys, x[values])
        assert np.isin(shoal.merge(x, x[::-1], less=arbitrary), x).all()
        assert np.isin(shoal.set_union(np.resize(x, 9000), np.resize(x[::-1], 9000), less=arbitrary), x).all()


def test_the_tiles_of_a_gpu():
    with simulator(replace(DEFAULT_TARGET, kind="gpu")) as device:
        x = make("i4", 2 * merge_tile(device, has_values=True) + 9) | 256
        assert_same(shoal.argsort(x, less=by_low_byte), ordering(x & 255).astype("i4"))


def test_segments(shoal_device):
    tile = merge_tile(shoal_device, "f4", has_segments=True)

    @for_all(10, n=around(tile, (1, 3, 6)), cuts=st.sampled_from([40, 0, 1, 3, 2000]), has_giant=st.booleans())
    def check(n, cuts, has_giant, pattern, seed):
        rng, x = np.random.default_rng(seed), make("f4", n, pattern, seed)
        offsets = np.sort(rng.integers(0, n + 1, cuts + 1)).astype("i4")
        if seed % 3:
            offsets = np.array([0, *offsets, n], "i4")
        if has_giant:
            offsets[(n // 4 < offsets) & (offsets < 3 * n // 4)] = n // 4
        assert_same(shoal.segmented_sort(x, offsets), x[ordering((segment_numbers(offsets, n), x))])


def test_segments_with_a_key_in_place(reference_device):
    x, offsets = make("i4", 1500), np.array([2, 2, 9, 10, 1100, 1100, 1490])
    array = shoal.asarray(x)
    shoal.segmented_sort(array, shoal.asarray(offsets), key=lambda v: v & 7, descending=True, out=array)
    assert_same(array, x[ordering((segment_numbers(offsets, 1500), -(x & 7)))])


def test_rows(plain_device):
    tile = merge_tile(plain_device, has_values=True, has_segments=True)
    for shape, axis in [((tile // 2, 7), 1), ((5, 300), 0), ((tile // 2 - 1, 5), 0), ((3, 1), 1)]:
        x = make("i4", shape[0] * shape[1], "few").reshape(shape)
        assert_same(shoal.argsort(x, axis=axis), ordering(x, axis=axis).astype("i4"))


def test_any_axis(reference_device):
    shapes = st.lists(st.sampled_from([3, 1, 0, 2, 9, 20]), min_size=1, max_size=3) | st.sampled_from(
        [[2, 1000], [500, 3]]
    )

    @for_all(20, shape=shapes, axis=st.integers(0, 5), in_place=st.booleans())
    def check(shape, axis, in_place, pattern, seed):
        x, axis = make("f4", np.prod(shape), pattern, seed).reshape(shape), axis % len(shape) - len(shape)
        array = shoal.asarray(x)
        result = shoal.sort(array, axis=axis, out=array if in_place else None)
        assert_same(result, np.take_along_axis(x, ordering(x, axis=axis), axis))

    x = make("i4", 1800).reshape(3, 600)
    assert_same(shoal.sort(x.T, axis=None), np.sort(x, axis=None))
    with RADIX.override(shortest_row=500):
        assert_same(shoal.argsort(x, descending=True), ordering(x, True).astype("i4"))
        assert_same(shoal.sort(x.T, axis=0), np.sort(x.T, axis=0))


@kernel
def sort_groups(x, plain, pairs):
    i = global_id()
    plain[i] = group.sort(x[i])
    pairs[i] = group.sort((x[i], i), key=lambda value, index: value, descending=True)[1]


def check_group_sort(size):
    x = make("f4", 3 * size, "special")
    plain, pairs = np.empty_like(x), np.empty(len(x), "i4")
    sort_groups.options(group_size=size).groups[3](x, plain, pairs)
    rows = x.reshape(3, size)
    assert_same(plain, np.take_along_axis(rows, ordering(rows), 1).ravel())
    assert_same(pairs, (ordering(rows, True) + size * np.arange(3)[:, None]).astype("i4").ravel())


def test_group_sort(plain_device):
    check_group_sort(96)


@pytest.mark.parametrize("size", [1, 2, 7, 256])
def test_group_sort_of_any_size(reference_device, size):
    check_group_sort(size)
