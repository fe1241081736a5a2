"""Simulations' values and gradients, beside `torch.autograd` on the same written with tensors.

Each has a job for its value alone, and one for its value and gradient, so that the two can be set side by side.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import shoal
from shoal import Array, Device, atomic, f32, global_id, kernel, unroll, vec2, vec3
from shoal.bench.cuda import gpu_module
from shoal.bench.jobs import Arrays, BenchmarkJob, Contender, allocating, as_matrix, reals, register
from shoal.bench.kernel_jobs import stencil

_STEPS = 8
_SOFTENING = 0.01
_PAIRS_FOR_AN_ELEMENT = 4  # so that the peer's n x n x 3 tensors fit
_PARTICLES_IN_A_CELL = 8


def _diffused(u: Array) -> Any:
    other = shoal.zeros_like(u)
    for _ in range(_STEPS):
        stencil[u.shape](u, other)
        u, other = other, shoal.zeros_like(u)
    return shoal.inner_product(u, u)


def _smoothed(u: Any, pad: Callable[[Any], Any]) -> Any:
    for _ in range(_STEPS):
        u = pad(0.2 * (u[1:-1, 1:-1] + u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]))
    return u


def _diffused_tensors(torch: Any, u: Any) -> Any:
    return _smoothed(u, lambda inner: torch.nn.functional.pad(inner, (1, 1, 1, 1))).square().sum()


def _diffused_numpy(u: Any) -> Arrays:
    final = _smoothed(u.astype(np.float64), lambda inner: np.pad(inner, 1))
    gradient = 2 * final
    for _ in range(_STEPS):
        g = np.pad(gradient[1:-1, 1:-1], 2)
        gradient = 0.2 * (g[1:-1, 1:-1] + g[:-2, 1:-1] + g[2:, 1:-1] + g[1:-1, :-2] + g[1:-1, 2:])
    return [np.sum(final**2), gradient]


@kernel
def attract(x: Array[vec3], force: Array[vec3]) -> None:
    i = global_id()
    total = vec3(0, 0, 0)
    for j in range(len(x)):
        d = x[j] - x[i]
        inverse = 1 / math.sqrt(shoal.dot(d, d) + _SOFTENING)
        total += d * (inverse * inverse * inverse)
    force[i] = total


def _attracted(x: Array) -> Any:
    force = shoal.empty_like(x)
    attract[len(x)](x, force)
    return shoal.inner_product(force, force)


def _attracted_tensors(torch: Any, x: Any) -> Any:
    d = x[None] - x[:, None]
    return (d * (d.square().sum(2, keepdim=True) + _SOFTENING) ** -1.5).sum(1).square().sum()


def _attracted_numpy(x: Any) -> Arrays:
    """A row of pairs at a time, to spare memory."""
    x = x.astype(np.float64)
    gradient, value = np.zeros_like(x), 0.0
    for i, own in enumerate(x):
        d = x - own
        square = np.sum(d * d, 1, keepdims=True) + _SOFTENING
        force = np.sum(d * square**-1.5, 0)
        share = 2 * force * square**-1.5 - 6 * d * (d @ force)[:, None] * square**-2.5
        gradient += share
        gradient[i] -= share.sum(0)
        value += force @ force
    return [np.float64(value), gradient]


def _grid_side(particles: int) -> int:
    return max(8, math.isqrt(particles // _PARTICLES_IN_A_CELL))


@kernel
def particles_to_grid(x: Array[vec2], mass: Array[f32]) -> None:
    """Spreads each particle's mass over 3 x 3 nodes, by quadratic B-splines."""
    place = (x[global_id()] - 1) * (len(mass) - 3) + 1
    row, column = int(place.x - 0.5), int(place.y - 0.5)
    f = place - vec2(row, column)
    weights = 0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2
    for i in unroll(3):
        for j in unroll(3):
            atomic.add(mass, (row + i, column + j), weights[i].x * weights[j].y)


def _deposited(x: Array) -> Any:
    mass = shoal.zeros((_grid_side(len(x)),) * 2, device=x.device)
    particles_to_grid[len(x)](x, mass)
    return shoal.inner_product(mass, mass)


def _splines(place: Any, base: Any, side: int) -> tuple[Any, list[Any], dict[tuple[int, int], Any]]:
    f = place - base
    nodes = {(i, j): (base[:, 0] + i) * side + base[:, 1] + j for i, j in itertools.product(range(3), repeat=2)}
    return f, [0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2], nodes


def _deposited_tensors(torch: Any, x: Any) -> Any:
    side = _grid_side(len(x))
    place, mass = (x - 1) * (side - 3) + 1, x.new_zeros(side * side)
    _, weights, nodes = _splines(place, (place - 0.5).long(), side)
    for (i, j), node in nodes.items():
        mass = mass.index_add(0, node, weights[i][:, 0] * weights[j][:, 1])
    return mass.square().sum()


def _deposited_numpy(x: Any) -> Arrays:
    side = _grid_side(len(x))
    place = ((x - 1) * (side - 3) + 1).astype(np.float64)
    f, weights, nodes = _splines(place, (place - 0.5).astype(np.int64), side)
    mass: Any = sum(np.bincount(node, weights[i][:, 0] * weights[j][:, 1], side**2) for (i, j), node in nodes.items())
    slopes, gradient = [f - 1.5, 2 * (1 - f), f - 0.5], np.zeros_like(place)
    for (i, j), node in nodes.items():
        gradient[:, 0] += 2 * mass[node] * slopes[i][:, 0] * weights[j][:, 1]
        gradient[:, 1] += 2 * mass[node] * weights[i][:, 0] * slopes[j][:, 1]
    return [np.sum(mass**2), gradient * (side - 3)]


def _register(
    name: str,
    data: Callable[[int], Any],
    loss: Callable[[Array], Any],
    tensors: Callable[[Any, Any], Any],
    numpy: Callable[[Any], Arrays],
    with_gradient: bool,
) -> None:
    def ours(device: Device, given: Any) -> Contender:
        x = shoal.asarray(given, device=device)
        function = shoal.value_and_grad(loss) if with_gradient else lambda x: [loss(x)]
        return allocating(lambda: function(x), device.synchronize)

    def peer(given: Any) -> Contender:
        torch = gpu_module("torch")
        x = torch.tensor(given, device="cuda", requires_grad=with_gradient)

        def compute() -> Arrays:
            value = tensors(torch, x)
            results = [value, *(torch.autograd.grad(value, x) if with_gradient else ())]
            value.item()  # as ours reads its value back
            return results

        return allocating(compute, torch.cuda.synchronize, lambda result: result.detach().cpu().numpy())

    register(
        BenchmarkJob(
            f"{name}_gradient" if with_gradient else f"{name}_value",
            lambda n: [data(n)],
            ours,
            lambda given: numpy(given)[: 1 + with_gradient],
            peer,
            "torch",
            "gradients",
            tolerance=2e-3,
        )
    )


def _points(count: int, dimensions: int) -> Any:
    return reals(count * dimensions).reshape(count, dimensions)


for _with_gradient in False, True:
    _register("diffusion", lambda n: as_matrix(reals(n)), _diffused, _diffused_tensors, _diffused_numpy, _with_gradient)
    _register(
        "all_pairs",
        lambda n: _points(math.isqrt(_PAIRS_FOR_AN_ELEMENT * n), 3),
        _attracted,
        _attracted_tensors,
        _attracted_numpy,
        _with_gradient,
    )
    _register(
        "particle_to_grid",
        lambda n: _points(n // 8, 2),
        _deposited,
        _deposited_tensors,
        _deposited_numpy,
        _with_gradient,
    )
