"""Data to sort, and a model of the order, for the tests of sorts, merges and searches."""

import contextlib
import os
from unittest import mock

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from shoal import atomic
from shoal.dsl.intrinsics import local_index
from shoal.dsl.types import value_type
from shoal.stdlib.algorithms.radix_sort import onesweep_look_back
from shoal.stdlib.algorithms.sort_common.policies import MERGE_SORT, RADIX, fit_merge, fit_radix, stand_in_for
from shoal.stdlib.collectives.radix_digits import BINS

THOROUGH = os.environ.get("SHOAL_TEST_THOROUGH") == "1"
SCALARS = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
PATTERNS = ["random", "few", "special", "constant", "rising", "falling", "runs", "some bytes"]


def make(dtype, n, pattern="random", seed=0):
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return make("u1", n, pattern, seed) % 2 == 1
    data = np.frombuffer(rng.bytes(n * dtype.itemsize), dtype).copy()
    if not n or pattern == "random":
        return data
    if pattern == "few":
        return rng.choice(data[:7], n)
    if pattern == "special":
        return rng.choice(_special(dtype), n)
    if pattern == "constant":
        return np.repeat(data[:1], n)
    if pattern == "runs":
        return np.repeat(data[: n // 97 + 1], 97)[:n]
    if pattern == "some bytes":
        rows, fixed = data.view("u1").reshape(n, -1), rng.random(dtype.itemsize) < 0.6
        rows[:, fixed] = rows[0, fixed]
        return data
    return data[ordering(data, descending=pattern == "falling")]


def _special(dtype):
    if dtype.kind != "f":
        info = np.iinfo(dtype)
        return np.array([info.min, info.min + 1, 0, 1, info.max // 2, info.max // 2 + 1, info.max], dtype)
    info = np.finfo(dtype)
    bits = np.array([0, info.smallest_subnormal, 1, info.max, np.inf, np.nan], dtype).view(f"u{dtype.itemsize}")
    bits = np.concatenate([bits, bits[4:5] + 1, bits[5:] + 5])  # NaNs that signal, and that have payloads
    return np.concatenate([bits, bits | bits.dtype.type(1 << 8 * dtype.itemsize - 1)]).view(dtype)


def ranks(x):
    """Small integers that order as the elements do: NaN last, and the zeros equal."""
    if isinstance(x, tuple):
        return np.unique(np.stack([ranks(column) for column in x], -1), axis=0, return_inverse=True)[1].reshape(-1)
    with np.errstate(invalid="ignore"):
        return np.unique(x, return_inverse=True)[1].reshape(x.shape)


def ordering(x, descending=False, axis=-1):
    return np.argsort(-ranks(x) if descending else ranks(x), axis, kind="stable")


def taken(x, indices):
    return tuple(taken(column, indices) for column in x) if isinstance(x, tuple) else x[indices]


def assert_same(actual, expected):
    """The same structure, types, shapes and bits."""
    if isinstance(expected, tuple):
        assert isinstance(actual, tuple)
        for got, wanted in zip(actual, expected, strict=True):
            assert_same(got, wanted)
        return
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind == "f":
        actual, expected = (side.view(f"u{side.itemsize}") for side in (actual, expected))
    np.testing.assert_array_equal(actual, expected)


def by_low_byte(a, b):
    assert a != 0 and b != 0, "padding"
    return a & 255 < b & 255


def radix_tile(device, cell_bytes=4, has_values=False):
    policy = fit_radix(RADIX.pick(device._target), device, cell_bytes, has_values)
    policy = stand_in_for(policy) or policy
    return 1 << 15 if policy.form == "chunks" else policy.threads * policy.items


@contextlib.contextmanager
def stalled_tiles(every):
    """Onesweep's look-back finds one tile in `every` unready for good, and threads differ on which."""

    def stalling(tile_status, status, tile, epoch):
        word = atomic.load(tile_status, status + tile * BINS) ^ epoch
        return -1 if (tile + local_index() // 3) % every == 0 else word

    # The library's functions aren't guarded, so the patched kernel gets a policy that no other has.
    with mock.patch.object(onesweep_look_back, "read_status", stalling), RADIX.override(long_tiles_from=2**24 + every):
        yield


def merge_tile(device, dtype="i4", has_values=False, has_segments=False, policies=MERGE_SORT):
    policy = fit_merge(policies.pick(device._target), device, value_type(dtype), has_values, has_segments)
    return policy.threads * policy.items


def around(tile, multiples=(1, 2, 3, 4, 5)):
    """Sizes at and beside multiples of a tile, and anywhere below them."""
    edges = [tile * multiple + step for multiple in multiples for step in (1, 0, -1)]
    return st.sampled_from(edges) | st.integers(0, max(edges))


def for_all(examples, **strategies):
    """Runs the decorated function at once, on drawn arguments that include a `pattern` and a `seed`."""

    def run(check):
        drawn = {"pattern": st.sampled_from(PATTERNS), "seed": st.integers(0, 2**32), **strategies}
        settings(max_examples=examples * (8 if THOROUGH else 1), phases=[Phase.generate])(given(**drawn)(check))()

    return run


def skip_unless_supported(device, *dtypes):
    if np.dtype("f8") in map(np.dtype, dtypes) and "f64" not in device.features:
        pytest.skip("the device has no f64")
