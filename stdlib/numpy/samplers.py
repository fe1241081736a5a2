"""Kernel code that draws one random number. Each element of each draw has a Philox stream of its own."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from shoal.dsl.language import clz, global_id
from shoal.dsl.structs import struct
from shoal.dsl.types import f64, u32, u64
from shoal.runtime.array.arrays import Array
from shoal.runtime.jit.kernels import kernel
from shoal.stdlib.core.element_ops import cast
from shoal.stdlib.core.hints import ScalarType
from shoal.stdlib.random import philox

_MAX_TRIES = 200  # of a rejection method, each of which succeeds at least half the time. So a NaN parameter ends it.
_MIN_REJECTION_MEAN = 10  # below this, a count is drawn by adding up waiting times


@struct
class Stream:
    key: u64
    draw: u64
    element: u32
    used: u32

    def words(self) -> tuple[u32, u32, u32, u32]:
        self.used += 1
        return philox(self.key, (self.element, self.used, u32(self.draw), u32(self.draw >> 32)))

    def uniforms(self, real: ScalarType) -> tuple[float, float]:
        """Two numbers: one in [0, 1), and one in (0, 1], which has a logarithm."""
        a, b, c, d = self.words()
        if real is f64:
            return (real(a >> 5) * 2.0**26 + real(b >> 6)) * 2.0**-53, (real(c) * 2.0**32 + real(d) + 1) * 2.0**-64
        return real(a >> 8) * 2.0**-24, (real(c) + 0.5) * 2.0**-32

    def normal(self, real: ScalarType) -> float:
        """Box and Muller's method."""
        angular, radial = self.uniforms(real)
        return math.sqrt(abs(2 * math.log(radial))) * math.cos((angular - 0.5) * math.tau)


@kernel
def draw(sampler: Callable[..., Any], real: ScalarType, out: Array, key: u64, number: u64, *parameters: Any) -> None:
    """A parameter is an array of the length of `out`, or a tuple of the one value for all."""
    i = global_id()
    values = [each[0] if isinstance(each, tuple) else each[i] for each in parameters]
    out[i] = cast(sampler(Stream(key, number, u32(i), u32(0)), real, *values), out.dtype)


def uniform(stream: Stream, real: ScalarType) -> float:
    return stream.uniforms(real)[0]


def normal(stream: Stream, real: ScalarType) -> float:
    return stream.normal(real)


def exponential(stream: Stream, real: ScalarType) -> float:
    return abs(math.log(stream.uniforms(real)[1]))


def integer(stream: Stream, real: ScalarType, lowest: u64, span: u64) -> u64:
    """From `lowest` to `lowest + span`, without bias: masked bits, drawn again while they are too large."""
    mask, found = ~u64(0) >> clz(span), u64(0)
    for _ in range(_MAX_TRIES):
        a, b, c, d = stream.words()
        first, second = (u64(a) << 32 | u64(b)) & mask, (u64(c) << 32 | u64(d)) & mask
        found = first if first <= span else second
        if found <= span:
            break
    return lowest + found


def log_gamma(stream: Stream, real: ScalarType, shape: float) -> float:
    """The logarithm of a gamma variate, which for a small shape would underflow (Marsaglia and Tsang, 2000)."""
    d, result = (shape if shape >= 1 else shape + 1) - 1 / 3, real(math.nan)
    for _ in range(_MAX_TRIES):
        x = stream.normal(real)
        t = x / math.sqrt(9 * d)
        if t > -1 and math.log(stream.uniforms(real)[1]) < x * x / 2 + d * (3 * math.log1p(t) - t * (3 + t * (3 + t))):
            result = math.log(d) + 3 * math.log1p(t)
            break
    return result if shape >= 1 else result + math.log(stream.uniforms(real)[1]) / shape


