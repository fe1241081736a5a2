"""Outputs of one call may interleave, but not overlap."""

import numpy as np
import pytest

import shoal

KEYS, VALUES = np.array([3, 1, 2, 0], np.int32), np.array([7, 5, 6, 4], np.int32)
CALLS = {
    "sort_by_key": lambda a, b: shoal.sort_by_key(KEYS, VALUES, out=(a, b)),
    "sort of tuples": lambda a, b: shoal.sort((KEYS, VALUES), out=(a, b)),
    "merge_by_key": lambda a, b: shoal.merge_by_key(KEYS[1:3], KEYS[1:3], VALUES[:2], VALUES[2:], out=(a, b)),
    "reduce_by_key": lambda a, b: shoal.reduce_by_key(KEYS, VALUES, out=(a, b)),
    "unique_by_key": lambda a, b: shoal.unique_by_key(KEYS, VALUES, out=(a, b)),
    "run_length_encode": lambda a, b: shoal.run_length_encode(KEYS, out=(a, b)),
    "top_k": lambda a, b: shoal.top_k(VALUES, 4, out=(a, b)),
    "copy_if": lambda a, b: shoal.copy_if(KEYS, lambda v: v >= 0, out=a, count_out=b[:1]),
    "partition_if": lambda a, b: shoal.partition_if(KEYS, lambda v: v > 1, out=(a, b)),
    "transform": lambda a, b: shoal.transform(KEYS, lambda v: (v, -v), out=(a, b)),
    "scatter": lambda a, b: shoal.scatter((KEYS, VALUES), KEYS, (a, b)),
    "elementwise": lambda a, b: shoal.elementwise(lambda v: (v, -v))(KEYS, out=(a, b)),
    "divmod": lambda a, b: np.divmod(shoal.asarray(VALUES), 2, out=(a, b)),
}
PLACES = pytest.mark.parametrize("place", [shoal.asarray, np.array])


@PLACES
@pytest.mark.parametrize("name", CALLS)
def test_overlap_is_refused_before_anything_is_written(sim_device, name, place):
    memory = place(np.full(8, -9, np.int32))
    for a, b in [(memory[:4], memory[:4]), (memory[:4], memory[3:7]), (memory[::2], memory[4::-1][:4])]:
        with pytest.raises(ValueError, match="out arrays overlap"):
            CALLS[name](a, b)
    assert memory.tolist() == [-9] * 8


@PLACES
@pytest.mark.parametrize("name", CALLS)
def test_interleaved_outputs_are_apart(sim_device, name, place):
    memory, a, b = (place(np.zeros(size, np.int32)) for size in (8, 4, 4))
    CALLS[name](a, b)
    CALLS[name](memory[::2], memory[1::2])
    assert (memory[::2].tolist(), memory[1::2].tolist()) == (a.tolist(), b.tolist())


def test_one_memory_by_two_routes_is_refused(sim_device):
    host = np.zeros(8, np.int32)
    shared = shoal.from_dlpack(host, copy=False)
    with pytest.raises(ValueError, match="out arrays overlap"):
        shoal.sort_by_key(KEYS, VALUES, out=(host[:4], shared[2:6]))
    shoal.sort_by_key(KEYS, VALUES, out=(host[:4], shared[4:]))
    assert shared.tolist() == list(range(8))
