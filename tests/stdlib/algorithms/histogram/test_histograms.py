"""bincount and histogram, against NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.samples import SCALARS, THOROUGH, any_bits, assert_same_bits, generators, sizes

import shoal
from shoal import asarray, bincount, f32, histogram, i32, view
from shoal.stdlib.algorithms.histogram.binning import EstimateRule, SearchRule, ShiftRule
from shoal.stdlib.algorithms.histogram.dispatch import rule_for
from shoal.stdlib.algorithms.histogram.kernels import POLICIES

few = settings(max_examples=60 if THOROUGH else 6)
simulated = pytest.mark.usefixtures("sim_device")
NUMBERS = SCALARS[1:]


def around(edges, dtype, rng, n):
    """Values on each edge and next to it, the type's extremes, and random ones inside and outside."""
    dtype = np.dtype(dtype)
    with np.errstate(all="ignore"):
        near = np.concatenate([edges, rng.uniform(float(edges[0]), float(edges[-1]), n)]).astype(dtype)
        if dtype.kind == "f":
            tiny = np.finfo(dtype).smallest_subnormal
            others = [np.nextafter(near, dtype.type(way)) for way in (-np.inf, np.inf)]
            others += [np.array([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, tiny, -tiny], dtype)]
        else:
            steps = np.array([1, 2, 512, 513, 1024, 1025] if dtype.itemsize == 8 else [1], dtype)[:, None]
            others = [*(near + steps), *(near - steps), np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)]
    return rng.permutation(np.concatenate([near, *others, any_bits(rng, 50, dtype)]))


def check(rng, n, dtype, bins, limits=None):
    edges = np.histogram_bin_edges(np.empty(0, dtype), bins, limits)
    x = around(edges, dtype, rng, n)
    counts, found_edges = histogram(x, bins, limits)
    with np.errstate(all="ignore"):
        wanted = np.histogram(x[x == x], edges)[0]
    assert_same_bits(counts, wanted.astype(i32))
    assert_same_bits(found_edges, edges)


@few
@given(generators, sizes)
def test_every_device_counts_as_numpy_does(shoal_device, rng, n):
    check(rng, 8 * n, np.float32, int(rng.integers(1, 300)), (-1.0, rng.uniform(0, 9)))
    check(rng, 8 * n, np.uint8, 256, (0, 256))
    check(rng, n, np.int64, np.sort(rng.integers(-(2**62), 2**62, 9000)))
    x, weights = rng.integers(0, 9, n, i32), rng.integers(-4, 5, n).astype(f32)
    assert_same_bits(bincount(x, weights, out=np.empty(9, f32)), np.bincount(x, weights, 9).astype(f32))


def test_every_device_counts_a_million_equal_values(shoal_device):
    n = 1 << (14 if shoal_device.backend == "sim" else 20)
    assert histogram(np.full(n + 5, 7, np.uint8), 256, (0, 256))[0][7] == n + 5


def test_every_device_counts_skewed_values_in_more_bins_than_fit(shoal_device):
    rng = np.random.default_rng(0)
    x = (rng.zipf(1.2, 20_001 if shoal_device.backend == "sim" else 300_001) % 50_000).astype(i32)
    weights = rng.integers(-2, 3, len(x)).astype(f32)
    assert_same_bits(bincount(x), np.bincount(x).astype(i32))
    assert_same_bits(bincount(x, weights), np.bincount(x, weights).astype(f32))


@simulated
@pytest.mark.parametrize(
    ("like", "n", "cases"),
    [("gpu", 12_000, [(f32, 256), (np.int8, 100), (i32, 5000), (i32, 9000)]), ("cpu", 100, [(f32, 9), (np.int8, 5)])],
)
def test_each_shape_of_kernel(like, n, cases):
    rng = np.random.default_rng(1)
    with POLICIES.override(like, groups=3, chunk=50):
        for dtype, bins in cases:
            check(rng, n, dtype, bins, (0, 256))
        x = asarray(rng.integers(0, 7, 2 * n, i32))
        for part in (x[1:], x[::2]):
            assert_same_bits(bincount(part, part), np.bincount(part.numpy(), part.numpy()).astype(f32))


