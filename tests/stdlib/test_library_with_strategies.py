"""The testing tools used together, as a user would: strategies make the data, and `compare` judges the library."""

import numpy as np
from hypothesis import given, settings

import shoal
from shoal import compare, f32, i32
from shoal.testing import arrays, views


def odd(v):
    return v % 2 == 1


@settings(max_examples=12)
@given(views(arrays(i32, max_size=9000)))
def test_selections_of_awkward_arrays(plain_device, x):
    compare(shoal.copy_if, x, odd, devices=[plain_device], reference=lambda x, keep: x[keep(x)]).check()


@settings(max_examples=20)
@given(arrays(f32, min_size=1, extremes=True))
def test_extreme_floats_sort_and_reduce_as_in_numpy(sim_device, x):
    def both(library):
        return lambda x: (library.sort(x), library.max(x))

    compare(both(shoal), x, devices=[sim_device], reference=both(np), rtol=0).check()
