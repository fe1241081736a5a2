"""Two galaxies collide. Every body pulls on every other, a tile of shared memory at a time."""

import numpy as np
from numpy.typing import NDArray
from pictures import picture_options, save_points

import shoal
from shoal import Array, barrier, dot, f32, global_id, group_size, kernel, local_id, shared, vec3, vec4

SOFTENING = 0.05


@kernel(fast_math=True)
def kick(bodies: Array[vec4], velocities: Array[vec3], dt: f32) -> None:
    """Updates the velocities. A body is its position and, in `w`, its mass."""
    i, n = global_id(), len(bodies)
    tile = shared(vec4, group_size())
    here, pull = bodies[min(i, n - 1)].xyz, vec3(0)
    for start in range(0, n, group_size()):
        j = start + local_id()
        tile[local_id()] = bodies[j] if j < n else vec4(0)
        barrier()
        for other in tile:
            apart = other.xyz - here
            nearness = 1 / np.sqrt(dot(apart, apart) + SOFTENING**2)
            pull += apart * (other.w * nearness**3)
        barrier()
    if i < n:
        velocities[i] += pull * dt


@kernel
def drift(bodies: Array[vec4], velocities: Array[vec3], dt: f32) -> None:
    i = global_id()
    bodies[i].xyz += velocities[i] * dt


def two_galaxies(n: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    random = np.random.default_rng(0)
    radius, angle = 0.1 + 0.9 * random.random(n), 2 * np.pi * random.random(n)
    side = np.where(np.arange(n) % 2, 1.0, -1.0)[:, None]
    outward = np.c_[np.cos(angle), np.sin(angle), 0.05 * random.standard_normal(n)]
    around = np.c_[-np.sin(angle), np.cos(angle), np.zeros(n)]
    masses = np.full(n, 0.4 / n)
    radius[:2], masses[:2] = 0, 1  # the two cores
    speed = np.where(radius > 0, 1 / np.sqrt(radius + SOFTENING), 0)
    positions = outward * radius[:, None] + side * (1.8, 0.9, 0)
    return np.c_[positions, masses].astype(np.float32), (around * speed[:, None] - side * (0.5, 0, 0)).astype(
        np.float32
    )


def simulate(start: NDArray[np.float32], moving: NDArray[np.float32], steps: int, dt: float) -> NDArray[np.float32]:
    bodies, velocities = shoal.asarray(start, vec4), shoal.asarray(moving, vec3)
    with shoal.record() as step:
        kick.cover[len(bodies)](bodies, velocities, dt)
        drift[len(bodies)](bodies, velocities, dt)
    step.replay(steps - 1)
    return bodies.numpy()


def main() -> None:
    options = picture_options(__doc__, "nbody.png", bodies=4096, steps=500)
    bodies = simulate(*two_galaxies(options.bodies), options.steps, dt=0.01)
    save_points(options.output, bodies[:, :2], np.arange(len(bodies)) % 2, (-4, 4, -4, 4), size=1)


if __name__ == "__main__":
    main()
