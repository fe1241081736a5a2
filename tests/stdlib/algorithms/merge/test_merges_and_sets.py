from collections import Counter

import numpy as np
import pytest
from hypothesis import strategies as st
from support.orders import around, assert_same, for_all, make, merge_tile, ordering, ranks, taken

import shoal
from shoal.stdlib.algorithms.sort_common.policies import MERGE

SET_OPERATIONS = {
    shoal.set_union: lambda is_a, is_matched: is_a or not is_matched,
    shoal.set_intersection: lambda is_a, is_matched: is_a and is_matched,
    shoal.set_difference: lambda is_a, is_matched: is_a and not is_matched,
    shoal.set_symmetric_difference: lambda is_a, is_matched: not is_matched,
}


def two_sorted(x, cut, keys=None, descending=False):
    """The indices that sort each side of the cut."""
    keys = ranks(x if keys is None else keys)
    return ordering(keys[:cut], descending), cut + ordering(keys[cut:], descending)


def kept_by(operation, keys, a, b, descending=False):
    """A model of the C++ set operations, on indices into `keys`."""
    keys, both = ranks(keys).tolist(), np.concatenate([a, b])
    totals, seen, kept = [Counter(keys[i] for i in side) for side in (b, a)], Counter(), []
    for place in ordering(np.array([keys[i] for i in both], int), descending):
        is_a, key = bool(place < len(a)), keys[both[place]]
        seen[is_a, key] += 1
        if SET_OPERATIONS[operation](is_a, seen[is_a, key] <= totals[not is_a][key]):
            kept.append(both[place])
    return np.array(kept, int)


def test_merge_by_key(shoal_device):
    @for_all(
        12, n=around(merge_tile(shoal_device, "f4", True, policies=MERGE), (1, 2)), share=st.sampled_from([5, 0, 1, 10])
    )
    def check(n, share, pattern, seed):
        x = make("f4", n, pattern, seed)
        a, b = (side.astype("i4") for side in two_sorted(x, n * share // 10))
        assert_same(shoal.merge_by_key(x[a], a, x[b], b), (x[ordering(x)], ordering(x).astype("i4")))


def test_merge_with_every_kind_of_order(reference_device):
    x = make("i4", 1000)
    a, b = two_sorted(x, 300, x & 15, descending=True)
    expected = x[ordering(x & 15, descending=True)]
    assert_same(shoal.merge(x[a], x[b], key=lambda v: v & 15, descending=True), expected)
    assert_same(shoal.merge(x[a], x[b], less=lambda p, q: p & 15 > q & 15), expected)
    pair = make("u1", 1000, "few"), make("f2", 1000, "special")
    a, b = two_sorted(pair, 900)
    assert_same(shoal.merge(taken(pair, a), taken(pair, b)), taken(pair, ordering(pair)))


def test_merge_of_rows_views_and_mixed_widths(reference_device):
    x, rows = make("i2", 600, "few"), make("f4", 1800).reshape(600, 3)
    a, b = two_sorted(x, 250)
    assert_same(shoal.merge_by_key(x[a], rows[a], x[b], rows[b]), taken((x, rows), ordering(x)))
    assert_same(shoal.merge(x[a], x[b].astype("i8")), np.sort(x).astype("i8"))
    assert_same(shoal.merge([], x[b]), x[b])
    evens = shoal.view.iota(300, 0, 2)
    assert_same(shoal.merge(evens, shoal.arange(600)[1::2]), np.arange(600, dtype="i4"))
    array = shoal.asarray(x[np.concatenate([a, b])])
    shoal.merge(array[:250], array[250:], out=array)
    assert_same(array, np.sort(x))


def test_set_operations(shoal_device):
    @for_all(6, n=around(32, (1, 9, 70)), share=st.sampled_from([5, 0, 1, 10]))
    def check(n, share, pattern, seed):
        x = make("f4", n, pattern if seed % 2 else "special", seed)
        a, b = two_sorted(x, n * share // 10)
        for operation in SET_OPERATIONS:
            assert_same(operation(x[a], x[b]), x[kept_by(operation, x, a, b)])


@pytest.mark.parametrize("values", [2, 300, 30_000])
def test_sets_across_stretches(reference_device, values):
    """Runs of equal elements that span several stretches, that span threads, and that hardly occur."""
    for n in (8192, 13_001):
        x = np.random.default_rng(n).integers(values, size=n, dtype=np.int32)
        a, b = two_sorted(x, n * 3 // 5)
        for operation in (shoal.set_intersection, shoal.set_symmetric_difference):
            assert_same(operation(x[a], x[b]), x[kept_by(operation, x, a, b)])


@pytest.mark.parametrize("operation", SET_OPERATIONS)
def test_sets_of_tuples_by_key(reference_device, operation):
    pair = make("u1", 500), np.arange(500)
    a, b = two_sorted(pair[0], 200, descending=True)
    result = operation(taken(pair, a), taken(pair, b), key=lambda k, v: k, descending=True)
    assert_same(result, taken(pair, kept_by(operation, pair[0], a, b, descending=True)))


def test_sets_leave_buffers_for_a_key_to_capture(on_portable_sim):
    p, q, r, s = (shoal.arange(8) for _ in range(4))
    assert shoal.set_union([1, 2, 5], [2, 7], key=lambda v: p[q[r[s[v]]]]).tolist() == [1, 2, 5, 7]


def test_sets_stay_on_the_device_with_count_out(reference_device):
    a, b = shoal.asarray([1, 1, 2, 5]), shoal.asarray([1, 2, 2, 7])
    out, count = shoal.full(4, -1), shoal.empty(1, shoal.i32)
    with shoal.record():
        shoal.set_intersection(a, b, out=out, count_out=count)
    assert (out.numpy().tolist(), count.item()) == ([1, 2, -1, -1], 2)
