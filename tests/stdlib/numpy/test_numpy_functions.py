"""NumPy's functions that the library answers with a few calls, against NumPy itself."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.samples import generators

import shoal
from shoal import asarray, f32, view

_rng = np.random.default_rng(0)
DATA = {
    "x": _rng.normal(size=12).astype(f32),
    "m": _rng.normal(size=(3, 4)).astype(f32),
    "t": _rng.integers(-9, 9, (2, 3, 4), np.int32),
    "i": np.array([3, 1, 1, -1, 2], np.int32),
    "b": _rng.random(12) > 0.5,
    "u": np.array([250, 3, 200, 7], np.uint8),
    "odd": np.array([1, np.nan, -np.inf, np.inf, 0], f32),
    "none": np.zeros((0, 3), f32),
    "one": np.array(3, np.int32),
    "large": np.array([2**62 + 1, 2**62 + 5, 2**62 + 9]),
}
EVERYWHERE = [
    "np.dot(m, m.T)",
    "np.std(m, axis=0, ddof=1)",
    "t.var((0, 2), keepdims=True)",
    "np.isclose(odd[:, None], odd, equal_nan=True)",
    "np.add.at(x, i, 1), x",
]
SIMULATED = [
    *("x.dot(x)", "np.dot(t, t[0, 0])", "np.dot(2, m)", "np.dot(m, one)", "np.dot([1, 2, 3], t)", "np.outer(m, i)"),
    *("np.cumprod(u)", "t.cumprod(1)", "np.cumprod(m)", "np.nonzero(t)", "b.nonzero()", "np.argwhere(t > 5)"),
    *("np.stack([m, m + 1], -1)", "np.stack(m)", "np.stack([one, 4])", "np.stack([u, u], dtype=np.int32)"),
    *("np.vstack([m, m[0]])", "np.vstack((one, one))", "np.hstack([m, m])", "np.hstack([i, one, [7, 8]])"),
    *("np.roll(m, 5)", "np.roll(t, -1, 1)", "np.roll(t, (1, 7), (0, -1))", "np.roll(none, 1, 0)", "np.roll(i, (1, 2))"),
    *("np.diff(u)", "np.diff(b)", "np.diff(t, 2, 1)", "np.diff(i, 9)", "np.diff(i, 0, prepend=1)"),
    *("np.diff(u, prepend=0)", "np.diff(m, axis=0, append=0.1)", "np.diff(i, prepend=[1, 2], append=i)"),
    *("x.var()", "np.std(u)", "np.var(b)", "np.var(m.T, 1)", "np.var(one)", "np.var(none, 0)", "np.var(none, 1)"),
    *("np.var(odd)", "np.var(x[:1], ddof=1)", "np.var(x + 1000, dtype=np.float64)", "np.std(x.astype(np.float16))"),
    *("np.isclose(x, x + 1e-6)", "np.isclose(i, 1)", "np.isclose(u, i[:4], atol=2)", "np.isclose(i, 1.000001)"),
    *("np.isclose(odd, odd[::-1])", "np.allclose(m, m[0])", "np.allclose(m * 3 / 3, m)", "np.allclose(none, 1)"),
    *("np.maximum.at(m, i[1:], m[0] * 2), m", "np.multiply.at(u, i, u[:1]), u", "np.add.at(x, [0, 0], x[1:3]), x"),
    *("m.T.sort(), m", "t.sort(0), t", "t.T.flatten()", "x.clip(max=0)", "np.clip(i, min=0, max=2)", "x.clip()"),
    *("np.moveaxis(t, 0, -1)", "np.moveaxis(t, (0, 1), (2, 0))", "m[None].squeeze()", "t.swapaxes(0, 2)"),
    *("m.take(i, 1)", "i.repeat(2)"),
]


def check(expression):
    def results(place):
        found = eval(expression, {"np": np, **{name: place(array) for name, array in DATA.items()}})
        return [np.asarray(item) for item in (found if isinstance(found, tuple) else (found,)) if item is not None]

    for found, wanted in zip(results(asarray), results(np.copy), strict=True):
        assert (found.shape, found.dtype.kind) == (wanted.shape, wanted.dtype.kind)
        np.testing.assert_allclose(found, wanted, rtol=1e-3 if wanted.dtype == np.float16 else 1e-5)


@pytest.mark.parametrize("expression", EVERYWHERE)
def test_on_every_device(shoal_device, expression):
    check(expression)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("expression", SIMULATED)
def test_against_numpy(on_sim, expression):
    check(expression)


def test_large_integers_are_subtracted_before_they_are_rounded(on_sim):
    large = asarray(DATA["large"])
    assert np.var(large) == pytest.approx(32 / 3)
    assert np.isclose(large, large[1], rtol=0, atol=3).tolist() == [False, True, False]


def test_python_floats_keep_their_digits_beside_f64(on_sim):
    tenth = asarray(np.array([0.1]))
    assert np.allclose(tenth, 0.1, rtol=0, atol=0)
    assert np.diff(tenth, prepend=0.1).tolist() == [0]


def test_a_python_number_at_an_end_of_diff_takes_the_type_of_floats(on_sim):
    assert np.diff(shoal.ones(2, shoal.f16), prepend=0, append=0.5).dtype == shoal.f16


def test_at_stores_integers_in_the_type_of_its_array(on_sim):
    counts, seen = shoal.zeros(2, shoal.u32), shoal.zeros(2, bool)
    np.add.at(counts, [1, 1], asarray([2, 3]))
    np.add.at(counts, [0, 1], [1, 1])
    np.add.at(seen, [1, 1], 1)
    assert (counts.tolist(), seen.tolist()) == ([1, 6], [False, True])


def test_variance_stays_on_the_device(on_sim):
    squares, out = view.map(asarray([1, 2, 3]), lambda v: v * v), shoal.empty((), f32)
    with shoal.record():
        assert np.var(squares, out=out) is out
    assert out.item() == pytest.approx(np.var([1, 4, 9]))


@pytest.mark.parametrize(
    ("expression", "error", "words"),
    [
        ("np.stack([x, m])", ValueError, r"one shape, not \(12,\) and \(3, 4\)"),
        ("np.diff(x, -1)", ValueError, "n must not be negative"),
        ("np.var(x, dtype=np.int32)", TypeError, "dtype must be a float type"),
        ("np.add.at(i, [0], x[:1])", TypeError, "without a cast"),
        ("np.add.at(x, [12], 1), x.numpy()", shoal.BoundsError, "indices holds 12"),
        ("np.add.at(x, i, x)", ValueError, "could not broadcast"),
    ],
)
def test_refusals(on_sim, expression, error, words):
    with pytest.raises(error, match=words):
        eval(expression, {"np": np, **{name: asarray(array) for name, array in DATA.items()}})


@pytest.mark.filterwarnings("ignore:The number of bins estimated")
@pytest.mark.parametrize("rule", ["auto", "doane", "fd", "rice", "scott", "sqrt", "sturges"])
@settings(max_examples=12)
@given(
    rng=generators,
    n=st.sampled_from([0, 1, 2, 3, 27, 64, 100, 1000]),
    dtype=st.sampled_from([f32, np.float64, np.int32, np.uint8]),
    limits=st.sampled_from([None, None, (2, 30), (0.5, 7.25), (5, 5), (-1000, -999)]),
)
def test_histogram_estimates_bins_as_numpy_does(on_sim, rule, rng, n, dtype, limits):
    x = (rng.exponential(10, n) % 200).astype(dtype)
    for found, wanted in zip(shoal.histogram(x, rule, limits), np.histogram(x, rule, limits), strict=True):
        np.testing.assert_array_equal(found, wanted)


def test_stones_rule_tries_every_count(on_sim):
    x = np.random.default_rng(1).normal(size=200).astype(f32)
    np.testing.assert_array_equal(np.histogram(asarray(x), "stone")[0], np.histogram(x, "stone")[0])
