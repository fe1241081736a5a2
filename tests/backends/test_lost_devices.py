"""A device that is reset under the program, and replays that must not provoke that."""

import ctypes.util
import json
import shutil
import subprocess
from pathlib import Path

import pytest
from support.drivers import missing
from support.processes import start_python

from shoal.backends.interface import Clear
from shoal.backends.support import paced_replay

LOSS = """
    import os, sys
    import numpy as np
    import shoal

    @shoal.kernel
    def increment(x):
        x[shoal.global_id()] += 1

    def raises_loss(action):
        try:
            action()
        except shoal.DeviceError as error:
            return "device was lost" in str(error)

    class LosingOpenCL:
        def __getattr__(self, name):
            is_lost = "DEVICE_IS_LOST" in os.environ and name in ("clFlush", "clGetEventInfo")
            return (lambda *args: -5) if is_lost else getattr(real, name)

    if os.environ["SHOAL_DEVICE"] == "opencl":
        from shoal.backends.opencl import stream
        real, stream.lib = stream.lib, LosingOpenCL()

    for is_submitted in (False, True):
        old, host = shoal.device(), np.zeros(4, np.int32)
        x = shoal.asarray(host)
        increment[4](host)
        increment[4](x)
        if is_submitted:
            old._context.driver._stream.submit()
        os.environ["DEVICE_IS_LOST"] = "1"
        assert raises_loss(old.synchronize)
        del os.environ["DEVICE_IS_LOST"]
        assert raises_loss(x.numpy), "its arrays stay lost"
        assert shoal.device() is not old and shoal.device() is shoal.device(str(old))
        increment[4](host)
        assert host.tolist() == [2] * 4 and shoal.arange(5).sum() == 10
    if os.environ["SHOAL_DEVICE"] == "webgpu":
        old, x = shoal.device(), shoal.zeros(4, shoal.u32)
        old.synchronize()
        os.environ["DEVICE_IS_LOST"] = "1"
        assert raises_loss(lambda: increment[4](x)), "wgpu gives the device up if its driver refuses a shader"
        del os.environ["DEVICE_IS_LOST"]
        assert shoal.device() is not old and shoal.arange(5).sum() == 10
    print("recovered")
"""


@pytest.fixture(scope="module")
def losing_vulkan(tmp_path_factory):
    compiler, folder = shutil.which("cc") or shutil.which("clang"), tmp_path_factory.mktemp("driver")
    if not compiler or not ctypes.util.find_library("vulkan_lvp"):
        missing("the mock driver needs lavapipe and a C compiler")
    source, library, manifest = (
        Path(__file__).parents[1] / "support/lost_device.c",
        folder / "lost.so",
        folder / "icd.json",
    )
    subprocess.run([compiler, "-shared", "-fPIC", "-o", library, source], check=True)
    driver = {"library_path": str(library), "api_version": "1.3.0"}
    manifest.write_text(json.dumps({"file_format_version": "1.0.0", "ICD": driver}))
    return dict.fromkeys(("VK_ICD_FILENAMES", "VK_DRIVER_FILES"), manifest)


def test_a_lost_device_raises_and_is_opened_anew(plain_device, tmp_path, request):
    if plain_device.backend not in ("vulkan", "webgpu", "opencl"):
        pytest.skip("there is no mock of this backend's driver")
    mock = {} if plain_device.backend == "opencl" else request.getfixturevalue("losing_vulkan")
    process = start_python(tmp_path, LOSS, SHOAL_DEVICE=plain_device.backend, **mock)
    out, err = process.communicate(timeout=180)
    assert (process.returncode, out) == (0, "recovered\n"), err
    assert "failed unnoticed" not in err


REFUSAL = """
    import os
    import shoal
    from shoal.backends.webgpu import physical

    physical.graphics_traits = lambda kind, vendor: {"refuses_valid_shaders"}

    @shoal.kernel
    def triple(x):
        x[shoal.global_id()] *= 3

    x = shoal.arange(4)
    for launched in (triple, triple.options(checked=False)):
        os.environ["REFUSE_A_SHADER"] = "1"
        launched[4](x)
    print(x.tolist())
"""


def test_a_refused_shader_costs_wgpu_no_arrays(tmp_path, losing_vulkan):
    process = start_python(
        tmp_path, REFUSAL, SHOAL_DEVICE="webgpu", SHOAL_CACHE_DIR=tmp_path / "cache", **losing_vulkan
    )
    out, err = process.communicate(timeout=180)
    assert (process.returncode, out) == (0, "[0, 9, 18, 27]\n"), err
    assert err.count("runs in a plainer, slower form") == 2


class TimedDevice:
    """A driver, its stream and its recording in one, on which each repeat takes a set time."""

    def __init__(self, seconds):
        self.seconds, self.now, self.queued, self.submissions = seconds, 0.0, 0, []

    def clear(self, *command):
        self.replay(1)

    def replay(self, times):
        self.queued += times

    def submit(self):
        self.submissions += [self.queued] * (self.queued > 0)
        self.now, self.queued = self.now + self.queued * self.seconds, 0

    synchronize = submit


@pytest.mark.parametrize(("seconds", "largest"), [(0.5, 1), (0.01, 8), (1e-6, 2048)])
def test_a_long_replay_goes_in_pieces_that_a_watchdog_allows(seconds, largest, monkeypatch):
    device = TimedDevice(seconds)
    monkeypatch.setattr(paced_replay, "perf_counter", lambda: device.now)
    recording = paced_replay.PacedReplay(device, device, [Clear(None, 0, 4)], device)
    for _ in range(2):
        recording.replay(2048)
        device.submit()
    assert (sum(device.submissions), max(device.submissions)) == (4096, largest)
