"""Distances through a maze, by a breadth-first search whose frontier never leaves the device.

The size of each level is known only there, so it sizes the next launch, and ends the loop when it is zero.
"""

import numpy as np
from numpy.typing import NDArray
from pictures import picture_options, save_image

import shoal
from shoal import Array, atomic, bool_, global_id, i32, kernel, vec

UNSEEN = -1
Cell = vec(2, i32)


@kernel
def expand(walls: Array[bool_], distances: Array[i32], frontier: Array, found: Array, count: Array[i32]) -> None:
    """Claims the unseen neighbours of one cell of the frontier, and appends them to `found`."""
    cell = frontier[global_id()]
    further = atomic.load(distances, cell) + 1
    for step in ((-1, 0), (1, 0), (0, -1), (0, 1)):
        near = cell + step
        is_open = all(near >= 0) and all(near < walls.shape) and not walls[near]
        if is_open and atomic.cas(distances, near, UNSEEN, further) == UNSEEN:
            found[atomic.add(count, 0, 1)] = near


def search(layout: NDArray[np.bool_], start: tuple[int, int]) -> NDArray[np.int32]:
    """The number of steps from `start` to each cell, or `UNSEEN` where there is no way."""
    walls, distances = shoal.asarray(layout), shoal.full(layout.shape, UNSEEN, i32)
    even, odd = shoal.empty(layout.size, Cell), shoal.empty(layout.size, Cell)
    even_count, odd_count = shoal.ones(1, i32), shoal.zeros(1, i32)
    distances[start], even[0] = 0, Cell(*start)
    with shoal.record() as two_levels:
        odd_count[...] = 0
        expand[even_count](walls, distances, even, odd, odd_count)
        even_count[...] = 0
        expand[odd_count](walls, distances, odd, even, even_count)
    two_levels.replay_while(even_count, limit=layout.size)
    return distances.numpy()


def maze(size: int) -> NDArray[np.bool_]:
    """Random walls, a little too few to cut the open cells into islands, around a clearing in the middle."""
    walls = np.random.default_rng(0).random((size, size)) < 0.38
    middle = slice(size // 2 - size // 16, size // 2 + size // 16 + 1)
    walls[middle, middle] = False
    return walls


def main() -> None:
    options = picture_options(__doc__, "maze.png", size=512)
    distances = search(maze(options.size), (options.size // 2, options.size // 2))
    save_image(options.output, np.ma.masked_equal(distances, UNSEEN), cmap="turbo")


if __name__ == "__main__":
    main()
