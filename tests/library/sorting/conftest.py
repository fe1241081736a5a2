import pytest
from support.orders import THOROUGH

import shoal


@pytest.fixture(params=["sim"] + ["vulkan", "opencl", "webgpu", "sim+portable", "webgpu+portable"] * THOROUGH)
def reference_device(request):
    """For tests that compile many kernels: only the simulator, unless the run is thorough."""
    try:
        device = shoal.device(request.param)
    except shoal.DeviceError as error:
        pytest.skip(str(error))
    with device:
        yield device
    device.synchronize()
