"""Random numbers for kernels, from Philox4x32-10: pure functions of a seed and a counter, so there is no state.

A seed is an integer of up to 64 bits. A counter is one too, or a tuple of up to four 32-bit integers.
"""

from __future__ import annotations

import math
from typing import Any, TypeAlias

from shoal.dsl.diagnostics import CompileError
from shoal.dsl.intrinsics import require_kernel, static
from shoal.dsl.language import mulhi, unroll
from shoal.dsl.types import f32, u32, u64
from shoal.stdlib.core.hints import (
    ArrayLike,
    OutLike,
)

__all__ = ["bits", "normal", "permutation", "philox", "uniform"]

_Wide: TypeAlias = int | tuple[int, ...]  # an integer, or its 32-bit words

# Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011).
_ROUNDS = 10
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)


def _padding(given: int, wanted: int) -> tuple[int, ...]:
    if given > wanted:
        raise CompileError(f"a {'seed' if wanted == 2 else 'counter'} has at most {wanted} words, not {given}")
    return (0,) * (wanted - given)


def _words(number: _Wide, count: int) -> tuple[u32, ...]:
    """The number as `count` words, lowest first. `| 0` refuses floats, which a cast would quietly truncate."""
    if isinstance(number, tuple):
        return tuple(u32(word | 0) for word in (*number, *static(_padding, len(number), count)))
    wide = u64(number | 0)
    return _words((u32(wide), u32(wide >> 32)), count)


def philox(seed: _Wide, counter: _Wide) -> tuple[u32, u32, u32, u32]:
    """Four independent `u32`s, for the cost of one."""
    require_kernel()
    first_key, second_key = _words(seed, 2)
    a, b, c, d = _words(counter, 4)
    left, right = u32(_MULTIPLIERS[0]), u32(_MULTIPLIERS[1])
    for _ in unroll(_ROUNDS):
        a, b, c, d = mulhi(c, right) ^ b ^ first_key, c * right, mulhi(a, left) ^ d ^ second_key, a * left
        first_key, second_key = first_key + _KEY_STEPS[0], second_key + _KEY_STEPS[1]
    return a, b, c, d


def bits(seed: _Wide, counter: _Wide) -> u32:
    """32 random bits, the same on every device."""
    return philox(seed, counter)[0]


def _fraction(word: u32) -> f32:
    return f32(word >> 8) * 2.0**-24


def uniform(seed: _Wide, counter: _Wide) -> f32:
    """An `f32` in [0, 1), the same on every device."""
    return _fraction(bits(seed, counter))


def normal(seed: _Wide, counter: _Wide) -> f32:
    """An `f32` with mean 0 and variance 1, independent of `uniform` for the same counter (Box and Muller's method)."""
    _, _, radial, angular = philox(seed, counter)
    radius = math.sqrt(abs(2 * math.log((f32(radial) + 0.5) * 2.0**-32)))
    return radius * math.cos((_fraction(angular) - 0.5) * math.tau)


def permutation(x: ArrayLike, seed: int, *, out: OutLike | None = None) -> Any:
    """On the host: the elements of `x`, or its rows, shuffled. An integer `x` stands for `arange(x)`."""
    from shoal.stdlib.algorithms.indexing.random_permutation import shuffled

    return shuffled(x, seed, out)
