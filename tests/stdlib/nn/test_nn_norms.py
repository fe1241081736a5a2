"""Softmax, the norms and gelu."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import layers
from support.layers import assert_close
from support.samples import generators

import shoal
from shoal import nn, view
from shoal.stdlib.nn.norm_kernels import NORM

odd_lengths = st.integers(0, 100).map(lambda k: 2 * k + 1)  # one kernel serves them all on a CPU


def normal(rng, shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


@settings(max_examples=8)
@given(generators, st.integers(1, 40), odd_lengths, st.sampled_from([1, 30, 1e4]))
def test_rows_on_every_device(shoal_device, rng, rows, length, size):
    x, weight, bias = normal(rng, (rows, length)) * np.float32(size), *normal(rng, (2, length))
    assert_close(nn.softmax(x), layers.softmax(x), ulps=4)
    assert_close(nn.layer_norm(x, length, weight, bias), layers.layer_norm(x, weight, bias), scale=8)
    assert_close(nn.gelu(x), layers.gelu(x))


def test_long_rows_of_halves_on_every_device(shoal_device):
    rng = np.random.default_rng(0)
    x, weight = normal(rng, (3, 20_000), np.float16) * 300, normal(rng, 20_000)  # the squares overflow f16
    assert_close(nn.rms_norm(x, 20_000, weight), layers.rms_norm(x, weight), np.float16)


def test_infinity_and_nan_in_softmax(shoal_device):
    inf = np.inf
    x = np.float32([[0, -inf, 0], [-inf, -inf, -inf], [1, np.nan, 2], [1, inf, 2], [3e38, -3e38, 3e38], [-1e30] * 3])
    found = nn.softmax(x)
    assert_close(found, layers.softmax(x), ulps=1)
    assert found[0, 1] == found[4, 1] == 0


@pytest.mark.parametrize("like", ["gpu", "plain_gpu", "cpu"])
@pytest.mark.parametrize("spec", ["sim", "sim+subgroups=1"])
@settings(max_examples=4)
@given(generators, st.sampled_from([1, 8, 24, 130, 1000, 4100, 70_000]), st.sampled_from([np.float16, np.float32]))
def test_the_shapes_of_every_class_of_device(spec, like, rng, length, dtype):
    x, weight = normal(rng, (3, length), dtype), normal(rng, length, dtype)
    with shoal.device(spec), NORM.override(like=like, **({"items": 512} if like == "cpu" else {})):
        assert_close(nn.softmax(x), layers.softmax(x), dtype, ulps=4)
        assert_close(nn.layer_norm(x, length, weight), layers.layer_norm(x, weight), dtype, scale=8)


@pytest.mark.parametrize("shape", [(5, 3, 40), (1500, 2), (2, 1, 3, 4)])
def test_softmax_along_any_axis(sim_device, shape):
    x = normal(np.random.default_rng(0), shape)
    for axis in range(-1, len(shape) - 1):
        assert_close(nn.softmax(x, axis), layers.softmax(x, axis), ulps=4)


def test_layer_norm_survives_a_large_mean(plain_device):
    x = normal(np.random.default_rng(0), (2, 101)) + np.float32(1e4)
    ones, zeros = np.ones(101, np.float32), np.zeros(101, np.float32)
    np.testing.assert_allclose(nn.layer_norm(x, 101, ones, zeros), layers.layer_norm(x), atol=5e-3)


def test_defaults_several_axes_and_doubles(sim_device):
    rng = np.random.default_rng(0)
    x, weight = normal(rng, (2, 3, 4), np.float64), normal(rng, (3, 4), np.float64)
    assert_close(nn.layer_norm(x, (3, 4), weight, eps=0.5), layers.layer_norm(x, weight, 0, 0.5, (1, 2)), np.float64)
    assert_close(nn.softmax(x), layers.softmax(x), np.float64)
    assert_close(nn.gelu(x, "tanh"), layers.gelu(x, "tanh"), np.float64)
    tiny = x.astype(np.float32) * 1e-4
    assert_close(nn.rms_norm(tiny), layers.rms_norm(tiny, eps=2.0**-23))


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu_far_from_zero(sim_device, approximate):
    x = np.float32([-1e30, -50, -6, -1, 0, 1e-3, 6, 50, 1e30, np.nan])
    assert_close(nn.gelu(x, approximate), layers.gelu(x, approximate), ulps=1)


@pytest.mark.parametrize("length", [12, 3000])
def test_views_and_results_in_place(sim_device, length):
    data = normal(np.random.default_rng(0), (length, 4))
    x = shoal.asarray(data)
    assert_close(nn.softmax(x.T), layers.softmax(data.T))
    assert_close(nn.rms_norm(x.ravel()[1 : length + 1], eps=1e-6), layers.rms_norm(data.ravel()[1 : length + 1]))
    rows = x.reshape(4, length)
    assert_close(nn.layer_norm(view.map((rows, rows), max)), layers.layer_norm(data.reshape(4, length)))
    assert nn.softmax(rows, out=rows) is rows
    assert_close(rows, layers.softmax(data.reshape(4, length)))


def test_empty_arrays(sim_device):
    for shape in (0, 5), (5, 0):
        for layer in nn.softmax, nn.layer_norm, nn.rms_norm, nn.gelu:
            assert layer(np.zeros(shape, np.float32)).shape == shape


X = np.ones((2, 3), np.float32)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.softmax(np.arange(3)), TypeError, "x must hold floats, not i64"),
        (lambda: nn.softmax(X, 2), np.exceptions.AxisError, "axis 2"),
        (lambda: nn.gelu(X, "erf"), ValueError, "'none' or 'tanh'"),
        (lambda: nn.rms_norm(X, X[0]), TypeError, "pass the weights third"),
        (lambda: nn.layer_norm(X, 2), ValueError, r"doesn't end with the normalized_shape \(2,\)"),
        (lambda: nn.layer_norm(X, 3, bias=X), ValueError, r"bias has shape \(2, 3\)"),
        (lambda: nn.layer_norm(X, eps="small"), TypeError, "eps must be a number"),
        (lambda: nn.softmax(X, out=X[0]), ValueError, "out has shape"),
    ],
)
def test_mistakes(sim_device, call, error, message):
    with pytest.raises(error, match=message):
        call()
