"""Some of the library's barriers matter only when the code after them comes round again. These make it do so."""

import numpy as np

import shoal
from shoal import global_id, group, i32, kernel
from shoal.stdlib.algorithms.sort_common.policies import RADIX


@kernel(group_size=64)
def collectives_in_loops(x, rounds):
    v = x[global_id()]
    for turn in range(rounds):
        v += group.broadcast(v, turn)
    for _ in range(rounds):
        v = group.inclusive_scan(v)
    x[global_id()] = v


def test_collectives_in_loops(sim_device):
    x = np.arange(64, dtype=i32)
    expected = x + x[0]
    expected = (expected + expected[1]).cumsum().cumsum()
    collectives_in_loops[64](x, 2)
    assert np.array_equal(x, expected)


def test_a_radix_sort_whose_threads_each_count_several_bins_of_a_stalled_tile(sim_device):
    x = np.random.default_rng(0).integers(256, size=1500, dtype=np.uint8)
    with RADIX.override(threads=128, items=3, shortest=1, polls=0):
        assert np.array_equal(shoal.sort(x), np.sort(x))
