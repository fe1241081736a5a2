"""Operators that notice mistakes, NumPy models of folds, and sizes that sit on the library's boundaries."""

import contextlib
import itertools
from unittest import mock

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

import shoal
from shoal import f32, i16, struct, u32, vec3
from shoal.dsl.intrinsics import static
from shoal.stdlib.algorithms.scan import look_back
from shoal.stdlib.core.policies import TABLES

SCALARS = [np.dtype(name) for name in ("?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8")]
_UNUSED_POLLS = itertools.count(5)
seeds = st.integers(0, 2**32 - 1)


def examples(count):
    return settings(max_examples=count)


@struct
class Affine:
    scale: u32
    shift: u32


@struct
class Particle:
    position: vec3
    charge: i16
    is_alive: bool
    mass: f32


def compose(f, g):
    return Affine(f.scale * g.scale, f.shift * g.scale + g.shift)


def compose_pairs(f, g):
    return f[0] * g[0], f[1] * g[0] + g[1]


def abut(a, b):
    """Joins intervals. It fails on padding, on operands out of order, and on any that aren't neighbours."""
    assert a[0] < a[1] == b[0] < b[1]
    return a[0], b[1]


def intervals(*shape, axis=-1):
    """Unit intervals that abut along an axis, and nowhere else."""
    moved = np.moveaxis(np.empty(shape), axis, -1).shape
    starts = np.arange(np.prod(shape), dtype=np.int32).reshape(moved)
    starts += 1 + 5 * np.arange(np.prod(moved[:-1], dtype=int), dtype=np.int32).reshape(*moved[:-1], 1)
    starts = np.ascontiguousarray(np.moveaxis(starts, -1, axis))
    return starts, starts + 1


def affine_maps(n, seed):
    scales, shifts = np.random.default_rng(seed).integers(0, 2**32, (2, n), np.uint32)
    return scales | 1, shifts


def as_structs(scales, shifts):
    maps = np.empty(len(scales), Affine)
    maps["scale"], maps["shift"] = scales, shifts
    return maps


def composed(scales, shifts):
    """The running composition, by doubling."""
    scales, shifts, distance = scales.copy(), shifts.copy(), 1
    while distance < len(scales):
        scales[distance:], shifts[distance:] = compose_pairs(
            (scales[:-distance], shifts[:-distance]), (scales[distance:], shifts[distance:])
        )
        distance *= 2
    return scales, shifts


def numbers(shape, dtype, seed):
    """Integers over their whole range, or floats whose sums are exact."""
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "f":
        return random.integers(-2, 3, shape).astype(dtype)
    if dtype.kind == "b":
        return random.random(shape) < 0.5
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def keys_in_runs(n, seed):
    """Runs whose lengths vary from all ones to a single run."""
    random = np.random.default_rng(seed)
    return (np.cumsum(random.random(n) < random.choice([0, 0.001, 0.05, 0.5, 1])) % 3).astype(np.int32)


def run_starts(keys):
    return np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]][: len(keys)])


def sizes(least=0):
    """Near the ends of rows, spans, tiles and passes on the default device."""
    is_quick = shoal.device()._target.kind in ("gpu", "cpu")
    units = [0, 4, 32, 128, 256, 512, 1024] + [1536, 4096, 8192, 12288, 32768, 65536, 400_000] * is_quick
    near = st.builds(lambda unit, k, d: unit * k + d, st.sampled_from(units), st.integers(1, 5), st.integers(-1, 1))
    return (near | st.integers(0, 3000)).map(lambda n: max(n, least))


def boundary_sizes():
    """A few that every test of sizes includes."""
    return (0, 1, 2, 511, 512, 513, 4097) + (12288, 65537, 1_000_003) * (shoal.device()._target.kind in ("gpu", "cpu"))


@contextlib.contextmanager
def policies(*names, **fields):
    for public in ("inclusive_scan", "reduce", "copy_if"):
        getattr(shoal, public)  # which imports its table
    with contextlib.ExitStack() as stack:
        for name in names:
            stack.enter_context(TABLES[name].override(**fields))
        yield


@contextlib.contextmanager
def stalled_tiles(every, name, **fields):
    """Tiles whose number is a multiple of `every` never publish a status, so later ones must fall back."""
    publish, compiled = look_back._publish_status, []

    def note():
        compiled.append(True)

    def publish_unless_stalled(tile_status, tile, tiling, value, state):
        static(note)
        if tile % every != 0:
            publish(tile_status, tile, tiling, value, state)

    # A number of polls that nothing else uses, so that the kernel is compiled anew and is never used again.
    with (
        mock.patch.object(look_back, "_publish_status", publish_unless_stalled),
        policies(name, max_polls=next(_UNUSED_POLLS), **fields),
    ):
        yield
    assert compiled, "no look-back was compiled"


def assert_same(actual, expected):
    """Equal in structure, dtype, shape and values."""
    if isinstance(expected, tuple):
        assert isinstance(actual, tuple)
        for one, other in zip(actual, expected, strict=True):
            assert_same(one, other)
    else:
        np.testing.assert_array_equal(np.asarray(actual), np.asarray(expected), strict=True)
