"""A product written with `matrix`, as a user would."""

import numpy as np
from support.products import exact_product, placed, small_integers

import shoal
from shoal import Const, f16, f32, group_id, i32, kernel, matrix


@kernel(group_size=64)
def tiled_product(a, b, out, start, shift: i32, tile: Const[tuple] = (32, 16, 32)):
    """The tiles start `shift` before the arrays do."""
    rows, columns, depth = tile
    i, j = group_id(0) * rows - shift, group_id(1) * columns - shift
    total = matrix.accumulator(out.dtype, (rows, columns))
    matrix.fill(total, start)
    for k in range(-shift, a.shape[1], depth):
        matrix.multiply_add(total, matrix.load(a, (i, k), (rows, depth)), matrix.load(b.T, (k, j), (depth, columns)))
    matrix.store(out, (i, j), total, lambda value, row, column: value + 1000 * row - column)


def check_tiles(dtype, launcher=tiled_product, tile=(32, 16, 32)):
    """Whole, ragged and unaligned tiles, and some that miss the arrays, all through one compiled kernel."""
    sums = f32 if dtype is f16 else i32
    for rows, columns, depth, shift in [
        (64, 32, 64, 0),
        (40, 20, 48, 16),
        (33, 19, 37, 0),
        (8, 8, 16, 35),
        (5, 4, 0, 1),
    ]:
        a, b = small_integers((rows, depth), dtype), small_integers((columns, depth), dtype, 1)
        out = shoal.empty((rows, columns), sums)
        groups = (rows + shift) // tile[0] + 1, (columns + shift) // tile[1] + 1
        launcher.groups[groups](placed(a), placed(b), out, sums(3), shift, tile)
        expected = exact_product(a, b.T, sums) + 3 + 1000 * np.arange(rows)[:, None] - np.arange(columns)
        np.testing.assert_array_equal(out.numpy(), expected)
