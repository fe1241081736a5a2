"""Philox against its published answers, and the distributions that are made from it."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from support.samples import assert_same_bits, sizes

import shoal
from shoal import CompileError, global_id, kernel, random

simulated = pytest.mark.usefixtures("sim_device")

# Counter, key and result: the "philox4x32 10" lines of tests/kat_vectors in Random123.
KNOWN_ANSWERS = np.array(
    [
        [int(word, 16) for word in line.split()]
        for line in (
            "00000000 00000000 00000000 00000000 00000000 00000000 6627e8d5 e169c58d bc57ac4c 9b00dbd8",
            "ffffffff ffffffff ffffffff ffffffff ffffffff ffffffff 408f276d 41c83b0e a20bc7c6 6d5451fd",
            "243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 d16cfe09 94fdcceb 5001e420 24126ea1",
        )
    ],
    np.uint32,
)


@kernel
def draw(counters, seeds, words, reals):
    i = global_id()
    seed, counter = seeds[i], (counters[i, 0], counters[i, 1], counters[i, 2], counters[i, 3])
    for k, word in enumerate((*random.philox(seed, counter), random.bits(seed, counter))):
        words[i, k] = word
    reals[i, 0], reals[i, 1] = random.uniform(seed, counter), random.normal(seed, counter)


def drawn(counters, seeds):
    words, reals = np.empty((len(seeds), 5), np.uint32), np.empty((len(seeds), 2), np.float32)
    draw[len(seeds)](np.ascontiguousarray(counters), seeds, words, reals)
    return words, reals


def test_known_answers(shoal_device):
    words, _ = drawn(KNOWN_ANSWERS[:, :4], KNOWN_ANSWERS[:, 4:6].copy().view("<u8").ravel())
    assert_same_bits(words, KNOWN_ANSWERS[:, [6, 7, 8, 9, 6]])


def test_distributions(shoal_device):
    n = 20_000
    counters = np.zeros((n, 4), np.uint32)
    counters[:, 0] = np.arange(n)
    words, reals = drawn(counters, np.full(n, 5, np.uint64))
    uniform, normal = reals.T
    assert_same_bits(uniform, (words[:, 0] >> 8).astype(np.float32) / 2**24)
    radius = np.sqrt(-2 * np.log((words[:, 2] + 0.5) / 2**32))
    np.testing.assert_allclose(normal, radius * np.cos(((words[:, 3] >> 8) / 2**24 - 0.5) * math.tau), atol=1e-5)
    for quantiles in (uniform, [(1 + math.erf(v / math.sqrt(2))) / 2 for v in normal]):
        # Kolmogorov and Smirnov's statistic passes this bound once in a thousand times.
        assert abs(np.sort(quantiles) - np.arange(n) / n).max() < 1.95 / math.sqrt(n)
    assert abs(np.corrcoef(uniform, normal**2)[0, 1]) < 4 / math.sqrt(n)


@simulated
def test_equal_seeds_and_counters_agree_whatever_their_types():
    def bits(values):
        return shoal.transform(values, lambda v: (random.bits(v, 3), random.bits(3, v)))

    np.testing.assert_array_equal(bits(np.array([-2, 9], np.int8)), bits(np.array([-2, 9], np.int64)))
    wide = 7 << 32 | 5
    found = shoal.transform([5], lambda v: (random.bits(wide, (v, 7)), random.bits((v, 7), wide), random.bits(v, wide)))
    assert found[0] == found[1] != found[2]


@simulated
@pytest.mark.parametrize("function", [lambda i: random.bits(0.5, i), lambda i: random.bits(0, (i, i, i, i, i))])
def test_bad_seeds_and_counters_are_refused(function):
    with pytest.raises(CompileError, match=r"float|at most 4"):
        shoal.transform([0], function)


@settings(max_examples=8)
@given(sizes)
def test_permutations_are_the_same_on_every_device(shoal_device, n):
    order = random.permutation(n, n)
    assert_same_bits(np.sort(order), np.arange(n, dtype=np.int32))
    with shoal.device("sim"):
        assert_same_bits(random.permutation(n, n), order)


@simulated
def test_permutations_are_even():
    orders = [tuple(random.permutation(256, seed)[:2] // 64) for seed in range(320)]
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == 16 and ((counts - 20) ** 2 / 20).sum() < 37.7  # chi-squared, once in a thousand times
    order = random.permutation(16_000, 1)
    for pairs in (np.arange(16_000), order), (order, np.roll(order, 1)), (order, np.roll(order, 128)):
        assert ((np.histogram2d(*pairs, bins=4)[0] - 1000) ** 2 / 1000).sum() < 27.9


@simulated
def test_rows_tuples_and_out_are_shuffled_alike():
    x, order = np.arange(600, dtype=np.float32).reshape(300, 2), random.permutation(300, -1)
    assert_same_bits(random.permutation(x, -1), x[order])
    for found, wanted in zip(random.permutation((x[:, 0], order), -1), (x[order, 0], order[order]), strict=True):
        assert_same_bits(found, wanted)
    on_device = shoal.asarray(x)
    assert_same_bits(random.permutation(on_device, -1, out=on_device), x[order])
    with pytest.raises(TypeError, match="seed must be an integer"):
        random.permutation(x, 0.5)
