"""Operands whose products are exact in every type, and devices that lay them out as GPUs do."""

import functools
import os
from dataclasses import replace

import numpy as np
from support.targets import BROWSER, NVIDIA_CUDA, NVIDIA_GLSL, NVIDIA_OPENCL

import shoal
from shoal.backends.sim.driver import SimDriver
from shoal.dsl.target import Limits, Target
from shoal.runtime.device.api import simulator

THOROUGH = os.environ.get("SHOAL_TEST_THOROUGH") == "1"

# With one compute unit, even small products get the largest tiles.
MODELS = {
    "ptx": replace(NVIDIA_OPENCL, compute_units=1),
    "cuda": replace(NVIDIA_CUDA, compute_units=1),
    "cooperative": replace(NVIDIA_GLSL, compute_units=1),
    "browser": BROWSER,
    "cpu": Target("opencl", "cpu", traits=frozenset({"narrow_storage"}), limits=Limits(), compute_units=4),
}


@functools.cache
def model(name):
    return simulator(MODELS[name])


def kept_shaders(monkeypatch):
    """A list that gains each shader that a simulator compiles from now on."""
    shaders, compile_shader = [], SimDriver.compile
    monkeypatch.setattr(SimDriver, "compile", lambda *args: shaders.append(args[1]) or compile_shader(*args))
    return shaders


def small_integers(shape, dtype, seed=0):
    """Every bit of a byte is used, and no sum of a few thousand products of floats is rounded."""
    dtype, rng = np.dtype(dtype), np.random.default_rng(seed)
    limit = 128 if dtype.kind in "iu" else 8
    values = rng.integers(-limit, limit, shape)
    return values > 5 if dtype.kind == "b" else values.astype(dtype)


def placed(data, layout="rows"):
    """The same values on the device, in a view with that layout. Around them is what would spoil a product."""
    if layout == "rows" or not data.size:
        return shoal.asarray(data)
    if layout == "columns":
        order = (*range(data.ndim - 2), *range(data.ndim)[-2:][::-1])
        return shoal.asarray(np.ascontiguousarray(data.transpose(order))).transpose(order)
    length = data.shape[-1]
    window = {"inset": slice(16, 16 + length), "odd": slice(1, 1 + length), "reversed": slice(2 * length, 0, -2)}[
        layout
    ]
    whole = np.full((*data.shape[:-1], 2 * length + 32), np.nan if data.dtype.kind == "f" else 1, data.dtype)
    whole[..., window] = data
    return shoal.asarray(whole)[..., window]


def exact_product(a, b, dtype):
    if np.dtype(dtype).kind != "f" and a.itemsize > 2:
        return np.asarray(np.matmul(a.astype(np.int64), b.astype(np.int64))).astype(dtype)
    product = np.matmul(a.astype(np.float64), b.astype(np.float64))
    with np.errstate(over="ignore"):
        return np.asarray(product if np.dtype(dtype).kind == "f" else product.astype(np.int64)).astype(dtype)


def check_product(a_shape, b_shape, dtype, layouts=("rows", "rows"), result=None):
    a, b = small_integers(a_shape, dtype), small_integers(b_shape, dtype, 1)
    found = shoal.matmul(placed(a, layouts[0]), placed(b, layouts[1]), dtype=result)
    np.testing.assert_array_equal(np.asarray(found), exact_product(a, b, result or dtype), strict=True)
