"""Evaluates one NumPy expression on the host and on a device, and compares values, dtypes and shapes."""

import warnings

import numpy as np

import shoal
import shoal.numpy as xp
from shoal.runtime.device.hooks import CommandHook, only_hooks


def samples(seed=0):
    rng = np.random.default_rng(seed)
    holes = rng.normal(size=(3, 4))
    holes[0, 1] = holes[2, :2] = np.nan
    return {
        "x": rng.normal(size=12),
        "y": rng.normal(size=12).astype(np.float32),
        "m": rng.normal(size=(3, 4)),
        "f": rng.normal(size=(3, 4)).astype(np.float32),
        "s": rng.normal(size=(4, 4)),
        "t": rng.integers(-9, 9, (2, 3, 4)),
        "i": np.array([3, 1, 1, -1, 2]),
        "j": np.array([[0, 2], [1, 1]], np.int32),
        "k": rng.integers(0, 5, 12),
        "u": np.array([250, 3, 200, 7], np.uint8),
        "b": rng.permutation(12) > 4,
        "z": rng.normal(size=(3, 4)) + 1j * rng.normal(size=(3, 4)),
        "odd": np.array([1, np.nan, -np.inf, np.inf, 0, -0.0, -2.5]),
        "holes": holes,
        "none": np.zeros((0, 3)),
        "one": np.array(3),
    }


def evaluate(text, module, data):
    """Statements separated by semicolons may come first. The result is a flat list."""
    *statements, expression = text.split("; ")
    scope = {"np": module, **data}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        exec("\n".join(statements), scope)
        return _flattened(eval(expression, scope))


def _flattened(result):
    return [leaf for item in result for leaf in _flattened(item)] if isinstance(result, list | tuple) else [result]


def _pairs(text, module, place, data):
    used = {name: array for name, array in data.items() if name in text}
    wanted = evaluate(text, np, {name: array.copy() for name, array in used.items()})
    found = evaluate(text, module, {name: place(array) for name, array in used.items()})
    assert len(found) == len(wanted)
    return zip(found, wanted, strict=True)


def _assert_close(found, wanted, precision):
    if wanted.dtype.kind in "fc":
        tolerance = 64 * float(np.finfo(precision).eps)
        np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(found, wanted)


def check(text, data=None):
    """`shoal.numpy` gives NumPy's results, as `ndarray`s."""
    for k, (found, wanted) in enumerate(_pairs(text, xp, xp.asarray, data or samples())):
        if not isinstance(wanted, np.ndarray | np.generic):
            assert found == wanted, k
            continue
        assert type(found) is xp.ndarray, k
        assert (k, found.dtype, found.shape) == (k, wanted.dtype, wanted.shape)
        _assert_close(found.numpy(), wanted, wanted.dtype)


def check_in_32_bits(text, module=np, place=shoal.asarray):
    """On 32-bit data the results are NumPy's, with no double precision. By default, by way of NumPy's dispatch."""
    narrow = {"f8": np.float32, "i8": np.int32, "c16": np.complex64}
    data = {name: array.astype(narrow.get(array.dtype.str[1:], array.dtype)) for name, array in samples().items()}
    for k, (found, wanted) in enumerate(_pairs(text, module, place, data)):
        if isinstance(wanted, np.ndarray | np.generic):
            assert isinstance(found, xp.ndarray) == (module is xp), k
            assert (k, found.dtype.kind, found.shape) == (k, wanted.dtype.kind, wanted.shape)
            assert not isinstance(found, shoal.Array) or found.dtype not in (np.float64, np.complex128), k
            _assert_close(np.asarray(found), wanted, np.float16 if wanted.dtype == np.float16 else np.float32)


def check_replays(text, is_deferred):
    """Later runs, on other data, give the bits of planned ones. Results are read last, in case a replay reuses one."""

    def run(seed):
        data = {name: xp.asarray(array) for name, array in samples(seed).items() if name in text}
        data = {name: xp.maximum(x, x) if is_deferred and x.dtype.kind != "c" else x for name, x in data.items()}
        return evaluate(text, xp, data) + list(data.values())

    replayed = [run(seed) for seed in range(3)]
    for seed, results in enumerate(replayed):
        with only_hooks(FusingHook()):
            planned = run(seed)
        for k, (found, wanted) in enumerate(zip(results, planned, strict=True)):
            assert type(found) is type(wanted), (seed, k)
            np.testing.assert_array_equal(np.asarray(found), np.asarray(wanted), f"{seed}, {k}", strict=True)


class FusingHook(CommandHook):
    """Under any hook every call is planned. This one leaves the kernels as they are."""

    allows_deferral = True
