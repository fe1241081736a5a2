"""Simulated devices, on which the library's tests go through every type and subgroup width."""

import functools

import pytest

import shoal
from shoal.runtime.device.api import simulator


@pytest.fixture
def on_sim():
    with shoal.device("sim") as device:
        yield device
    device.synchronize()


@pytest.fixture
def on_portable_sim():
    with shoal.device("sim+portable") as device:
        yield device
    device.synchronize()


_simulator = functools.cache(simulator)


@pytest.fixture(params=[1, 4, 8, 32], ids="width{}".format)
def each_width(request):
    """Groups run in shuffled order, too."""
    with _simulator(subgroup_size=request.param, shuffle_seed=request.param) as device:
        yield device
    device.synchronize()
