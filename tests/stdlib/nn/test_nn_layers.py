"""Pooling, resizing, padding, embeddings, the channel norms and activations, and torch's keywords."""

import numpy as np
import pytest
from support import layers
from support.layers import assert_close, wide

import shoal
from shoal import nn
from shoal.testing import check_gradients

RNG = np.random.default_rng(0)
X = RNG.standard_normal((2, 4, 5, 7)).astype(np.float32)
WEIGHT, BIAS, MEAN = RNG.standard_normal((3, 4)).astype(np.float32)


def by_channel(vector):
    return wide(vector)[:, None, None]


def test_pooling(plain_device):
    x = -np.abs(X)
    x[0, 0, 1, 1], x[1, 1] = np.nan, -np.inf
    patches = layers.windows(x, (3, 2), (2, 1), [(1, 1), (1, 1)], (1, 2), -np.inf)
    maxima, places = nn.max_pool2d(x, (3, 2), (2, 1), 1, (1, 2), return_indices=True)
    np.testing.assert_array_equal(maxima, patches.max((4, 5)))
    np.testing.assert_array_equal(
        np.take_along_axis(x.reshape(2, 4, -1), places.reshape(2, 4, -1), 2).ravel(), maxima.flat
    )
    patches = layers.windows(X, (3, 3), (2, 2), [(1, 1), (1, 1)], (1, 1), np.nan)
    assert_close(nn.avg_pool2d(X, 3, 2, 1, count_include_pad=False), np.nanmean(patches, (4, 5)))


def test_windows_that_overhang(on_sim):
    x = np.float32([[[1, 2, 3, 4]]])
    assert nn.max_pool2d(x.astype(np.int8) - 9, (1, 3), ceil_mode=True).tolist() == [[[-6, -5]]]
    assert nn.avg_pool2d(x, (1, 3), (1, 2), (0, 1), ceil_mode=True).tolist() == [[[1, 3, 2]]]
    assert nn.avg_pool2d(x, (1, 2), (1, 3), (0, 1), ceil_mode=True, divisor_override=1).tolist() == [[[1, 7]]]


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({"size": (1, 3)}, [0, 8, 16]),
        ({"size": (1, 3), "mode": "nearest-exact"}, [0, 16, 48]),
        ({"size": (1, 3), "mode": "area"}, [4, 12, 32]),
        ({"scale_factor": (1, 2), "mode": "bilinear"}, [0, 2, 6, 10, 14, 24, 40, 48]),
        ({"size": (1, 7), "mode": "bilinear", "align_corners": True}, [0, 4, 8, 12, 16, 32, 48]),
        ({"size": (1, 2), "mode": "bicubic"}, [3.25, 32.75]),
        ({"size": (1, 2), "mode": "bilinear", "antialias": True}, [40 / 7, 200 / 7]),
    ],
)
def test_interpolate(on_sim, options, wanted):
    assert_close(nn.interpolate(np.float32([[[[0, 8, 16, 48]]]]), **options), wide([[[wanted]]]), scale=48)


def test_lanczos(on_sim):
    distances = (np.arange(7) + 0.5) * 3 / 7 - (np.arange(3)[:, None] + 0.5)
    weights = np.sinc(distances) * np.sinc(distances / 3)
    wanted = wide(X) @ (weights / weights.sum(1, keepdims=True)).T
    assert_close(nn.interpolate(X, (5, 3), mode="lanczos", antialias=True), wanted, scale=4)


def test_images_of_bytes_are_rounded_and_saturate(on_sim):
    found = nn.interpolate(np.uint8([[[[0, 0, 255, 255]]]]), (1, 8), mode="bicubic")
    np.testing.assert_array_equal(found.ravel(), np.uint8([0, 0, 0, 58, 197, 255, 255, 255]), strict=True)


def test_norms_and_activations(plain_device):
    x = shoal.asarray(X)
    wanted = (X - by_channel(MEAN)) / np.sqrt(by_channel(MEAN**2) + 1e-5) * by_channel(WEIGHT) + by_channel(BIAS)
    assert_close(nn.relu(nn.batch_norm(x, MEAN, MEAN**2, WEIGHT, BIAS)), np.maximum(wanted, 0), scale=32)
    wanted = layers.layer_norm(X.reshape(4, -1)).reshape(X.shape) * by_channel(WEIGHT) + by_channel(BIAS)
    assert_close(nn.silu(nn.group_norm(x, 2, WEIGHT, BIAS)), wanted / (1 + np.exp(-wanted)), scale=4)
    assert_close(nn.log_softmax(np.float32([[1e6, 1e6, 0, -np.inf]])), wide([[0, 0, -1e6, -np.inf]]) - np.log(2))
    np.testing.assert_array_equal(nn.relu(np.float32([-np.inf, np.nan, 2])), [0, np.nan, 2])


