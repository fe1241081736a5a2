"""What every test shares: the devices to run on, a private cache, and Hypothesis's settings."""

import functools
import gc
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from support.drivers import BACKENDS as HARDWARE_BACKENDS
from support.drivers import missing

from shoal.pytest_plugin import as_default

BACKENDS = ("sim", *HARDWARE_BACKENDS)
TESTS = Path(__file__).parent
RECENT_MESA = TESTS.parent / "build" / "recent-mesa"

os.environ.setdefault("SHOAL_VERIFY_IR", "1")
os.environ.setdefault("SHOAL_KERNEL_CACHE", "0")  # tests patch the compiler and the library, which no key covers
settings.register_profile(
    "shoal", derandomize=True, deadline=None, database=None, print_blob=True, suppress_health_check=list(HealthCheck)
)
settings.load_profile("shoal")


def pytest_configure(config):
    """Workers inherit the folder. SHOAL_TEST_CACHE_DIR names one to keep from run to run."""
    config.option.shoal_devices = config.option.shoal_devices or ",".join(wanted_specs())
    config.option.shoal_skip_missing = os.environ.get("SHOAL_REQUIRE_BACKENDS") != "1"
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


@pytest.fixture(params=[spec for spec in wanted_specs() if "+" not in spec])
def plain_device(request):
    """As the plugin's `shoal_device`, less the portable forms: for what doesn't depend on features."""
    yield from as_default(request.param, request.config)


@pytest.fixture
def sim_device(request):
    """The simulator as the default, for what doesn't depend on the backend."""
    yield from as_default("sim", request.config)


@pytest.fixture
def recent_mesa():
    """The environment for a process of its own, since this lavapipe crashes beside some OpenCL drivers."""
    driver = next(RECENT_MESA.glob("share/vulkan/icd.d/lvp_icd*.json"), None)
    if driver is None:
        missing("there is no lavapipe with cooperative matrices: install micromamba and run `make drivers`")
    paths = {"PATH": RECENT_MESA / "bin", "PYTHONPATH": TESTS}
    environment = {name: os.pathsep.join([str(first), os.environ.get(name, "")]) for name, first in paths.items()}
    return environment | {"VK_ICD_FILENAMES": driver, "VK_DRIVER_FILES": driver, "SHOAL_DEVICE": "vulkan"}


@pytest.fixture(autouse=True, scope="module")
def _freeze_survivors():
    """Thousands of cached compilations would otherwise make every later collection take seconds."""
    yield
    gc.collect()
    gc.freeze()
