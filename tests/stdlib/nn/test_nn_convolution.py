"""Convolutions, transposed or not, and their gradients."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import layers, targets
from support.layers import assert_close
from support.samples import generators

import shoal
from shoal import nn
from shoal.runtime.device.api import simulator
from shoal.stdlib.algorithms.matmul.policies import CPU
from shoal.stdlib.nn.convolution_kernels import Patches
from shoal.stdlib.nn.windows import Window
from shoal.testing import check_gradients


def normal(rng, *shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def check_convolution(rng, images, groups, channels, filters, sizes, dtype=np.float32):
    taps, stride, dilation = rng.integers(2, 4, 2), *rng.integers(1, 3, (2, 2)).tolist()
    margins = rng.integers(0, 4, (2, 2)).tolist()
    x = normal(rng, images, groups * channels, *sizes, dtype=dtype)
    weight, bias = normal(rng, groups * filters, channels, *taps, dtype=dtype), normal(rng, groups * filters)
    found = nn.conv2d(x, weight, bias, stride, margins, dilation, groups)
    assert_close(found, layers.conv2d(x, weight, bias, stride, margins, dilation, groups), dtype, scale=channels * 9)


@pytest.mark.parametrize(("groups", "channels", "filters"), [(2, 5, 37), (6, 1, 2)], ids=["tiled", "depthwise"])
def test_on_every_device(plain_device, groups, channels, filters):
    for seed in range(3):
        check_convolution(np.random.default_rng(seed), 2, groups, channels, filters, (9, 11))


@pytest.mark.parametrize("like", ["emulated", "cpu"])
@settings(max_examples=3)
@given(generators, st.sampled_from([(5, 5), (7, 9), (6, 50)]))
def test_random_geometry(on_portable_sim, like, rng, sizes):
    with CPU.override(like):
        check_convolution(rng, 2, 2, 3, 5, sizes)


@pytest.mark.parametrize("like", ["emulated", "cpu"])
def test_large_images_are_a_matrix_each(on_portable_sim, like):
    rng = np.random.default_rng(0)
    x, weight, bias = normal(rng, 2, 1, 34, 35), normal(rng, 5, 1, 2, 2), normal(rng, 5)
    with CPU.override(like):
        assert_close(nn.conv2d(x, weight, bias), layers.conv2d(x, weight, bias), scale=4)


def test_bfloat16(on_sim):
    check_convolution(np.random.default_rng(0), 1, 1, 3, 5, (5, 6), np.dtype(shoal.bf16))


@pytest.mark.parametrize(
    ("target", "dtype"),
    [(targets.NVIDIA_CUDA, np.float32), (targets.NVIDIA_CUDA, np.float16), (targets.NVIDIA_GLSL, np.float16)],
    ids=["simt", "ptx", "cooperative"],
)
def test_the_tiles_of_a_gpu_with_k_split(target, dtype):
    with simulator(target):
        check_convolution(np.random.default_rng(1), 2, 1, 130, 20, (6, 7), dtype)


def test_pointwise_filters_and_a_single_window(on_sim):
    rng = np.random.default_rng(0)
    x, bias = normal(rng, 1, 6, 3, 4), normal(rng, 8)
    for weight in normal(rng, 8, 6, 1, 1), normal(rng, 8, 6, 3, 4):
        assert_close(nn.conv2d(x, weight, bias), layers.conv2d(x, weight, bias), scale=16)


def test_patches_may_outnumber_the_elements_of_any_array(on_sim):
    patches = Patches(shoal.arange(4.0)[None, None], [Window(1 << 20, 1 << 20, -2, 1, 1)], (1, 1, 1 << 20, 1 << 20))
    out = shoal.zeros(1)

    @shoal.kernel
    def read(patches, out):
        out[0] = patches[0, 0, 2, 3]

    read[1](patches, out)
    assert out[0] == 3


@settings(max_examples=5)
@given(generators)
def test_transposed(on_sim, rng):
    taps, stride, dilation = rng.integers(1, 4, (3, 2))
    x, weight, bias = normal(rng, 2, 4, 4, 5), normal(rng, 4, 3, *taps), normal(rng, 6)
    geometry = stride.tolist(), rng.integers(0, 2, 2).tolist(), rng.integers(0, stride).tolist(), 2, dilation.tolist()
    found = nn.conv_transpose2d(x, weight, bias, *geometry)
    assert_close(found, layers.conv_transpose2d(x, weight, bias, *geometry), scale=8)


def test_one_axis_without_a_batch(on_sim):
    x, weight = shoal.asarray(np.float32([[4, 3, 2, 1]]))[:, ::-1], np.float32([[[1, 10]]])
    assert nn.conv1d(x, weight).tolist() == [[21, 32, 43]]
    assert nn.conv_transpose1d(x, weight, stride=3).tolist() == [[1, 10, 0, 2, 20, 0, 3, 30, 0, 4, 40]]
    for _ in range(3):  # the later calls are replayed
        assert nn.conv1d(input=x, weight=weight, padding="same").tolist() == [[21, 32, 43, 4]]
    assert nn.conv1d(x, weight, padding="same", out=x) is x
    assert x.tolist() == [[21, 32, 43, 4]]


def test_empty_arrays(on_sim):
    ones = lambda *shape: np.ones(shape, np.float32)  # noqa: E731
    assert nn.conv1d(ones(0, 2, 5), ones(3, 2, 2)).shape == (0, 3, 4)
    assert nn.conv1d(ones(1, 0, 3), ones(2, 0, 2), np.float32([5, 6])).tolist() == [[[5, 5], [6, 6]]]


@pytest.mark.parametrize("layer", [nn.conv2d, nn.conv_transpose2d])
def test_gradients(on_sim, layer):
    rng = np.random.default_rng(0)
    arrays = map(shoal.asarray, (normal(rng, 2, 4, 5, 6), normal(rng, 4, 2, 2, 3), normal(rng, 4)))
    check_gradients(lambda x, w, b: layer(x, w, b, stride=(2, 3), padding=1, dilation=(2, 1), groups=2), *arrays)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"input": np.ones((4, 4), np.float32)}, ValueError, "batch, channel, height, width"),
        ({"input": np.ones((1, 3, 4, 4), np.float32)}, ValueError, "has 3 channels"),
        ({"input": np.ones((1, 2, 4, 4), np.int32)}, TypeError, "input must hold floats"),
        ({"bias": np.ones(3, np.float32)}, ValueError, "bias has shape"),
        ({"groups": 3}, ValueError, "groups is 3"),
        ({"stride": 0}, ValueError, "stride must be at least 1"),
        ({"stride": 1.5}, TypeError, "stride must be an integer"),
        ({"padding": "full"}, ValueError, "'valid', 'same'"),
        ({"dilation": 2}, ValueError, "spans 5 elements"),
    ],
)
def test_bad_arguments(on_sim, changes, error, message):
    arguments = {"input": np.ones((1, 2, 4, 4), np.float32), "weight": np.ones((4, 2, 3, 3), np.float32)}
    with pytest.raises(error, match=message):
        nn.conv2d(**arguments | changes)
