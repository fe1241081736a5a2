"""Splits a transform into passes through global memory, and each pass into stages between shared memory's exchanges."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

from shoal.dsl.target import Limits
from shoal.stdlib.algorithms.fft.butterflies import PRIME_RADICES
from shoal.stdlib.core.policies import BANKS, Policies


@dataclass(frozen=True)
class FftPolicy:
    max_radix: int  # of a stage in `c64`, and so the elements that a thread holds. `c128` gets at most 8.
    max_stages: int  # in a pass. With 1 there is no shared memory, and a few kernels serve every length.
    threads: int  # in a group, if its transforms need no more
    max_threads: int = 512
    adjacent: int = 16  # strided transforms that a group should take together, for coalescing,
    min_adjacent: int = 4  # and the fewest that it may, to save a pass


FFT = Policies("fft", gpu=FftPolicy(16, 4, 128), cpu=FftPolicy(16, 1, 64), emulated=FftPolicy(8, 1, 64))


@dataclass(frozen=True)
class PassConfig:
    """One kernel. A group does `transforms` transforms of `length` elements, with `threads` threads for each."""

    radices: tuple[int, ...]  # of its stages
    length: int
    threads: int
    transforms: int
    pitch: int  # between transforms in shared memory
    exchanges_parts: bool  # shared memory has room for only the real or the imaginary parts at a time
    is_twiddled: bool  # it follows another pass
    reads_strided: bool  # neighbours in memory are in different transforms
    writes_strided: bool


def is_smooth(n: int) -> bool:
    """Whether there are butterflies for all its prime factors."""
    return pow(math.prod(PRIME_RADICES), n.bit_length(), n) == 0


@functools.lru_cache(1024)
def _divisors(n: int) -> list[int]:
    """The divisors of a smooth number, in rising order."""
    if n == 1:
        return [1]
    prime = next(prime for prime in PRIME_RADICES if n % prime == 0)
    smaller = _divisors(n // prime)
    return sorted({*smaller, *(divisor * prime for divisor in smaller)})


def _factorize(n: int, is_allowed: Callable[[int], bool]) -> tuple[int, ...]:
    """The fewest allowed factors, as even as they can be, largest first. Primes are always allowed."""

    @functools.cache
    def into(count: int, rest: int) -> tuple[int, ...]:
        for factor in _divisors(rest):
            if factor**count >= rest and (factor in (1, *PRIME_RADICES) or is_allowed(factor)):
                if factor == rest:
                    return (factor,)
                if others := into(count - 1, rest // factor):
                    return tuple(sorted((factor, *others), reverse=True))
        return ()

    return next(factors for count in range(1, n.bit_length() + 1) if (factors := into(count, n)))


def _pitch(length: int, run: int) -> int:
    """Room for a padded transform, as an odd multiple of the `run` of banks that a subgroup uses in each."""
    padded, run = length + length // BANKS, 1 << max(1, min(run, BANKS)).bit_length() - 1
    return padded if run == BANKS else padded + (run - padded) % (2 * run)


@functools.lru_cache(1024)
def plan_passes(n: int, is_strided: bool, part_bytes: int, limits: Limits, policy: FftPolicy) -> tuple[PassConfig, ...]:
    """The passes for a smooth length. `is_strided` says that the axis isn't the last."""
    max_radix = policy.max_radix if part_bytes == 4 else min(policy.max_radix, 8)
    max_threads = min(policy.max_threads, limits.max_group_size)

    @functools.cache
    def radices_of(length: int) -> tuple[int, ...]:
        return _factorize(length, lambda radix: radix <= max_radix)

    def fits(length: int, transforms: int) -> bool:
        if length > max(PRIME_RADICES[-1], max_radix) * max_threads:
            return False
        radices, shared_bytes = radices_of(length), transforms * _pitch(length, BANKS // transforms) * part_bytes
        has_room = length // radices[0] * transforms <= max_threads and shared_bytes <= limits.max_shared_bytes
        return len(radices) == 1 or (len(radices) <= policy.max_stages and has_room)

    is_one_row = not is_strided and fits(n, 1)
    lengths = (n,) if is_one_row else _factorize(n, lambda length: fits(length, policy.min_adjacent))

    def config(position: int, length: int) -> PassConfig:
        radices = radices_of(length)
        threads, is_staged = length // radices[0], len(radices) > 1
        transforms = max(policy.threads // threads, 1 if is_one_row else policy.adjacent)
        while not fits(length, transforms):
            transforms //= 2
        pitch = _pitch(length, BANKS // transforms)
        if is_one_row and transforms * _pitch(length, threads) * part_bytes <= limits.max_shared_bytes:
            pitch = _pitch(length, threads)
        exchanges_parts = is_staged and 2 * transforms * pitch * part_bytes > limits.max_shared_bytes
        strided = is_staged and not is_one_row, is_staged and (is_strided or position > 0)
        return PassConfig(radices, length, threads, transforms, pitch, exchanges_parts, position > 0, *strided)

    return tuple(config(position, length) for position, length in enumerate(lengths))


def convolution_length(n: int) -> int:
    """A quick length for Bluestein's cyclic convolution of `n` elements."""
    return min(odd << ((2 * n - 2) // odd).bit_length() for odd in (1, 3, 5))
