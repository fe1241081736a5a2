"""A dam breaks: smoothed-particle hydrodynamics, with neighbours found by sorting particles into a grid.

Lengths are in units of the distance within which particles interact, which is also a cell's side.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pictures import picture_options, save_points

import shoal
from shoal import Array, Const, f32, global_id, i32, kernel, length, vec2, view

SPACING, REST_DENSITY, STIFFNESS, VISCOSITY, GRAVITY, DT = 0.5, 1.8, 600.0, 3.0, 1.0, 0.01


@shoal.struct
class Particle:
    position: vec2
    velocity: vec2


def cell_of(particle: Particle, side: int) -> int:
    return int(particle.position.y) * side + int(particle.position.x)


def sum_over_neighbours(
    me: Particle, particles: Array, starts: Array, side: int, term: Callable[[int, vec2, float], Any]
) -> Any:
    """`term` gets each neighbour's index, where it lies from here, and a weight that falls from 1 to 0."""
    total = 0
    column, row = int(me.position.x), int(me.position.y)
    for y in range(max(row - 1, 0), min(row + 2, side)):
        # Three cells of one row are one run of the sorted particles.
        for j in range(starts[y * side + max(column - 1, 0)], starts[y * side + min(column + 2, side)]):
            apart = particles[j].position - me.position
            if (distance := length(apart)) < 1:
                total += term(j, apart / max(distance, 1e-6), 1 - distance)
    return total


@kernel
def find_pressures(particles: Array[Particle], starts: Array[i32], side: Const[int], pressures: Array[f32]) -> None:
    i = global_id()
    density = sum_over_neighbours(particles[i], particles, starts, side, lambda j, direction, weight: weight**2)
    pressures[i] = STIFFNESS * max(density - REST_DENSITY, 0)


@kernel
def move(
    particles: Array[Particle], starts: Array[i32], side: Const[int], pressures: Array[f32], moved: Array[Particle]
) -> None:
    i = global_id()
    me = particles[i]

    def force(j: int, direction: vec2, weight: float) -> vec2:
        push = (pressures[i] + pressures[j]) / 2 * direction
        return weight * (VISCOSITY * (particles[j].velocity - me.velocity) - push)

    velocity = me.velocity + DT * (sum_over_neighbours(me, particles, starts, side, force) - vec2(0, GRAVITY))
    unbounded = me.position + DT * velocity
    position = np.clip(unbounded, 0, side - 0.001)
    moved[i] = Particle(position, np.where(position == unbounded, velocity, -0.5 * velocity))


def dam(side: int) -> NDArray[Any]:
    xs, ys = np.meshgrid(np.arange(0.2, 0.35 * side, SPACING), np.arange(0.2, 0.6 * side, SPACING))
    particles: NDArray[Any] = np.zeros(xs.size, np.dtype(Particle))
    particles["position"] = np.c_[xs.ravel(), ys.ravel()] + np.random.default_rng(0).uniform(0, 0.05, (xs.size, 2))
    return particles


def simulate(start: NDArray[Any], side: int, steps: int) -> NDArray[Any]:
    particles, n = shoal.asarray(start), len(start)
    pressures = shoal.empty(n, f32)
    with shoal.record() as step:
        cells, ordered = shoal.sort_by_key(view.map(particles, lambda particle: cell_of(particle, side)), particles)
        starts = shoal.lower_bound(cells, view.iota(side * side + 1))
        find_pressures[n](ordered, starts, side, pressures)
        move[n](ordered, starts, side, pressures, particles)
    step.replay(steps - 1)
    return particles.numpy()


def main() -> None:
    options = picture_options(__doc__, "fluid.png", side=80, steps=2200)
    particles = simulate(dam(options.side), options.side, options.steps)
    speeds = np.linalg.norm(particles["velocity"], axis=1)
    save_points(options.output, particles["position"], speeds, (0, options.side, 0, options.side), size=6)


if __name__ == "__main__":
    main()
