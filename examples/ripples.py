"""A wave passes through two slits: a five-point stencil, recorded once and replayed."""

import math

import numpy as np
from numpy.typing import NDArray
from pictures import picture_options, save_image

import shoal
from shoal import Array, bool_, f32, global_id, i32, kernel

SPEED = 0.6  # in cells a step; above 1 / sqrt(2) the scheme is unstable
PERIOD = 30  # steps


@kernel
def advance(now: Array[f32], other: Array[f32], walls: Array[bool_], clock: Array[i32]) -> None:
    """One leapfrog step of the wave equation. `other` holds the step before, and takes the step after."""
    i, j = global_id(0), global_id(1)
    if i == 0:
        other[i, j] = math.sin(2 * math.pi / PERIOD * (clock[0] % PERIOD))
    elif i < now.shape[0] - 1 and 0 < j < now.shape[1] - 1 and not walls[i, j]:
        curvature = now[i - 1, j] + now[i + 1, j] + now[i, j - 1] + now[i, j + 1] - 4 * now[i, j]
        other[i, j] = 2 * now[i, j] - other[i, j] + SPEED**2 * curvature


def two_slits(size: int) -> NDArray[np.bool_]:
    walls = np.zeros((size, size), bool)
    walls[size // 6 : size // 6 + 2] = abs(abs(np.arange(size) - size / 2) - size / 12) > size / 64
    return walls


def simulate(layout: NDArray[np.bool_], double_steps: int) -> NDArray[np.float32]:
    walls, clock = shoal.asarray(layout), shoal.zeros(1, i32)
    even, odd = shoal.zeros(layout.shape), shoal.zeros(layout.shape)
    with shoal.record() as two_steps:
        for now, other in ((even, odd), (odd, even)):
            clock += 1  # on the device, since a recording freezes its scalars
            advance[layout.shape](now, other, walls, clock)
    two_steps.replay(double_steps - 1)
    return even.numpy()


def main() -> None:
    options = picture_options(__doc__, "ripples.png", size=512)
    walls = two_slits(options.size)
    heights = simulate(walls, max(1, int(options.size / SPEED / 2)))
    save_image(options.output, np.where(walls, np.nan, heights), cmap="RdBu", vmin=-0.5, vmax=0.5)


if __name__ == "__main__":
    main()
