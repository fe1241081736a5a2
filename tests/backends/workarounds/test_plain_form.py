"""A shader that a driver refuses is built again in a plainer form."""

from unittest import mock

import numpy as np
import pytest
from conformance.fuzzing import launches, programs
from conformance.fuzzing.running import Pack

import shoal


def refusing(device, times):
    """Makes the driver refuse its next shaders."""
    context, refusals = device._context, [shoal.DeviceError(f"refusal {number}") for number in range(times)]
    return mock.patch.object(context, "program", wraps=context.program, side_effect=[*refusals, *[mock.DEFAULT] * 99])


def test_a_refused_shader_runs_in_the_plain_form(shoal_device, caplog):
    for case in (Pack.of(programs.sample(2, seed=1), checked=True), launches.launch(4)):
        with refusing(shoal_device, 1) as compiling:
            fault = case.fault_on(shoal_device)
        assert not fault, str(fault)
        usual, plain = (call.args[0].source for call in compiling.call_args_list[:2])
        assert usual != plain or shoal_device.backend == "sim"
    assert ["plainer" in record.message for record in caplog.records] == [True, True]


def test_the_first_refusal_is_raised_if_the_plain_form_is_refused_too(sim_device):
    @shoal.kernel
    def double(x):
        x[0] *= 2

    x = np.ones(1, np.int32)
    with refusing(sim_device, 2), pytest.raises(shoal.DeviceError, match="refusal 0"):
        double[1](x)
    double[1](x)
    assert x[0] == 2
