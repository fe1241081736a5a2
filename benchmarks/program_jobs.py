"""Five whole NumPy programs, each run unchanged with `shoal.numpy`, CuPy or NumPy as its `np`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy

import shoal
from shoal import Device
from shoal.bench.cuda import with_cupy
from shoal.bench.jobs import Arrays, BenchmarkJob, Contender, allocating, as_matrix, reals, register, words

_STEPS = 10


def heat(np: Any, plate: Any) -> Arrays:
    """Explicit diffusion on a plate with insulated edges, and the last step's largest change."""
    for _ in range(_STEPS):
        padded = np.pad(plate, 1, mode="edge")
        change = 0.2 * (padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:] - 4 * plate)
        plate = plate + change
    return plate, np.abs(change).max()


def option_prices(np: Any, spot: Any, strike: Any, years: Any) -> Arrays:
    """Black-Scholes calls and puts, with the normal distribution of Abramowitz and Stegun's 26.2.17."""
    rate, volatility = 0.02, 0.3

    def normal_cdf(d: Any) -> Any:
        k = 1 / (1 + 0.2316419 * np.abs(d))
        series = k * (0.31938153 + k * (-0.356563782 + k * (1.781477937 + k * (-1.821255978 + k * 1.330274429))))
        tail = np.exp(-0.5 * d * d) / math.sqrt(math.tau) * series
        return np.where(d > 0, 1 - tail, tail)

    spread = volatility * np.sqrt(years)
    d1 = (np.log(spot / strike) + (rate + 0.5 * volatility**2) * years) / spread
    discounted = strike * np.exp(-rate * years)
    calls = spot * normal_cdf(d1) - discounted * normal_cdf(d1 - spread)
    puts = calls - spot + discounted
    return calls, puts, calls.mean()


def k_means(np: Any, points: Any) -> Arrays:
    """Lloyd's algorithm, from the first eight points."""
    centres = points[:8].copy()
    for _ in range(_STEPS):
        labels = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2).argmin(axis=1)
        members = (labels[:, None] == np.arange(len(centres))).astype(np.float32)
        centres = members.T @ points / np.maximum(members.sum(axis=0), 1)[:, None]
    return (centres,)


def n_body(np: Any, positions: Any, masses: Any) -> Arrays:
    """Softened gravity between all pairs, by the symplectic Euler method."""
    velocities = np.zeros_like(positions)
    for _ in range(_STEPS):
        offsets = positions[None, :, :] - positions[:, None, :]
        pulls = masses * ((offsets**2).sum(axis=2) + 0.01) ** -1.5
        velocities += 0.001 * (offsets * pulls[:, :, None]).sum(axis=1)
        positions = positions + 0.001 * velocities
    return positions, velocities


def logistic_regression(np: Any, features: Any, labels: Any) -> Arrays:
    """Standardises the features, fits them by gradient descent, and gives the weights and the loss."""
    x = (features - features.mean(axis=0)) / features.std(axis=0)
    weights = np.zeros(x.shape[1], dtype=np.float32)
    for _ in range(_STEPS):
        chances = 1 / (1 + np.exp(-(x @ weights)))
        weights -= 0.5 * (x.T @ (chances - labels)) / len(x)
    return weights, -np.mean(labels * np.log(chances) + (1 - labels) * np.log(1 - chances))


def _clusters(n: int) -> Arrays:
    count = max(n // 32, 8)
    corners = (numpy.arange(count)[:, None] >> numpy.arange(4) & (1, 1, 1, 0)).astype(numpy.float32)
    return [4 * corners + reals(4 * count).reshape(count, 4) - 1.5]


def _bodies(n: int) -> Arrays:
    count = math.isqrt(n // 3)
    return [reals(3 * count).reshape(count, 3), reals(count, 1) / count]


def _samples(n: int) -> Arrays:
    features = reals(n).reshape(-1, 16) * 2 - 3
    return [features, (features[:, 0] - features[:, 1] > words(len(features), 1) / 2**32 - 0.5).astype(numpy.float32)]


# Each with its inputs, for a largest array of about `n` elements.
_PROGRAMS: dict[Callable[..., Arrays], Callable[[int], Arrays]] = {
    heat: lambda n: [as_matrix(reals(n))],
    option_prices: lambda n: [reals(n, seed) for seed in range(3)],
    k_means: _clusters,
    n_body: _bodies,
    logistic_regression: lambda n: _samples(n // 16 * 16),
}


def _ours(program: Callable[..., Arrays], device: Device, *inputs: Any) -> Contender:
    arrays = [shoal.numpy.asarray(data, device=device) for data in inputs]

    def compute() -> Arrays:
        with device:
            return [*map(shoal.asarray, program(shoal.numpy, *arrays))]  # which queues any deferred work

    return allocating(compute, device.synchronize)


def _register(program: Callable[..., Arrays], inputs: Callable[[int], Arrays]) -> None:
    def peer(*data: Any) -> Contender:
        return with_cupy(program, data)

    ours, on_host = functools.partial(_ours, program), functools.partial(program, numpy)
    register(BenchmarkJob(program.__name__, inputs, ours, on_host, peer, "CuPy", "programs", tolerance=2e-3))


for _program, _inputs in _PROGRAMS.items():
    _register(_program, _inputs)
