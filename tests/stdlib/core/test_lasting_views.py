"""A view's type is settled when it is made, while its function's captures stay live."""

import numpy as np
import pytest

import shoal
from shoal import CompileError, view


@pytest.mark.parametrize("later", [0.5, np.int64(2**40)])
@pytest.mark.parametrize("read", [shoal.asarray, shoal.sum, lambda v: shoal.sort(view.reverse(v))])
def test_a_result_that_the_view_cannot_hold_is_refused(sim_device, read, later):
    scale = 1
    scaled = view.map(shoal.arange(4), lambda v: v * scale)
    read(scaled)
    scale = later
    with pytest.raises(CompileError, match=r"returned i32 when view\.map made it, and now returns [fi]"):
        read(scaled)
    scale = 3
    assert scaled.numpy().tolist() == [0, 3, 6, 9]


def test_a_result_that_it_can_hold_is_converted(sim_device):
    scale = 0.5
    pairs = view.map(shoal.arange(3), lambda v: (v, v * scale))
    scale = 2
    assert [column.tolist() for column in shoal.transform(pairs, lambda a, b: (a, b))] == [[0, 1, 2], [0, 2, 4]]