def test_batch_norm_in_training(on_sim):
    mean, variance = shoal.zeros(4), np.ones(4, np.float32)
    found = nn.batch_norm(X, mean, variance, training=True, momentum=0.5)
    assert_close(found, layers.layer_norm(X, axes=(0, 2, 3)), scale=4)
    assert_close(mean, wide(X).mean((0, 2, 3)) / 2)
    assert_close(variance, (1 + wide(X).var((0, 2, 3), ddof=1)) / 2)


def test_pad(on_sim):
    for mode, numpy_mode in {
        "constant": "constant",
        "reflect": "reflect",
        "replicate": "edge",
        "circular": "wrap",
    }.items():
        wanted = np.pad(X, [(0, 0), (0, 0), (3, 0), (1, 2)], numpy_mode)
        np.testing.assert_array_equal(nn.pad(X, (1, 2, 3, 0), mode), wanted)
    assert nn.pad(np.int32([1, 2, 3]), (-1, 2), value=9).tolist() == [2, 3, 9, 9]
    assert nn.pad(np.int32([1, 2, 3]), (-1, 1), "circular").tolist() == [2, 3, 2]
    assert nn.pad(np.zeros(0, np.float32), (1, 1), value=5).tolist() == [5, 5]


def test_embedding(on_sim):
    table, tokens = RNG.standard_normal((5, 32)).astype(np.float32), np.array([[4, 0], [1, 4]])
    np.testing.assert_array_equal(nn.embedding(tokens, table), table[tokens])
    quantised = nn.quantize(table, 8)
    np.testing.assert_array_equal(nn.embedding(tokens, quantised), quantised.numpy()[tokens])
    gradient = shoal.grad(lambda w: nn.embedding(tokens, w, padding_idx=1).sum())(shoal.asarray(table))
    assert gradient[:, 0].tolist() == [1, 0, 0, 0, 2]
    gradient = shoal.grad(lambda w: nn.embedding(tokens, w, 0, scale_grad_by_freq=True).sum())(shoal.asarray(table))
    assert gradient[:, 0].tolist() == [0, 1, 0, 0, 1]
    with pytest.raises(shoal.BoundsError, match="holds 5"):
        nn.embedding([5], table)


@pytest.mark.parametrize("place", [np.asarray, shoal.asarray])
def test_max_norm_changes_the_chosen_rows_of_the_table(on_sim, place):
    table = place(np.float32([[6, 8], [0, 1], [30, 40]]))
    assert_close(np.asarray(nn.embedding([0, 1, 0], table, max_norm=5)), wide([[3, 4], [0, 1], [3, 4]]))
    assert_close(np.asarray(table), wide([[3, 4], [0, 1], [30, 40]]))


def test_the_keywords_of_torch(on_sim):
    x = X[0, 0]
    assert_close(
        nn.softmax(input=x.astype(np.float16), dim=0, dtype=np.float32), layers.softmax(x.astype(np.float16), 0)
    )
    assert_close(nn.log_softmax(x, axis=0), np.log(layers.softmax(x, 0)), scale=4)
    assert_close(nn.linear(input=x, weight=x), wide(x) @ x.T, scale=8)
    assert_close(nn.gelu(input=x), layers.gelu(x))
    assert_close(nn.scaled_dot_product_attention(x, x, x, None, 0.0, True), layers.attention(x, x, x, is_causal=True))
    changed = shoal.asarray(x)
    assert nn.relu(changed, inplace=True) is changed
    np.testing.assert_array_equal(changed, np.maximum(x, 0))


@pytest.mark.parametrize(
    "layer",
    [
        lambda x: nn.max_pool2d(x, 2, 1, 1) * nn.avg_pool2d(x, 2, 1, 1),
        lambda x: nn.interpolate(nn.pad(x, (1, 2), "reflect"), (3, 9), mode="bilinear"),
        lambda x: nn.silu(nn.batch_norm(x, None, None, x[0, :, 0, 0], training=True)),
        lambda x: nn.log_softmax(nn.group_norm(x, 2, WEIGHT, x[0, :, 0, 0])) * nn.relu(x),
    ],
)
def test_gradients(on_sim, layer):
    check_gradients(layer, shoal.asarray(X[:1, :, :3, :4]))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.softmax(X, axis=0, dim=1), TypeError, "both dim= and axis="),
        (lambda: nn.max_pool2d(X, 6), ValueError, "spans 6 elements"),
        (lambda: nn.interpolate(X), ValueError, "either size or scale_factor"),
        (lambda: nn.interpolate(X, 3, mode="linear"), ValueError, "1 spatial axes"),
        (lambda: nn.pad(X, (1,)), ValueError, "two widths"),
        (lambda: nn.batch_norm(X, None, None), ValueError, "running_mean"),
        (lambda: nn.group_norm(X, 3), ValueError, "doesn't divide the 4 channels"),
        (lambda: nn.embedding([0], [[1.0]], max_norm=1), TypeError, "in place"),
        (lambda: nn.scaled_dot_product_attention(X, X, X, dropout_p=0.1), shoal.UnsupportedError, "dropout_p"),
    ],
)
def test_bad_arguments(on_sim, call, error, message):
    with pytest.raises(error, match=message):
        call()
