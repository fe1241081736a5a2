import numpy as np
import pytest
from hypothesis import strategies as st
from support.orders import SCALARS, assert_same, for_all, make, ordering, ranks, skip_unless_supported, taken

import shoal


def check_bounds(dtype, n, pattern, seed):
    both = make(dtype, n + 50, pattern, seed)
    both[-10:] = both[:10]
    order, keys = ordering(both[:n]), ranks(both)
    for search, side in ((shoal.lower_bound, "left"), (shoal.upper_bound, "right")):
        assert_same(search(both[order], both[n:]), np.searchsorted(keys[order], keys[n:], side).astype("i4"))


def test_bounds(shoal_device):
    @for_all(12, n=st.integers(0, 3000))
    def check(n, pattern, seed):
        check_bounds("f4", n, pattern, seed)


@pytest.mark.parametrize("dtype", SCALARS)
def test_bounds_of_every_type(reference_device, dtype):
    skip_unless_supported(reference_device, dtype)
    check_bounds(dtype, 40, "special", 0)


@pytest.mark.parametrize("dtypes", [("i4", "f4"), ("f4", "i8"), ("u8", "i1"), ("f2", "f4"), ("u4", "f2"), ("?", "f4")])
def test_mixed_types_compare_exactly(reference_device, dtypes):
    def numbers(dtype):
        edges = [2**24, 2**24 + 1, 2**31 - 1, 2**31, 2**63, -(2**31), -(2**31) - 1, 3, -1]
        with np.errstate(all="ignore"):
            return np.concatenate([make(dtype, 60, "special"), np.array(edges, "f8").astype(dtype)])

    def exact(x):
        return [(v != v, 0 if v != v else v) for v in x.tolist()]

    a, v = map(numbers, dtypes)
    a = a[ordering(a)]
    assert shoal.lower_bound(a, v).tolist() == [sum(x < y for x in exact(a)) for y in exact(v)]
    assert shoal.upper_bound(a, v).tolist() == [sum(x <= y for x in exact(a)) for y in exact(v)]


def test_searchsorted_takes_numpys_arguments(reference_device):
    a, v = make("i2", 200), make("i2", 24, seed=1).reshape(2, 3, 4)
    sorter = np.argsort(a)
    assert_same(shoal.searchsorted(a, v, "right", sorter), np.searchsorted(a, v, "right", sorter).astype("i4"))
    assert_same(shoal.searchsorted(a[sorter], a[7]), np.int32(np.searchsorted(a[sorter], a[7])))
    assert_same(np.searchsorted(shoal.asarray(a[sorter]), v), np.searchsorted(a[sorter], v).astype("i4"))


def test_pythons_numbers_lose_nothing(reference_device):
    assert shoal.searchsorted(np.array([0, 2**40, 2**40 + 1]), 2**40 + 1) == 2
    assert shoal.searchsorted(np.array([0, 255], "u1"), [-1, 255, 300]).tolist() == [0, 1, 2]
    assert shoal.searchsorted([1, 2, 3], [[1.5], [3.0]]).tolist() == [[1], [2]]
    assert shoal.searchsorted([1, 2, 3], []).tolist() == []
    if "f64" in reference_device.features:
        assert shoal.searchsorted(np.array([0.1, 0.1 + 1e-12]), 0.1, "right") == 1


def test_bounds_with_every_kind_of_order(reference_device):
    x = np.array([9, -7, 7, 2, -1], "i4")
    assert shoal.lower_bound(x, [-7, 3], key=abs, descending=True).tolist() == [1, 3]
    assert shoal.upper_bound(x, [-7, 3], less=lambda a, b: abs(a) > abs(b)).tolist() == [3, 3]
    pair = np.array([1, 1, 2], "u1"), np.array([0.5, 1.5, 0.0], "f4")
    assert shoal.lower_bound(pair, (1, 1.0)) == 1
    assert shoal.upper_bound(pair, taken(pair, [2, 0])).tolist() == [3, 1]
    assert shoal.upper_bound(pair, [1, 2], key=lambda k, v: k).tolist() == [2, 3]


def test_is_sorted(plain_device):
    @for_all(12, n=st.integers(0, 3000), place=st.integers(0, 2999))
    def check(n, place, pattern, seed):
        x = make("f4", n, pattern, seed)
        x = x[ordering(x)]
        assert shoal.is_sorted(x) is np.True_
        x[place % max(n, 1) :][:1] = 1
        assert shoal.is_sorted(x) == (np.diff(ranks(x)) >= 0).all()


def test_is_sorted_with_every_kind_of_order(reference_device):
    assert shoal.is_sorted([3, -2, 2, 1], key=abs, descending=True)
    assert not shoal.is_sorted(([1, 1], [2, 1]))
    out = shoal.ones(1, shoal.bool_)
    assert shoal.is_sorted(shoal.view.iota(5), less=lambda a, b: a > b, out=out) is out
    assert not out.item()
