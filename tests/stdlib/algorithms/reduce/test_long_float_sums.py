"""Millions of equal `f32` values, whose roundings would all go the same way if they were added one after another."""

import numpy as np
import pytest

import shoal
from shoal.stdlib.algorithms.scan.dispatch import REDUCE_BY_KEY, SCAN, SCAN_BY_KEY

TENTH = np.float32(0.1)


def tenths(device):
    count = 40_000 if device.backend == "sim" else 3_000_000
    return shoal.zeros(count, shoal.i32), shoal.full(count, TENTH), count * float(TENTH)


@pytest.mark.parametrize("bins", [1, 400, 500_000])
def test_weighted_counts(shoal_device, bins):
    labels, weights, total = tenths(shoal_device)
    assert np.bincount(labels, weights, bins)[0] == pytest.approx(total, rel=1e-6)


def test_scattered_sums(shoal_device):
    labels, weights, total = tenths(shoal_device)
    out = shoal.scatter(weights, labels, shoal.asarray([1000.0, -0.0]), shoal.add).numpy()
    assert out[0] == pytest.approx(total + 1000, rel=1e-6) and np.signbit(out[1])


def test_weights_that_are_not_finite(shoal_device):
    weights = np.tile(np.float32([np.inf, 1, -np.inf, np.inf, np.nan, 1, 3e38, 3e38]), 100)
    totals = shoal.bincount(np.arange(800, dtype=np.int32) // 2 % 4, weights)
    np.testing.assert_array_equal(totals, [np.inf, np.nan, np.nan, np.inf])


def test_scans_in_the_shape_for_cpus(plain_device):
    count = 3000 if plain_device.backend == "sim" else 100_000
    labels, values = shoal.zeros(count, shoal.i32), shoal.full(count, TENTH)
    expected = np.arange(1, count + 1) * float(TENTH)
    shape = {"like": "cpu", "min_span": count // 3}
    with SCAN.override(**shape), SCAN_BY_KEY.override(**shape), REDUCE_BY_KEY.override(**shape):
        np.testing.assert_allclose(shoal.inclusive_scan_by_key(labels, values), expected, 1e-5)
        np.testing.assert_allclose(shoal.reduce_by_key(labels, values)[1], expected[-1:], 1e-5)
        np.testing.assert_allclose(shoal.inclusive_scan(values, init=1, out=values), expected + 1, 1e-5)
