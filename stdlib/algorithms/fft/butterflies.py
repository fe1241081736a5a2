"""Kernel code: roots of unity, and small DFTs of values in registers, written out at compile time."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from shoal.dsl.intrinsics import static, type_of
from shoal.stdlib.core.hints import Number, NumPyArray

PRIME_RADICES = (2, 3, 5, 7, 11, 13)


def exact_roots(k: NumPyArray | int, n: int) -> NumPyArray:
    """On the host: `exp(-2πik / n)`, from the nearest quarter turn and in extended precision."""
    quarters = (8 * np.asarray(k) + n) // (2 * n)
    angle = np.arccos(np.longdouble(0)) * (4 * k - quarters * n) / n
    roots: NumPyArray = np.array([1, -1j, -1, 1j])[quarters % 4] * (np.cos(angle) - 1j * np.sin(angle))
    return roots


def _root(k: int, n: int) -> complex:
    return complex(exact_roots(k, n))


def _taylor_terms(first_power: int, itemsize: int) -> tuple[float, ...]:
    """Of `cos(πx / 2)` or `sin(πx / 2)`, highest first: enough for `abs(x) <= 1 / 2`."""
    powers = range(first_power, 11 if itemsize == 4 else 18, 2)
    return tuple((-1) ** (k // 2) * (math.pi / 2) ** k / math.factorial(k) for k in reversed(powers))


def _polynomial(coefficients: Sequence[float], x: Number) -> Number:
    return coefficients[0] if len(coefficients) == 1 else _polynomial(coefficients[:-1], x) * x + coefficients[-1]


def root_of_unity(k: int, n: int, reciprocal: Number) -> complex:
    """`exp(-2πik / n)` for `0 <= k < n`, given `1 / n`. The argument is reduced in integers, and so exactly."""
    real = type_of(reciprocal)
    quarters = int(real(k) * (4 * reciprocal) + 0.5)
    x = real(4 * k - quarters * n) * reciprocal
    cosine = _polynomial(static(_taylor_terms, 0, real.itemsize), x * x)
    sine = _polynomial(static(_taylor_terms, 1, real.itemsize), x * x) * x
    root = complex(-sine, -cosine) if quarters & 1 else complex(cosine, -sine)
    return -root if quarters & 2 else root


def _scaled(z: complex, factor: Number) -> complex:
    """`z * factor` in two multiplications."""
    return complex(z.real * factor, z.imag * factor)


def _rotated(z: complex, k: int, n: int) -> complex:
    """`z * exp(-2πik / n)` for compile-time `k` and `n`. Quarter turns cost nothing."""
    if 4 * k % n:
        return z * static(_root, k, n)
    return z if k == 0 else _rotated(complex(z.imag, -z.real), k - n // 4, n) if n % 4 == 0 else -z


def _first_factor(n: int) -> int:
    return 4 if n % 4 == 0 and n > 4 else next(prime for prime in PRIME_RADICES if n % prime == 0)


def dft(x: Sequence[complex]) -> Sequence[complex]:
    """The forward DFT of a tuple, by Cooley and Tukey's decimation in time down to prime lengths."""
    n = len(x)
    if n <= 2:
        return x if n == 1 else (x[0] + x[1], x[0] - x[1])
    radix = static(_first_factor, n)
    if radix == n:
        return _odd_dft(x)
    rest = n // radix
    inner = [dft(x[r::radix]) for r in range(radix)]
    outer = [dft([_rotated(inner[r][k], r * k, n) for r in range(radix)]) for k in range(rest)]
    return [outer[k % rest][k // rest] for k in range(n)]


def _odd_dft(x: Sequence[complex]) -> Sequence[complex]:
    """The DFT of an odd length. Terms `k` and `n - k` share their cosines and sines, which halves the work."""
    n, half = len(x), len(x) // 2
    sums, differences = [x[k + 1] + x[n - 1 - k] for k in range(half)], [x[k + 1] - x[n - 1 - k] for k in range(half)]

    def conjugate_pair(m: int) -> tuple[complex, complex]:
        roots = [static(_root, (k + 1) * m % n, n) for k in range(half)]
        even = sum([_scaled(sums[k], roots[k].real) for k in range(half)], x[0])
        terms = [_scaled(differences[k], roots[k].imag) for k in range(half)]
        odd = sum(terms[1:], terms[0])
        return even + complex(-odd.imag, odd.real), even - complex(-odd.imag, odd.real)

    pairs = [conjugate_pair(m + 1) for m in range(half)]
    return (sum(sums, x[0]), *[pair[0] for pair in pairs], *[pair[1] for pair in pairs[::-1]])
