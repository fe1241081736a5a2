"""An elastic block is thrown so that, after a bounce, it is at a target. Gradient descent finds the throw.

The physics is the moving least squares material point method (Hu and others, 2018), with a neo-Hookean solid. Nothing
here is written for the gradient: `shoal.value_and_grad` derives it from the three kernels.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pictures import picture_options, save_points

import shoal
from shoal import Array, atomic, f32, global_id, kernel, mat2, struct, unroll, vec2, vec3

CELLS = 32  # along each side of the unit square
WALL = 3  # cells
DT, GRAVITY, STIFFNESS = 2e-3, 5.0, 20.0  # the last is both of Lamé's parameters, for a density of 1
TARGET = (0.75, 0.3)


@struct
class Particle:
    position: vec2
    velocity: vec2
    velocity_gradient: mat2
    deformation: mat2


def stencil(position: vec2) -> tuple[int, int, vec2, tuple[vec2, vec2, vec2]]:
    """The first of a particle's 3 x 3 nodes, its offset from that in cells, and its quadratic B-spline weights."""
    place = position * CELLS
    column, row = int(place.x - 0.5), int(place.y - 0.5)
    offset = place - vec2(column, row)
    return column, row, offset, (0.5 * (1.5 - offset) ** 2, 0.75 - (offset - 1) ** 2, 0.5 * (offset - 0.5) ** 2)


@kernel
def particles_to_grid(particles: Array[Particle], grid: Array[vec3]) -> None:
    """A node holds its momentum and, in `z`, its mass. A particle's mass is 1."""
    p = particles[global_id()]
    strain, identity = p.deformation, mat2(1, 0, 0, 1)
    stress = STIFFNESS * (strain @ strain.T + (np.log(np.linalg.det(strain)) - 1) * identity)
    affine = p.velocity_gradient - 4 * DT * CELLS**2 * stress
    column, row, offset, weights = stencil(p.position)
    for i in unroll(3):
        for j in unroll(3):
            momentum = p.velocity + affine @ (vec2(i, j) - offset) / CELLS
            atomic.add(grid, (column + i, row + j), weights[i].x * weights[j].y * vec3(momentum.x, momentum.y, 1))


@kernel
def update_grid(grid: Array[vec3]) -> None:
    """Turns momentum into velocity, and applies gravity and the slippery walls."""
    column, row = global_id(0), global_id(1)
    node = grid[column, row]
    if node.z > 0:
        velocity = node.xy / node.z - vec2(0, DT * GRAVITY)
        if (column < WALL and velocity.x < 0) or (column > CELLS - WALL and velocity.x > 0):
            velocity.x = 0
        if (row < WALL and velocity.y < 0) or (row > CELLS - WALL and velocity.y > 0):
            velocity.y = 0
        grid[column, row].xy = velocity


@kernel
def grid_to_particles(grid: Array[vec3], particles: Array[Particle]) -> None:
    p = particles[global_id()]
    column, row, offset, weights = stencil(p.position)
    velocity, gradient = vec2(0), mat2(0, 0, 0, 0)
    for i in unroll(3):
        for j in unroll(3):
            share = weights[i].x * weights[j].y * grid[column + i, row + j].xy
            velocity += share
            gradient += 4 * CELLS * np.outer(share, vec2(i, j) - offset)
    deformation = p.deformation + DT * gradient @ p.deformation
    particles[global_id()] = Particle(p.position + DT * velocity, velocity, gradient, deformation)


def block(side: int) -> NDArray[np.float32]:
    """The places of side x side particles."""
    return (np.indices((side, side)).reshape(2, -1).T / side * 0.15 + (0.15, 0.35)).astype(np.float32)


def simulate(throw: Array[f32], start: NDArray[np.float32], steps: int) -> Array[vec2]:
    """The particles' positions at the end."""
    particles, grid = shoal.zeros(len(start), Particle), shoal.empty((CELLS + 1, CELLS + 1), vec3)
    particles["position"][...], particles["deformation"][...] = start, np.eye(2, dtype=np.float32)
    particles["velocity"][...] = throw
    for _ in range(steps):
        grid.fill(0)
        particles_to_grid[len(particles)](particles, grid)
        update_grid[grid.shape](grid)
        grid_to_particles[len(particles)](grid, particles)
    positions: Array[vec2] = particles["position"]
    return positions


def miss(throw: Array[f32], start: NDArray[np.float32], steps: int) -> Any:
    """The squared distance of the block's centre from the target."""
    centre = simulate(throw, start, steps).view(f32).mean(axis=0)
    return ((centre - np.array(TARGET, np.float32)) ** 2).sum()


def aim(start: NDArray[np.float32], steps: int, rounds: int) -> NDArray[np.float32]:
    throw = np.zeros(2, np.float32)
    for number in range(rounds):
        loss, gradient = shoal.value_and_grad(miss)(throw, start, steps)
        print(f"round {number}: the throw {throw} misses by {loss**0.5:.3f}")
        step = loss * gradient / (gradient @ gradient + 1e-12)  # Polyak's, as the least loss is known to be zero
        throw = throw - np.clip(1.5 * step, -0.5, 0.5)
    return throw


def main() -> None:
    options = picture_options(__doc__, "elastic_throw.png", side=16, steps=300, rounds=12)
    start = block(options.side)
    throw = shoal.asarray(aim(start, options.steps, options.rounds))
    frames = [simulate(throw, start, options.steps * k // 4).numpy() for k in range(5)]
    ring = TARGET + 0.11 * np.stack([np.cos(np.arange(100)), np.sin(np.arange(100))], axis=1)
    shades = np.repeat([0, 1, 2, 3, 4, 4], [*map(len, frames), len(ring)])
    save_points(options.output, np.concatenate([*frames, ring]), shades, (0, 1, 0, 1), size=12)


if __name__ == "__main__":
    main()