@simulated
@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
@settings(max_examples=200 if THOROUGH else 12)
@given(generators, st.sampled_from([1, 2, 7, 64, 256, 1000]), st.integers(-3, 64), st.sampled_from([0, -0.5, -1, 0.3]))
def test_even_bins_of_every_type(dtype, rng, bins, scale, start):
    if dtype == np.float16:
        bins, scale = min(bins, 64), min(scale, 12)
    check(rng, 100, dtype, bins, (start * 2.0**scale, (start + rng.choice([1, 1.1])) * 2.0**scale))


@simulated
@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
@few
@given(generators, st.sampled_from([np.int16, np.int64, np.uint32, np.float32, np.float64]), st.integers(2, 40))
def test_edges_of_any_type(dtype, rng, edge_type, count):
    edges = (rng.normal(size=count) * 10 ** rng.uniform(0, 4)).astype(np.int64 if edge_type == np.uint32 else edge_type)
    check(rng, 100, dtype, np.sort(np.append(edges, edges[0]).astype(edge_type)))


@simulated
@pytest.mark.parametrize(
    ("dtype", "bins", "limits"),
    [
        (np.uint32, 256, (0, 2**32)),
        (np.uint32, 255, (0, 2**32 - 1)),
        (np.uint32, 1, (0, 2**32)),
        (np.int64, 16, (-(2.0**63), 2.0**63)),
        (np.uint64, 3, (0, 2.0**64)),
        (np.uint8, 4, (300, 400)),
        (np.int8, 4, (-400, -300)),
        (np.int32, 4, (0.25, 0.75)),
        (np.float32, 9, (-1.5e38, 1.5e38)),
        (np.float32, 9, (0.0, 1e-40)),
        (np.float32, 9, (np.float64(0.1), np.float64(0.7))),
        (np.float32, 5, (2.0, 2.0)),
    ],
)
def test_ranges_at_the_limits(dtype, bins, limits):
    check(np.random.default_rng(0), 100, dtype, bins, limits)


@simulated
def test_infinite_edges_and_a_single_one():
    x = np.array([-np.inf, -1, 0, np.inf, np.nan], f32)
    assert histogram(x, [-np.inf, 0, np.inf])[0].tolist() == [2, 2]
    assert histogram([-5, 5, 6], [-np.inf, 0, np.inf])[0].tolist() == [1, 2]
    assert histogram(x, [0])[0].tolist() == []


def test_usual_bins_get_the_quick_rules(sim_device):
    def rule(dtype, edges):
        return rule_for(np.dtype(dtype), edges, sim_device)[0]

    assert isinstance(rule(np.uint8, np.linspace(0, 256, 257)), ShiftRule)
    assert isinstance(rule(np.uint32, np.linspace(0, 2**32, 257)), ShiftRule)
    assert isinstance(rule(np.int32, np.linspace(0, 1000, 257)), EstimateRule)
    assert isinstance(rule(np.float32, np.geomspace(1, 1000, 257)), SearchRule)
    even = rule(np.float32, np.linspace(-3, 3, 257, dtype=f32))
    assert even.margin < 0.001 * 2 ** int(even.fraction_bits)


@simulated
@pytest.mark.parametrize("dtype", [np.bool_, np.int16, np.int64, np.float32, np.float64])
@few
@given(generators, sizes)
def test_the_range_is_found_from_the_data(dtype, rng, n):
    x = (rng.normal(size=(n, 2)) * 50).astype(dtype)
    counts, edges = histogram(x.T)
    wanted, wanted_edges = np.histogram(x.astype(np.uint8) if dtype == np.bool_ else x)
    assert_same_bits(counts, wanted.astype(i32))
    assert_same_bits(edges, wanted_edges)


