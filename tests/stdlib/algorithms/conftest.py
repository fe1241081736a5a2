import pytest
from support.orders import THOROUGH

from shoal.pytest_plugin import as_default

_OTHERS = ["sim+portable", "vulkan", "opencl", "webgpu", "webgpu+portable"]


@pytest.fixture(params=["sim", *_OTHERS] if THOROUGH else ["sim"])
def reference_device(request):
    """For tests that compile many kernels: only the simulator, unless the run is thorough."""
    yield from as_default(request.param, request.config)
