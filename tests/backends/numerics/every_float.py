"""The worst error of the commonest functions over every `f32`, or every n-th, measured on the device in `f64`.

python tests/backends/numerics/every_float.py DEVICE [N]
"""

import math
import sys

import numpy as np

import shoal
from shoal import atomic, bitcast, f32, f64, global_id, kernel, u32

NAMES = ("exp", "log", "sin", "cos", "tanh", "erfc")
THREADS = 1 << 24


@kernel
def measure(function, first: u32, step: u32, worst):
    x = bitcast(first + u32(global_id()) * step, f32)
    found, true = function(x), function(f64(x))
    ulp = f64(bitcast(bitcast(f32(true), u32) & 0x7F800000, f32)) * 2.0**-23
    if abs(true) >= 2.0**-126 and math.isfinite(f32(true)):
        error = f32(abs(f64(found) - true) / ulp)
    else:  # a denormal result may be zero
        agrees = found == f32(true) or abs(f64(found) - true) <= 2.0**-126 or (math.isnan(found) and math.isnan(true))
        error = f32(0 if agrees else math.inf)
    if not error < 0.5 and bitcast(error, u32) > atomic.load(worst, 0):
        atomic.max(worst, 0, bitcast(error, u32))


def worst_error(name, step):
    """In ulp, from 0.5 up. On a device that flushes denormals, widening a denormal argument spoils the reference."""
    worst = shoal.zeros(1, u32)
    for sign in (0, 1 << 31):
        for first in range(1 << 23, 1 << 31, THREADS * step):
            measure[min(THREADS, ((1 << 31) - first) // step)](getattr(math, name), sign + first, step, worst)
    return float(worst.numpy().view(np.float32)[0])


if __name__ == "__main__":
    with shoal.device(sys.argv[1]):
        print(sys.argv[1], *(f"{name} {worst_error(name, int(*sys.argv[2:] or [1])):.3f}" for name in NAMES))
