"""Seeded data for the tests of moving and counting. Hypothesis picks sizes and seeds."""

import os

import numpy as np
from hypothesis import strategies as st

THOROUGH = bool(os.environ.get("SHOAL_TEST_THOROUGH"))
SCALARS = [np.dtype(code) for code in ("?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8")]
generators = st.integers(0, 2**32).map(np.random.default_rng)
sizes = st.sampled_from([0, 1, 2, 3, 255, 256, 257, 1023, 1024, 1025, 4097]) | st.integers(0, 600)


def any_bits(rng, shape, dtype):
    """Every bit pattern is possible, NaNs among them."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    return rng.integers(0, 256, int(np.prod(shape)) * dtype.itemsize, np.uint8).view(dtype).reshape(shape)


def assert_same_bits(found, wanted):
    found = np.asarray(found)
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
    np.testing.assert_array_equal(*[np.frombuffer(array.tobytes(), np.uint8) for array in (found, wanted)])
