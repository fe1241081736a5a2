"""`bf16`, against `ml_dtypes` and against the same work in `f32`."""

import pickle

import numpy as np
import pytest
from support.products import model

import shoal
import shoal.numpy as snp
from shoal import bf16, f16, f32, global_id, i32, kernel, nn

EVERY = np.arange(1 << 16, dtype=np.uint16).view(bf16)
RNG = np.random.default_rng(0)
X = (RNG.integers(-40, 41, (6, 8)) / 8).astype(bf16)


def assert_same(ours, theirs):
    assert ours.dtype == theirs.dtype
    np.testing.assert_array_equal(ours.astype(f32), theirs.astype(f32))


@kernel
def arithmetic(a, b, wide, scale: bf16, out, widened):
    i = global_id()
    out[0, i], out[1, i], out[2, i] = a[i] + b[i], a[i] * scale, max(a[i], -b[i])
    out[3, i], out[4, i], out[5, i] = bf16(wide[i]), bf16(i * 7 - 9000), bf16(np.isfinite(a[i]) and a[i] < 2.5)
    widened[i] = a[i] + f16(0.5)


def test_kernels_round_as_ml_dtypes_does(shoal_device):
    with np.errstate(all="ignore"):
        a = EVERY[::7][~(abs(EVERY[::7].astype(f32)) < 1e-30)]  # devices may flush denormals
        b = RNG.permutation(a)
        wide = (a.astype(f32).view(np.uint32) + RNG.choice([0, 0x7FFF, 0x8000, 0x8001], len(a)).astype("u4")).view(f32)
        out, widened = np.zeros((6, len(a)), bf16), np.zeros(len(a), f32)
        arithmetic[len(a)](a, b, wide, 0.3, out, widened)
        counts, is_small = np.arange(len(a), dtype=i32) * 7 - 9000, np.isfinite(a) & (a < 2.5)
        expected = a + b, a * bf16(0.3), np.maximum(a, -b), wide, counts.astype(f32), is_small
        assert_same(out, np.stack([row.astype(bf16) for row in expected]))
        assert_same(widened, a.astype(f32) + f32(0.5))


@pytest.mark.parametrize(
    "text",
    [
        *("x * 3 + bf16(0.5)", "np.exp(x)", "x.sum(0)", "x.mean(1)", "x.var(0)", "x.max(1)", "x @ x.T", "np.sort(x)"),
        *("np.cumsum(x[:2], 0)", "np.where(x > 0, x, 0.25)", "np.clip(x, -1, 2)", "np.unique(x)", "np.median(x, 0)"),
        *("np.nansum(y, 0)", "np.nanmax(y, 0)", "np.nan_to_num(y)", "np.sort(y)", "np.full_like(x, 2.5)", "x[[3, 1]]"),
    ],
)
def test_array_functions_keep_the_type(sim_device, text):
    y = np.where(X > 4, np.nan, X).astype(bf16)
    expected = eval(text, {"np": np, "bf16": f32, "x": X.astype(f32), "y": y.astype(f32)})
    for space, asarray in ((np, shoal.asarray), (snp, snp.asarray)):
        found = eval(text, {"np": space, "bf16": bf16, "x": asarray(X), "y": asarray(y)})
        assert found.dtype == bf16
        np.testing.assert_allclose(found.numpy().astype(f32), expected, 2**-7)


def test_scalars_pickles_and_layers(sim_device):
    x = shoal.asarray(X)
    assert type(x[1, 2]) is bf16 and x.sum() == X.astype(f32).sum().astype(bf16) and x.argmax() == X.argmax()
    assert_same(pickle.loads(pickle.dumps(x)).numpy(), X)
    assert (x + x.astype(f16)).dtype == f32 and (x @ x.T.astype(f16)).dtype == f32
    assert snp.finfo(snp.bfloat16).eps == 2**-7
    np.testing.assert_array_equal(shoal.histogram(x, 4, (-5, 5))[0].numpy(), np.histogram(X.astype(f32), 4, (-5, 5))[0])
    assert_same(nn.linear(X[:2], X), (X[:2] @ X.T).astype(bf16))
    assert_same(shoal.grad(lambda v: (v * v).sum())(x).numpy(), 2 * X)


@pytest.mark.parametrize("name", ["ptx", "cooperative"])
def test_products_on_a_gpu(name):
    a = RNG.integers(-4, 5, (40, 48)).astype(bf16)
    with model(name):
        assert_same(shoal.matmul(a, a.T, dtype=f32), a.astype(f32) @ a.astype(f32).T)
