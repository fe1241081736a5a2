"""The gradients of operators, views and the library, against central differences."""

import numpy as np
import pytest

import shoal
from shoal import f32, i32, nn
from shoal.testing import check_gradients

INDICES = np.array([3, 0, 3, 7, 1, 1], i32)
KEYS = np.repeat(np.arange(6, dtype=i32), 4)
OFFSETS = np.array([2, 5, 5, 20], i32)


def compose(a, b):
    return a[0] * b[0], a[1] * b[0] + b[1]


def overwritten(x):
    y = x * x
    y[::2] = x[1::2]
    y[3] = 1.0
    y[4:8] *= y[8:12]
    y[16:20] = np.zeros(4, f32)
    x[...] = 2
    return y * x


def masked(x):
    x[x > 1.2] = 0
    x[INDICES[2:5]] = x[10:13] * 2
    return x


def with_epilogue(x):
    return shoal.matmul(x.reshape(4, 6), x.reshape(6, 4), epilogue=lambda total, j: np.tanh(total * x[j] / 8))


ON_EVERY_DEVICE = {
    "operators": lambda x: np.exp(x.reshape(4, 6).T / x[:4]) - x[::-4, None] ** 2,
    "overwritten": overwritten,
    "sum": lambda x: x / (x * x).sum() + x[3],
    "max": lambda x: x.reshape(4, 6).max(axis=1) * x.min(),
    "scan": lambda x: shoal.inclusive_scan((x, x * x), compose),
    "sort": lambda x: shoal.sort(x.reshape(4, 6), axis=0),
    "matmul": lambda x: x.reshape(2, 3, 4) @ x[:8].reshape(4, 2),
    "softmax": lambda x: nn.softmax(x.reshape(4, 6)),
}
ON_THE_SIMULATOR = {
    "astype": lambda x: x.astype(np.float64) * x,
    "where": lambda x: shoal.where(x > 1, np.sqrt(x - 1), np.clip(x, 0.7, 0.9)),
    "masked": masked,
    "mask": lambda x: x[x > 1],
    "indices": lambda x: x[INDICES] * shoal.gather(x, INDICES + 1),
    "statistics": lambda x: (x.mean(), x.reshape(4, 6).std(axis=0), x.prod(), shoal.inner_product(x, x[::-1])),
    "reduce": lambda x: shoal.reduce((x, x * x), compose),
    "transform_reduce": lambda x: shoal.transform_reduce(x, lambda v: v * x[0]),
    "segmented_reduce": lambda x: shoal.segmented_reduce(x, OFFSETS, shoal.mul),
    "cumsum": lambda x: (x.cumsum(), x.reshape(4, 6).cumsum(axis=0), x.reshape(4, 6).cumprod(axis=1)),
    "scan_by_key": lambda x: shoal.exclusive_scan_by_key(KEYS, x, shoal.mul, reverse=True),
    "reduce_by_key": lambda x: shoal.reduce_by_key(KEYS, x * x)[1],
    "sort_by_key": lambda x: shoal.sort_by_key(x, x * x, descending=True),
    "argsort": lambda x: x[shoal.argsort(x)] * x[x.argmax()],
    "segmented_sort": lambda x: shoal.segmented_sort(x, OFFSETS),
    "top_k": lambda x: shoal.top_k(x.reshape(4, 6), 2)[0],
    "unique": lambda x: shoal.unique(x),
    "merge": lambda x: shoal.merge(shoal.sort(x[:10]), shoal.sort(x[10:])),
    "scatter": lambda x: [shoal.scatter(x[:6], INDICES, x[6:14] * 1, op) for op in (None, shoal.add, shoal.maximum)],
    "bincount": lambda x: shoal.bincount(INDICES, x[:6]),
    "moves": lambda x: shoal.concatenate([shoal.reverse(x), shoal.repeat(x[:6], INDICES), np.diff(x)]),
    "vectors": lambda x: (x[:6] @ x.reshape(6, 4), x.reshape(4, 6) @ x[:6], x @ x),
    "epilogue": with_epilogue,
    "linear": lambda x: nn.gelu(nn.linear(x[:8].reshape(2, 4), x[8:20].reshape(3, 4), x[20:23])),
    "norms": lambda x: nn.layer_norm(x.reshape(4, 6), 6, x[:6], x[6:12]) * nn.rms_norm(x.reshape(4, 6)),
    "attention": lambda x: nn.attention(
        x.reshape(2, 3, 4), x[:12].reshape(1, 3, 4), x[12:].reshape(1, 3, 4), is_causal=True
    ),
    "cached_attention": lambda x: nn.attention(
        x[:16].reshape(4, 2, 2), x[:12].reshape(2, 3, 2), x[12:].reshape(2, 3, 2), x[:3], key_length=2, is_causal=True
    ),
    "fft": lambda x: (np.fft.fft(x.reshape(4, 6), 4), np.fft.irfft(np.fft.rfft(x[:8]) ** 2, 6)),
    "solve": lambda x: (np.linalg.solve(x[:9].reshape(3, 3), x[9:12]), np.linalg.det(x[:9].reshape(3, 3))),
    "cholesky": lambda x: np.linalg.cholesky(x[:9].reshape(3, 3) + 3 * np.eye(3, dtype=f32)),
    "eigh": lambda x: [part**2 for part in np.linalg.eigh(x[:9].reshape(3, 3))],
    "svd": lambda x: [part**2 for part in np.linalg.svd(x[:6].reshape(3, 2), full_matrices=False)],
    "ndarray": lambda x: shoal.numpy.roll(shoal.numpy.asarray(x).reshape(4, 6)[[0, 2, 2], 1:], 1).var() * x,
    "exponents": lambda x: shoal.numpy.ldexp(x, 3) + shoal.numpy.frexp(x + 2)[0],
    "complex": lambda x: abs(np.exp(x * 1j) * x + 1),
}


def spread(count=24):
    """No two are so near that a step changes their order."""
    return shoal.asarray(np.random.default_rng(0).permutation(np.linspace(0.52, 1.48, count)).astype(f32))


@pytest.mark.parametrize("name", ON_EVERY_DEVICE)
def test_on_every_device(plain_device, name):
    check_gradients(ON_EVERY_DEVICE[name], spread())


@pytest.mark.parametrize("name", ON_THE_SIMULATOR)
def test_on_the_simulator(sim_device, name):
    check_gradients(ON_THE_SIMULATOR[name], spread())


@pytest.mark.parametrize("name", ["logaddexp", "logaddexp2"])
def test_a_smooth_function_at_a_tie(sim_device, name):
    check_gradients(getattr(shoal.numpy, name), shoal.zeros(2), shoal.zeros(2))
