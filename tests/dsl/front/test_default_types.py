"""`default_float` and `default_int`."""

import math
import pickle

import numpy as np
import pytest

import shoal
from shoal import Array, f32, f64, global_id, i32, i64, kernel, local, vec


def third(x: float) -> float:
    return x / 3


@kernel(default_float=f64, default_int=i64)
def precise(x: Array[float], small: Array[f32], out: Array[f64], whole: Array[int], step: float, by):
    i = global_id() + 1
    total, product = 0.0, 1
    for k in range(1, 21):
        total += small[0] * small[0]
        product *= k
    cell = local(float, 1)
    cell[0] = 0.1
    out[0], out[1], out[2], out[3] = i / 3, third(1 + 2**-40), total, math.sqrt(i + 1)
    out[4], out[5], out[6], out[7] = step + by, float(i) / 7, cell[0], vec(2, float)(0.1).y
    out[8], out[9] = np.linalg.inv(3 * np.eye(2))[0, 0], small[0] * 0.1
    whole[0], whole[1], whole[2], whole[3] = product, math.floor(x[0]), int(x[0]), round(x[0])


def test_the_defaults_reach_every_lone_number(plain_device):
    if "f64" not in plain_device.features:
        with pytest.raises(shoal.UnsupportedError, match="f64"):
            precise[1](np.zeros(1), np.zeros(1, f32), np.zeros(10), np.zeros(4, i64), 0.1, 0.2)
        return
    small, out, whole = np.full(1, 0.3, f32), np.zeros(10), np.zeros(4, i64)
    precise[1](np.array([1e12 + 0.75]), small, out, whole, 0.1, 0.2)
    expected = [1 / 3, (1 + 2**-40) / 3, 20 * float(small[0] * small[0]), 2**0.5, 0.1 + 0.2, 1 / 7, 0.1, 0.1, 1 / 3]
    np.testing.assert_allclose(out, [*expected, float(small[0] * 0.1)], rtol=1e-15)
    assert whole.tolist() == [math.factorial(20), 10**12, 10**12, 10**12 + 1]


def test_the_library_and_lazy_views_keep_their_types(sim_device):
    @kernel
    def draw(out, thirds):
        out[0], out[1] = shoal.random.uniform(7, global_id()), thirds[1]

    narrow, wide, thirds = np.zeros(2), np.zeros(2), shoal.view.map(shoal.view.iota(2), lambda i: i / 3)
    draw[1](narrow, thirds)
    draw.options(default_float=f64, default_int=i64)[1](wide, thirds)
    assert wide.tolist() == narrow.tolist()


def test_the_options_are_checked_and_pickled():
    with pytest.raises(TypeError, match="default_float is f32 or f64"):
        precise.options(default_float=i32)
    changed = precise.options(checked=False)
    assert pickle.loads(pickle.dumps(changed))._cache.settings == changed._cache.settings
    assert changed._cache.settings.default_int == "int64"
