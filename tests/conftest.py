"""What every test shares: the devices to run on, a private cache, and Hypothesis's settings."""

import functools
import os
import shutil
import tempfile
import warnings

import pytest
from hypothesis import HealthCheck, settings

BACKENDS = ("sim", "vulkan", "opencl", "webgpu")

os.environ.setdefault("SHOAL_VERIFY_IR", "1")
settings.register_profile(
    "shoal", derandomize=True, deadline=None, database=None, print_blob=True, suppress_health_check=list(HealthCheck)
)
settings.load_profile("shoal")


def pytest_configure(config):
    """Workers inherit the folder. SHOAL_TEST_CACHE_DIR names one to keep from run to run."""
    if hasattr(config, "workerinput"):
        return
    folder = os.environ.get("SHOAL_TEST_CACHE_DIR")
    if not folder:
        folder = tempfile.mkdtemp(prefix="shoal-tests-")
        config.add_cleanup(functools.partial(shutil.rmtree, folder, ignore_errors=True))
    os.environ["SHOAL_CACHE_DIR"] = folder


def wanted_specs():
    """SHOAL_TEST_DEVICES lists specs. A backend brings its portable form too, unless it is written `vulkan+plain`."""
    specs = []
    for spec in map(str.strip, (os.environ.get("SHOAL_TEST_DEVICES") or ",".join(BACKENDS)).split(",")):
        specs += [spec.removesuffix("+plain")] if "+" in spec else [spec, f"{spec}+portable"]
    return list(dict.fromkeys(specs))


@functools.cache
def open_or_skip_reason(spec):
    import shoal

    try:
        return shoal.device(spec)
    except shoal.DeviceError as error:
        if "+" not in spec:
            warnings.warn(f"tests on {spec} are skipped. {error}", stacklevel=1)
        return str(error)


def as_default(spec):
    device = open_or_skip_reason(spec)
    if isinstance(device, str):
        (pytest.fail if os.environ.get("SHOAL_REQUIRE_BACKENDS") == "1" else pytest.skip)(device)
    with device:
        yield device
    device.synchronize()  # an error that the test left unread belongs to it, and not to the next


@pytest.fixture(params=wanted_specs())
def shoal_device(request):
    """Each backend's best device, plain and portable, as the default."""
    yield from as_default(request.param)


@pytest.fixture(params=[spec for spec in wanted_specs() if "+" not in spec])
def plain_device(request):
    """Each backend's best device as the default, for what doesn't depend on features."""
    yield from as_default(request.param)


@pytest.fixture
def sim_device():
    """The simulator as the default, for what doesn't depend on the backend."""
    yield from as_default("sim")
