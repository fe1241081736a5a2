"""The hash grid, against all pairs."""

import numpy as np
import pytest

import shoal
from shoal import HashGrid, atomic, f32, f64, global_id, i32, kernel


@kernel
def count_visits(grid, centres, radius, visits):
    i = global_id()
    for j in grid.query(tuple(centres[i, k] for k in range(visits.ndim)), radius):
        visits.flat[i * visits.shape[-1] + j] += 1


def check(grid, points, radius):
    """Coordinates are multiples of 1/8, so that every distance is compared exactly."""
    visits = np.zeros((1,) * (points.shape[1] - 2) + (len(points),) * 2, i32)
    count_visits[len(points)](grid, points, radius, visits)
    squares = ((points[:, None] - points) ** 2).sum(-1)
    np.testing.assert_array_equal(visits.reshape(squares.shape), (squares <= radius**2) & (radius >= 0))


def scattered(count, axes, dtype=f32, seed=0):
    return (np.random.default_rng(seed).integers(-24, 24, (count, axes)) / 8).astype(dtype)


def test_each_neighbour_is_visited_once(plain_device):
    points = scattered(60, 3)
    grid = HashGrid(points, 0.5)
    for radius in (0.0, 1.25, 100.0, np.inf, -1.0):
        check(grid, points, radius)


def test_an_update_can_be_recorded(sim_device):
    points = shoal.asarray(scattered(40, 2, f64))
    grid = HashGrid(points, 1)
    with shoal.record() as rebuild:
        grid.update(points)
    points[...] = scattered(40, 2, f64, seed=1)
    rebuild.replay()
    check(grid, points.numpy(), 1.0)


def test_queries_nest_and_break(sim_device):
    @kernel
    def two_hops(grid, points, total):
        for j in grid.query(points[global_id()], 1):
            for k in grid.query(points[j], 1):
                if k != j:
                    break
            else:
                continue
            atomic.add(total, 0, 1)

    points, total = shoal.asarray(np.array([[0, 0], [1, 0], [5, 5]], f32), shoal.vec2), np.zeros(1, i32)
    two_hops[3](HashGrid(points, 1), points, total)
    assert total[0] == 4
    two_hops[3](HashGrid(points[:0], 1), points, total)
    assert total[0] == 4


def test_bad_arguments(sim_device):
    with pytest.raises(TypeError, match="rows of two or three floats"):
        HashGrid(np.zeros((4, 5), f32), 1)
    with pytest.raises(ValueError, match="cell_size must be positive"):
        HashGrid(scattered(4, 2), 0)
    with pytest.raises(ValueError, match="make a new HashGrid"):
        HashGrid(scattered(4, 2), 1).update(scattered(5, 2))