@simulated
@pytest.mark.parametrize("dtype", [np.int8, np.uint32, np.int64, np.float16, np.float32, np.float64])
def test_weights_and_density(dtype):
    rng = np.random.default_rng(0)
    x, weights, edges = rng.integers(0, 12, 150, i32), rng.integers(0, 3, 150).astype(dtype), [1, 2, 5, 9]
    assert_same_bits(histogram(x, edges, weights=weights)[0], np.histogram(x, edges, weights=weights)[0])
    real = np.float64 if dtype == np.float64 else f32
    assert_same_bits(bincount(x, weights), np.bincount(x, weights).astype(real))
    density = histogram(x, edges, density=True, weights=weights)[0]
    assert density.dtype == real
    np.testing.assert_allclose(density, np.histogram(x, edges, density=True, weights=weights.astype(float))[0], 1e-6)


@simulated
@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, np.int32, np.uint64])
@few
@given(generators, sizes, st.sampled_from([0, 5, 3000]))
def test_bincount(dtype, rng, n, minlength):
    x = rng.integers(0, 200, n).astype(dtype)
    assert_same_bits(bincount(x, minlength=minlength), np.bincount(x.astype(int), minlength=minlength).astype(i32))


@simulated
def test_arrays_views_out_and_numpy_dispatch():
    x = asarray([1, 3, 1, 0])
    counts, edges = np.histogram(x, 3)
    assert isinstance(counts, shoal.Array) and counts.numpy().tolist() == [1, 2, 1]
    assert_same_bits(edges, np.arange(4, dtype=f32))
    assert histogram(x, edges)[0].numpy().tolist() == [1, 2, 1]
    assert np.bincount(x).numpy().tolist() == [1, 2, 0, 1]
    assert bincount(view.map(view.iota(10), lambda i: i % 3)).numpy().tolist() == [4, 3, 3]
    assert bincount([]).tolist() == []
    assert bincount(x, out=x) is x and x.numpy().tolist() == [1, 2, 0, 1]
    assert histogram(x, 4, (-1, 3), out=x)[0] is x and x.numpy().tolist() == [0, 1, 2, 1]


@simulated
def test_a_histogram_can_be_recorded():
    x = asarray([0.1, 0.2, 0.9])
    with shoal.record() as step:
        density, _ = histogram(x, [0, 0.25, 1], density=True)
    x[0] = 0.5
    step.replay(2)
    np.testing.assert_allclose(density.numpy(), [4 / 3, 8 / 9], rtol=1e-6)


@simulated
def test_changing_the_edges_returned_changes_no_later_call():
    for x in (np.ones(1, f32), asarray([1.0])):
        histogram(x, 2, (0, 2))[1][...] = 0
        assert np.asarray(histogram(x, 2, (0, 2))[1]).tolist() == [0, 1, 2]


@simulated
@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: bincount([1, -2]), ValueError, "x holds -2"),
        (lambda: bincount(np.array([1, -1], np.int8), out=np.zeros(256, i32)), ValueError, "x holds -1"),
        (lambda: bincount([1, 5], out=np.zeros(5, i32)), ValueError, "x holds 5"),
        (lambda: bincount(np.array([2**31])), ValueError, "largest value of x"),
        (lambda: bincount([0.5]), TypeError, "x must hold integers"),
        (lambda: bincount([[1]]), ValueError, "x must have one axis"),
        (lambda: bincount([1], [1, 2]), ValueError, "weights has"),
        (lambda: bincount([1], minlength=-1), ValueError, "minlength"),
        (lambda: histogram([np.nan, 1.0]), ValueError, "not finite"),
        (lambda: histogram([1], 0), ValueError, "bins"),
        (lambda: histogram([1], [2, 1]), ValueError, "bins"),
        (lambda: histogram([1], [0, np.nan]), ValueError, "bins"),
        (lambda: histogram([1], "best"), ValueError, "one of auto, doane"),
        (lambda: histogram([1], "auto", weights=[1]), TypeError, "can't be combined with weights"),
        (lambda: histogram([1.0, np.inf], "auto"), ValueError, "not finite"),
        (lambda: histogram([1], 2, (1, 0)), ValueError, "range"),
        (lambda: histogram([1], 2, (1,)), ValueError, "range must be a pair"),
        (lambda: histogram(([1], [2])), TypeError, "a must hold numbers"),
        (lambda: histogram([1], 2, out=np.zeros(2, f32)), TypeError, "out holds f32"),
    ],
)
def test_bad_input_is_named(call, error, words):
    with pytest.raises(error, match=words):
        call()