def _log_poisson_mass(k: float, mean: float) -> float:
    """In the saddle-point form, which cancels no large terms (Loader, 2000)."""
    stirling_error = (1 / 12 - (1 / 360 - 1 / (1260 * k * k)) / (k * k)) / k
    deviance = k * math.log1p((k - mean) / mean) - (k - mean)
    return k * math.log(mean) - mean if k <= 1 else -deviance - stirling_error - math.log(math.tau * k) / 2


def poisson(stream: Stream, real: ScalarType, mean: float) -> float:
    """Transformed rejection with squeeze, PTRS (Hörmann, 1993)."""
    k, time = real(0), real(0)
    b = 0.931 + 2.53 * math.sqrt(mean)
    a = -0.059 + 0.02483 * b
    for _ in range(_MAX_TRIES):
        u, v = stream.uniforms(real)
        if mean < _MIN_REJECTION_MEAN:
            time -= math.log(v)
            if time >= mean:
                break
            k += 1
            continue
        margin = 0.5 - abs(u - 0.5)
        k = np.floor((2 * a / margin + b) * (u - 0.5) + mean + 0.43)
        if margin >= 0.07 and v <= 0.9277 - 3.6224 / (b - 2):
            break
        if k >= 0 and math.log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / margin**2 + b)) <= _log_poisson_mass(k, mean):
            break
    return k


def binomial(stream: Stream, real: ScalarType, n: float, chance: float) -> float:
    """Transformed rejection with squeeze, BTRS (Hörmann, 1993), on whichever of success and failure is rarer."""
    p, k, trials = min(chance, 1 - chance), real(0), real(0)
    spread, mode = math.sqrt(n * p * (1 - p)), np.floor((n + 1) * p)
    b = 1.15 + 2.53 * spread
    a = -0.0873 + 0.0248 * b + 0.01 * p

    def log_mass(count: float) -> float:  # up to a constant
        return _log_poisson_mass(count, n * p) + _log_poisson_mass(n - count, n - n * p)

    for _ in range(_MAX_TRIES if p > 0 else 0):
        u, v = stream.uniforms(real)
        if n * p < _MIN_REJECTION_MEAN:
            trials += np.floor(math.log(v) / math.log1p(-p)) + 1
            if trials > n:
                break
            k += 1
            continue
        margin = 0.5 - abs(u - 0.5)
        k = np.floor((2 * a / margin + b) * (u - 0.5) + n * p + 0.5)
        if margin >= 0.07 and v <= 0.92 - 4.2 / b:
            break
        height = v * (2.83 + 5.1 / b) * spread / (a / margin**2 + b)
        if 0 <= k <= n and math.log(height) <= log_mass(k) - log_mass(mode):
            break
    return k if chance <= 0.5 else n - k


def zipf(stream: Stream, real: ScalarType, a: float) -> float:
    """Rejection from a Pareto variate's floor (Devroye, 1986), among the values that an `int64` holds."""
    k, b = real(1), -math.expm1((1 - a) * math.log(2))
    for _ in range(_MAX_TRIES):
        u, v = stream.uniforms(real)
        k = np.floor((1 - (1 - v) * -math.expm1((1 - a) * 63 * math.log(2))) ** (1 / (1 - a)))
        if k < 2.0**63 and u * k * -math.expm1((1 - a) * math.log1p(1 / k)) <= b:
            break
    return k


def von_mises(stream: Stream, real: ScalarType, kappa: float) -> float:
    """An angle about 0, by rejection from a wrapped Cauchy variate (Best and Fisher, 1979).

    It is written in the tangent of half the angle, in which nothing cancels however large `kappa` is.
    """
    width, tangent = 1 / math.sqrt(2 * kappa + math.hypot(1, 2 * kappa)), real(0)
    for _ in range(_MAX_TRIES):
        u, v = stream.uniforms(real)
        tangent = width * math.tan((u - 0.5) * math.pi)
        c = (1 + width * width) / 2 + 2 * kappa * tangent * tangent / (1 + tangent * tangent)
        if math.log(v) <= math.log(c) + 1 - c:
            break
    return 2 * math.atan(tangent)
