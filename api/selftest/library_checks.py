"""Each family of the library's algorithms against NumPy, at sizes that take its kernels for large inputs."""

from typing import Any

import numpy as np

import shoal
from shoal import Device, nn
from shoal.selftest.checks import Check, WrongResultError, expect
from shoal.selftest.edges import Values

_FLOAT_TOLERANCE = 1e-4
_HALF_TOLERANCE = 5e-3


def _integers(device: Device, limit: int = 1 << 30, seed: int = 0) -> Values:
    length = {"gpu": 1_000_003, "sim": 3_001}.get(device._target.kind, 100_003)
    return np.random.default_rng(seed).integers(0, limit, length, np.int32)


def _floats(*shape: int) -> Values:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def _softmax_of(x: Values) -> Values:
    weights: Values = np.exp(x.astype(np.float64) - x.max(axis=-1, keepdims=True))
    weights /= weights.sum(axis=-1, keepdims=True)
    return weights


def _operators(device: Device) -> None:
    x, row = _floats(67, 130), _floats(130)
    found = np.sqrt(abs(shoal.asarray(x)[:, ::-1] * shoal.asarray(row) + 2))
    expect("an expression", found, np.sqrt(abs(x[:, ::-1] * row + 2)), _FLOAT_TOLERANCE)
    small = _integers(device).astype(np.uint8)
    expect("a sum of bytes", shoal.asarray(small) + np.uint8(77), small + np.uint8(77))


def _reductions(device: Device) -> None:
    x, table = _integers(device, 1000), _floats(53, 301)
    expect("a sum", shoal.reduce(x), x.sum())
    expect("argmax", shoal.argmax(x), x.argmax())
    for axis in (0, 1):
        expect(f"a sum along axis {axis}", shoal.sum(table, axis=axis), table.sum(axis=axis), _FLOAT_TOLERANCE)


def _selection(device: Device) -> None:
    x = _integers(device)
    expect("copy_if", shoal.copy_if(x, lambda value: value % 3 == 0), x[x % 3 == 0])


def _runs(device: Device) -> None:
    keys, values = np.sort(_integers(device, 500)), _integers(device, 100, seed=1)
    distinct, starts = np.unique(keys, return_index=True)
    expect("reduce_by_key", shoal.reduce_by_key(keys, values), (distinct, np.add.reduceat(values, starts)))


def _radix_sort(device: Device) -> None:
    x = _integers(device) - (1 << 29)
    expect("sort", shoal.sort(x), np.sort(x))


def _stable_sort(device: Device) -> None:
    x = _integers(device, 1000).astype(np.float32)
    expect("argsort", shoal.argsort(x), np.argsort(x, kind="stable"))


def _merge_sort(device: Device) -> None:
    x = _integers(device)
    expect("a sort by comparison", shoal.sort(x, less=lambda a, b: a > b), np.sort(x)[::-1])


def _searches(device: Device) -> None:
    x, wanted = np.sort(_integers(device)), _integers(device, seed=1)
    expect("searchsorted", shoal.searchsorted(x, wanted), np.searchsorted(x, wanted))
    expect("top_k", shoal.top_k(wanted, 10)[0], np.sort(wanted)[:-11:-1])


def _histogram(device: Device) -> None:
    x = _integers(device, 256)
    expect("bincount", shoal.bincount(x), np.bincount(x))


def _matmul(device: Device) -> None:
    size = 2048 if device._target.kind == "gpu" else 70  # a GPU takes its large tiles only when they keep it busy
    a, b = _floats(size + 2, 72), _floats(72, size)
    expect("a product of f32", shoal.matmul(a, b), a @ b, _FLOAT_TOLERANCE)
    a, b = a.astype(np.float16), b.astype(np.float16)
    expect("a product of f16", shoal.matmul(a, b), a.astype(np.float32) @ b.astype(np.float32), _HALF_TOLERANCE)


def _softmax(device: Device) -> None:
    for x in (_floats(9, 100), _floats(3, 16_384)):
        expect(f"softmax of {x.shape[1]} columns", nn.softmax(x), _softmax_of(x), _FLOAT_TOLERANCE)


def _layers(device: Device) -> None:
    x, weights = _floats(1, 576), _floats(96, 576)
    expect("linear", nn.linear(x, weights), x @ weights.T, _FLOAT_TOLERANCE)
    standardized = (weights - weights.mean(axis=1, keepdims=True)) / np.sqrt(weights.var(axis=1, keepdims=True) + 1e-5)
    expect("layer_norm", nn.layer_norm(weights), standardized, _FLOAT_TOLERANCE)


def _attention(device: Device) -> None:
    query, key, value = _floats(3, 2, 40, 64)
    expected = _softmax_of(query @ key.swapaxes(-1, -2) / 8) @ value
    expect("attention", nn.attention(query, key, value), expected, _FLOAT_TOLERANCE)


class _Producer:
    """Shows nothing of an array but DLPack, as another library would see it."""

    def __init__(self, array: shoal.Array) -> None:
        self._array = array

    def __dlpack__(self, **options: Any) -> object:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()


@shoal.kernel
def increment(x: shoal.Array[shoal.i32]) -> None:
    x[shoal.global_id()] += 1


def _replay(device: Device) -> None:
    x = shoal.zeros(100, shoal.i32)
    with shoal.record() as step:
        increment[len(x)](x)
    step.replay(99)
    expect("a replay", x, np.full(100, 100))


def _dlpack(device: Device) -> None:
    x = _floats(5, 7)
    expect("an exchange by DLPack", shoal.from_dlpack(x), x)
    expect("an export", shoal.from_dlpack(_Producer(shoal.asarray(x))), x)


def _bounds(device: Device) -> None:
    try:
        increment[101](np.zeros(100, np.int32))
    except shoal.BoundsError:
        return
    raise WrongResultError("an index out of bounds raised no error")


LIBRARY_CHECKS: dict[str, Check] = {
    "operators": _operators,
    "reductions": _reductions,
    "selection": _selection,
    "reduce_by_key": _runs,
    "radix sort": _radix_sort,
    "stable sort": _stable_sort,
    "merge sort": _merge_sort,
    "searches": _searches,
    "histogram": _histogram,
    "matmul": _matmul,
    "softmax": _softmax,
    "layers": _layers,
    "attention": _attention,
    "replay": _replay,
    "DLPack": _dlpack,
    "bounds checks": _bounds,
}
