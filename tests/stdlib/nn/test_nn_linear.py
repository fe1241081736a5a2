"""Quantisation and linear layers."""

import copy
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import layers
from support.layers import assert_close, wide
from support.products import exact_product, model, small_integers
from support.samples import generators

import shoal
from shoal import nn, view
from shoal.stdlib.nn import quantization
from shoal.stdlib.nn.gemv_kernels import GEMV
from shoal.stdlib.nn.quantization import restore_quantized


def normal(rng, shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def check_linear(x, w, bias=None, dtype=np.float32):
    wanted = wide(x) @ wide(w).T + (0 if bias is None else wide(bias))
    assert_close(nn.linear(x, w, bias), wanted, dtype, scale=(abs(wide(x)) @ abs(wide(w)).T).max(initial=1), ulps=4)


def check_rounding(w, quantized):
    size, (rows, columns) = quantized.block_size, w.shape
    blocks = np.pad(abs(wide(w)), ((0, 0), (0, -columns % size))).reshape(rows, -1, size)
    bound = np.repeat(blocks.max(-1), size, -1)[:, :columns] * 1.01 / (2**quantized.bits - 1) + 2.0**-126
    assert (abs(wide(quantized) - w) <= bound).all()


@pytest.mark.parametrize("bits", [8, 4])
@settings(max_examples=6)
@given(generators, st.integers(1, 40), st.integers(1, 6).map(lambda k: 24 * k))
def test_quantised_weights_on_every_device(shoal_device, bits, rng, outputs, length):
    w = normal(rng, (outputs, length))
    scaled = w * np.float32(10) ** rng.integers(-30, 30, (outputs, 1), np.int8)
    check_rounding(scaled, nn.quantize(scaled, bits))
    check_linear(normal(rng, length if bits == 4 else (2, length)), nn.quantize(w, bits), normal(rng, outputs))


@settings(max_examples=6)
@given(generators, st.integers(1, 40), st.integers(0, 20).map(lambda k: 4 * k + 2))
def test_float_weights_on_every_device(shoal_device, rng, outputs, length):
    x, w = normal(rng, (2, length), np.float16), normal(rng, (outputs, length), np.float16)
    check_linear(x, w, normal(rng, outputs), np.float16)


@pytest.mark.parametrize("bits", [32, 16, 8, 4])
@pytest.mark.parametrize(("spec", "like"), [("sim", "gpu"), ("sim+subgroups=4", "gpu"), ("sim+portable", "plain_gpu")])
@settings(max_examples=3)
@given(generators, st.integers(1, 5), st.integers(1, 50), st.sampled_from([3, 64, 100, 576, 2200]), st.booleans())
def test_the_shapes_for_gpus(spec, like, bits, rng, count, outputs, length, is_large):
    w = normal(rng, (outputs, length), np.float16 if bits == 16 else np.float32)
    with shoal.device(spec), GEMV.override(like=like, **({"wanted_threads": 64} if is_large else {})):
        check_linear(normal(rng, (count, length)), nn.quantize(w, bits, 16) if bits < 16 else w)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_many_inputs_go_to_matmul(sim_device, dtype):
    rng = np.random.default_rng(0)
    x, w, bias = normal(rng, (2, 20, 48), dtype), normal(rng, (10, 48), dtype), normal(rng, 10, dtype)
    quantized = nn.quantize(w, 8)
    with GEMV.override(like="gpu"), shoal.profile() as profile:
        check_linear(x, w, bias, dtype)
        wanted = wide(x) @ wide(quantized.numpy().astype(dtype)).T
        assert_close(nn.linear(x, quantized), wanted, dtype, scale=48)
    assert "gemv" not in profile.kernels


def test_one_very_long_row(sim_device):
    rng = np.random.default_rng(0)
    check_linear(normal(rng, 20_001), normal(rng, (1, 20_001)))


def test_an_infinite_weight_stays_infinite(sim_device):
    w = np.float32([[1, 1, np.inf], [1, 1, 1]])
    with GEMV.override(like="gpu"):  # a fourth thread reads the last column again
        assert nn.linear(np.ones(3, np.float32), w).tolist() == [np.inf, 3]


def test_types_views_and_empty_axes(sim_device):
    rng = np.random.default_rng(0)
    x, w, bias = normal(rng, (1, 2, 8)), normal(rng, (8, 8)), normal(rng, 8)
    check_linear(normal(rng, (3, 7, 2)), normal(rng, (9, 2)))
    check_linear(x.astype(np.float16), w)
    check_linear(x, w.astype(np.float64), dtype=np.float64)
    check_linear(x.astype(np.float16), nn.quantize(w, 4), dtype=np.float16)
    check_linear(view.map(shoal.asarray(x)[:, ::-1], abs), shoal.asarray(w).T)
    check_linear(x[:0], w), check_linear(x, w[:0]), check_linear(x[..., :0], w[:, :0], bias)
    check_linear(x[..., :0], nn.quantize(w[:, :0], 8))
    on_device = shoal.asarray(x)
    assert isinstance(nn.linear(x, nn.quantize(w, 8)), np.ndarray)
    assert nn.linear(on_device, w, out=on_device) is on_device
    assert_close(on_device, wide(x) @ w.T, scale=8)


@pytest.mark.parametrize("like", ["gpu", "cpu"])
def test_pairs_after_a_norm(sim_device, like):
    rng = np.random.default_rng(0)
    x, gain, w = normal(rng, (3, 70)), normal(rng, 70), nn.quantize(normal(rng, (6, 70)), 4)
    out = shoal.zeros((3, 3))

    def subtract(i, j, first, second):
        out[i, j // 2] += first - second

    with GEMV.override(like=like):
        nn.linear_pairs(x, w, subtract, rms_weight=gain, eps=0.25)
    y = layers.rms_norm(x, gain, 0.25) @ wide(w).T
    assert_close(out, y[:, ::2] - y[:, 1::2], scale=70)


def test_what_quantisation_keeps(sim_device):
    exact = np.float32([np.arange(-8, 8), np.arange(8, -8, -1) / 4, np.zeros(16)])
    for bits in 4, 8:
        np.testing.assert_array_equal(nn.quantize(exact, bits, 16).numpy(), exact)
    assert nn.quantize(np.ones((64, 64), np.float16), 4).nbytes == 64 * 64 * 4.5 / 8


def test_pickles_and_copies(sim_device):
    w = nn.quantize(normal(np.random.default_rng(0), (5, 40)), 4, 8)
    for other in pickle.loads(pickle.dumps(w)), copy.copy(w), copy.deepcopy(w), w.to("sim+portable"):
        assert (other.shape, other.bits, other.block_size) == ((5, 40), 4, 8)
        np.testing.assert_array_equal(other.numpy(), w.numpy())


def test_the_first_stored_format(sim_device):
    words = shoal.asarray(np.uint32([0xFEDCBA98, 0x01234567, 0x88888888, 0x88888888, 0xBF00_4000, 0x3F80_3F80]))
    wanted = [[2 * k for k in range(8)], [(k + 1) / 2 for k in range(8)]]
    assert restore_quantized(1, (2, 8), 4, 8, words).numpy().tolist() == wanted
    with pytest.raises(ValueError, match="format 2"):
        restore_quantized(2)
    with pytest.raises(ValueError, match="damaged"):
        restore_quantized(1, (2, 16), 4, 8, words)


W = np.ones((4, 8), np.float32)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.quantize(W, 3), ValueError, "bits must be 4 or 8"),
        (lambda: nn.quantize(W, 8, 12), ValueError, "block_size must be a multiple of 8"),
        (lambda: nn.quantize(W[0], 8), ValueError, r"shape \(out, in\)"),
        (lambda: nn.quantize(W * np.nan, 8), ValueError, "w must be finite"),
        (lambda: nn.quantize(W.astype(np.int8), 8), TypeError, "w must hold floats"),
        (lambda: nn.linear(W, W.T), ValueError, "needs a last axis of 4"),
        (lambda: nn.linear(W, W[0]), ValueError, r"shape \(out, in\)"),
        (lambda: nn.linear(W, W, W[0]), ValueError, r"bias has shape \(8,\)"),
        (lambda: nn.linear(shoal.asarray(W, device="sim+portable"), nn.quantize(W, 8)), ValueError, "two devices"),
        (lambda: nn.linear_pairs(W, W[:3], print), ValueError, "even number of rows"),
        (lambda: nn.linear_pairs(W, W, None), TypeError, "consume must be a function"),
    ],
)
def test_mistakes(sim_device, call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_large_matrices_are_quantised_and_multiplied_in_pieces(sim_device, monkeypatch):
    rng = np.random.default_rng(0)
    w, x, bias = (rng.standard_normal(shape).astype(np.float32) for shape in ((45, 256), (9, 256), 45))
    whole = nn.quantize(w, 4).numpy()
    monkeypatch.setattr(quantization, "MAX_PIECE_BYTES", 16 << 10)
    with shoal.profile() as profile:
        quantized = nn.quantize(w, 4)
    assert profile.launches == 3
    np.testing.assert_array_equal(quantized.numpy(), whole)
    with GEMV.override(max_inputs=1):
        assert_close(nn.linear(x, quantized, bias), x.astype(float) @ whole.T + bias, scale=16)
    w[41, 40] = np.inf
    with pytest.raises(ValueError, match="from row 40, column 32"):
        nn.quantize(w, 4)


@pytest.mark.parametrize(("rows", "dtype"), [(3, np.float16), (11, np.float32)])
def test_several_inputs_on_a_cpu(rows, dtype):
    x, w, bias = small_integers((rows, 70), dtype), small_integers((43, 70), dtype, 1), small_integers(43, dtype, 2)
    with model("cpu"), GEMV.override(panel=(8, 16, 32)), shoal.profile() as profile:
        np.testing.assert_array_equal(nn.linear(x, w, bias), exact_product(x, w.T, dtype) + bias)
    assert set(profile.kernels) == {"gemv_by_panels"}


def test_repeated_calls_take_their_own_weights(sim_device):
    for seed, bits in enumerate((0, 0, 0, 0, 8, 8, 8, 4, 4, 4)):
        x, w, bias = (shoal.asarray(small_integers(shape, np.float32, seed)) for shape in ((2, 32), (4, 32), 4))
        w = nn.quantize(w, bits) if bits else w
        assert_close(nn.linear(x, w, bias), x.numpy().astype(float) @ w.numpy().T + bias.numpy(), scale=256)
