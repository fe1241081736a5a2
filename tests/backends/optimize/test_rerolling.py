"""An unrolled loop that is made a loop again gives the results, and the errors, that it gave."""

import random
from dataclasses import replace

import numpy as np
import pytest
from support.lowered import NATIVE, launch
from support.samples import THOROUGH
from support.sources import kernel_of

from shoal.backends.build import build
from shoal.backends.lower.dispatch import GENERAL
from shoal.backends.lower.queries import accesses
from shoal.backends.optimize import loop_rerolling
from shoal.dsl.front.entry import Options, compile_kernel
from shoal.runtime.jit.host_arrays import stage

ROLLING = replace(NATIVE, traits=NATIVE.traits | {"slow_long_shaders"})
THREADS, TRIPS = 5, 80
STEPS = [
    "u += x[k] * x[i]",
    "u, v = v, u + x[i + k]",
    "u, v, w = v ^ x[k], w, u",
    "v += x[200 - 2 * k] * (k * k * 2 + 3)",
    "if x[i + k] & 1:\n        w = w * 3 + k\n    else:\n        u -= 1",
    "for j in range(x[k] & 3):\n        if j == i:\n            break\n        v += j + k",
    "f = f * 0.5 + x[k] + (k - 40)",
    "w += i32(u8(x[k] + k) >> (k % 8))",
    "u += x[i + k] // (k + 3) + (v % (k + 1))",
    "y[i, k] += u",
    "a[k] = a[u & 127] + x[k]",
    "w += x[k + i + 1] - x[k + i] + i32((i64(v) << 33) + k >> 32)",
    "if k == 41:\n        kept = u",
    "v += x[k * 3 + i]",
]


def outcome(kernel, target, size):
    x, y = np.random.default_rng(0).integers(-99, 99, size, np.int32), np.zeros((THREADS, TRIPS + 1), np.int32)
    compiled = compile_kernel(kernel.__wrapped__, (x, y), NATIVE, Options(), 1, None, stage).kernel
    built = build(compiled, target, GENERAL)
    sizes = {"x_size": size, "y_size0": THREADS, "y_size1": TRIPS + 1, "y_stride": TRIPS + 1}
    error = launch(built, target, (THREADS,), sanitize=False, x=x, y=y, **sizes).error
    return y.tolist(), str(error), len(accesses(built.shader.kernel.body))


def unrolled(steps):
    start = "i = global_id()\nu, v, w, f, a = x[i], x[1], x[2], f32(i), local(i32, 256)\nkept = u"
    loop = "\n    ".join([f"for k in unroll({TRIPS}):", *steps])
    return kernel_of("x, y", f"{start}\n{loop}\ny[i, {TRIPS}] = u + 3 * v + 5 * w + i32(f) + a[v & 127] + kept")


@pytest.fixture(autouse=True)
def _low_thresholds(monkeypatch):
    monkeypatch.setattr(loop_rerolling, "_MAX_QUICK_ACCESSES", 0)
    monkeypatch.setattr(loop_rerolling, "_MAX_UNLISTED_ACCESSES", 30)


@pytest.mark.parametrize("step", STEPS[:6])
def test_a_regular_loop_shrinks(step):
    *expected, before = outcome(unrolled([step]), NATIVE, 256)
    *found, after = outcome(unrolled([step]), ROLLING, 256)
    assert found == expected
    assert after < before / 2


@pytest.mark.parametrize("seed", range(200 if THOROUGH else 8))
def test_any_loop_keeps_its_results(seed):
    kernel = unrolled(random.Random(seed).sample(STEPS, 1 + seed % 4))
    size = 60 if seed % 3 == 0 else 256  # some indices are out of bounds
    assert outcome(kernel, ROLLING, size)[:2] == outcome(kernel, NATIVE, size)[:2]
