import numpy as np
import pytest
from hypothesis import strategies as st
from support.orders import around, assert_same, for_all, make, ordering, skip_unless_supported, taken

import shoal
from shoal.stdlib.algorithms.sort_common.policies import RADIX, TOP_K


def check_top(x, k, largest=True, axis=-1):
    best = np.take(ordering(x, largest, axis), np.arange(k), axis)
    expected = np.take_along_axis(x, best, axis), best.astype("i4")
    assert_same(shoal.top_k(x, k, largest=largest, axis=axis), expected)


def test_radix_select(shoal_device):
    policy = TOP_K.pick(shoal_device._target)

    @for_all(8, n=around(policy.threads * policy.items, (1, 2)), k=st.sampled_from([100, 1, 2, 17]))
    def check(n, k, pattern, seed):
        check_top(make("f4", max(n, policy.shortest), pattern, seed), k)


@pytest.mark.parametrize("dtype", ["?", "i1", "f2", "u4", "i8", "f8"])
def test_select_of_every_width(reference_device, dtype):
    skip_unless_supported(reference_device, dtype)
    with TOP_K.override(shortest=1):
        for seed, pattern in enumerate(["random", "special", "constant"]):
            check_top(make(dtype, 300, pattern), 1 + 18 * seed, largest=dtype[0] == "i")


@pytest.mark.parametrize("shortest", [1, 10**6])
def test_along_any_axis(reference_device, shortest):
    x = make("f4", 2 * 1100 * 3, "few").reshape(2, 1100, 3) if shortest == 1 else make("f4", 240).reshape(2, 40, 3)
    with TOP_K.override(shortest=shortest):
        for k, axis in [(5, 1), (0, 1), (3, -1), (1, 0)]:
            check_top(x, k, axis=axis)
        check_top(x[:0], 2, axis=1)


def test_top_k_with_every_kind_of_order(reference_device):
    x, pair = make("i4", 1100), (make("u1", 1100, "few"), make("f4", 1100, "special"))
    with TOP_K.override(shortest=1):
        best = ordering(pair, True)[:9].astype("i4")
        assert_same(shoal.top_k(pair, 9), (taken(pair, best), best))
        best = ordering(x & 63)[:30].astype("i4")
        assert_same(shoal.top_k(x, 30, key=lambda v: v & 63, largest=False), (x[best], best))
        out = shoal.empty(30, shoal.i32), np.empty(30, "i4")
        shoal.top_k(x, 30, less=lambda a, b: a & 63 < b & 63, descending=False, out=out)
        assert_same(out, (x[best], best))


def check_unique(x, **options):
    with np.errstate(invalid="ignore"):
        values, *indices = np.unique(x, True, True, True, **options)
    assert_same(shoal.unique(x, True, True, True, **options), (values, *(item.astype("i4") for item in indices)))


def test_unique(plain_device):
    with RADIX.override(shortest=1):

        @for_all(6, n=st.integers(0, 3000))
        def check(n, pattern, seed):
            check_unique(make("f4", n, pattern if seed % 2 else "special", seed))


def test_unique_takes_numpys_arguments(reference_device):
    x = make("f4", 60, "special").reshape(5, 12)
    check_unique(x)
    check_unique(x, equal_nan=False)
    blocks = make("i1", 240).reshape(30, 2, 4) % 2
    for axis in (0, -1):
        check_unique(blocks.transpose(1, 2, 0) if axis else blocks[:, 0], axis=axis)
    check_unique(blocks[:0, 0], axis=0)
    assert_same(shoal.unique([3, 1, 3]), np.array([1, 3], "i4"))
    assert_same(np.unique(shoal.asarray([3, 1, 3]), return_counts=True), (np.int32([1, 3]), np.int32([1, 2])))


def test_unique_with_every_kind_of_order(reference_device):
    assert shoal.unique([2, -3, -2, 3, 1], key=abs, descending=True).tolist() == [-3, 2, 1]
    assert_same(shoal.unique(([2, 1, 2, 2], [5, 5, 4, 5])), (np.int32([1, 2, 2]), np.int32([5, 4, 5])))
