"""Slices, and vectors as indices."""

import itertools

import numpy as np
import pytest

import shoal
from shoal import Array, BoundsError, atomic, f32, global_id, i32, i64, kernel, load, vec2, view


@kernel
def gather_slices(x, bounds, lengths, out):
    i = global_id()
    part = x[1, bounds[i, 0] : bounds[i, 1] : bounds[i, 2]]
    lengths[i] = len(part)
    for k, value in enumerate(part[::-1]):
        out[i, len(part) - 1 - k] = value


def test_run_time_slices_are_pythons(plain_device):
    ends = (-(2**40), -7, -5, -2, 0, 1, 4, 5, 2**40)
    bounds = np.array(list(itertools.product(ends, ends, (-(2**40), -2, -1, 1, 3))), i64)
    x = np.arange(1, 11, dtype=i32).reshape(2, 5)
    for source in (x, view.map(shoal.asarray(x), lambda v: v)):
        lengths, out = np.zeros(len(bounds), i32), np.zeros((len(bounds), 5), i32)
        gather_slices[len(bounds)](source, bounds, lengths, out)
        assert [row[:n].tolist() for row, n in zip(out, lengths, strict=True)] == [
            x[1, slice(*each)].tolist() for each in bounds
        ]


def test_a_slice_is_a_view(plain_device):
    @kernel
    def mark(x: Array[f32], out: Array[f32], n: i32):
        x[1:, n][0] = -1
        block = x[:, 1:n]
        out[0], out[1] = block.flat[3], x[1:].flat[5]
        out[2], out[3] = load(x[2, ::2], 0, 2)
        out[4] = sum(x[0, -n:])

    x, out = np.arange(12, dtype=f32).reshape(3, 4), np.zeros(5, f32)
    mark[1](x, out, 3)
    assert x[1, 3] == -1
    assert out.tolist() == [6, 9, 8, 10, 6]


def test_slices_are_checked(sim_device):
    @kernel
    def read(x, step: i32, k: i32):
        x[0] = x[:4:step][k]

    with pytest.raises(BoundsError, match=r"index 2 .* shape is \(2,\)"):
        read[1](np.zeros(8, f32), 2, 2)
    with pytest.raises(ValueError, match="step can't be zero"):
        read[1](np.zeros(8, f32), 0, 0)


def test_vectors_index_arrays(plain_device):
    @kernel
    def splat(points: Array[vec2], grid: Array[f32], seen: Array[f32]):
        base = i32(points[global_id()])
        for i in range(2):
            if all(base + (i, 1) < grid.shape):  # noqa: RUF005
                atomic.add(grid, base + (i, 1), 1)  # noqa: RUF005
        seen[0, base] = (base * (0.5, 2)).x + (base in ((2, 0),))

    grid, seen = np.zeros((3, 3), f32), np.zeros((1, 3, 3), f32)
    splat[2](np.array([[1.9, 1.2], [2.5, 0.5]], f32), grid, seen)
    assert grid.tolist() == [[0, 0, 0], [0, 0, 1], [0, 1, 1]]
    assert seen[0].tolist() == [[0, 0, 0], [0, 0.5, 0], [2, 0, 0]]
