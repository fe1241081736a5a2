"""The checks of an untested driver, with faults planted in the simulator."""

import dataclasses
import json
import warnings

import numpy as np
import pytest

import shoal
from shoal.backends.interface import Adapter
from shoal.backends.registry import BACKENDS
from shoal.backends.sim.driver import SimDriver
from shoal.backends.workarounds import detection
from shoal.cli import main
from shoal.dsl.ir.nodes import Op
from shoal.dsl.ir.walk import walk
from shoal.runtime.device import api, discovery, installed_gpus, upcalls, vetting
from shoal.selftest.driver_checks import DRIVER_CHECKS


class Sound(SimDriver):
    def __init__(self):
        super().__init__(sanitize=False)

    def drops(self, shader):
        return False

    def compile(self, shader, cache):
        program = super().compile(shader, cache)
        if self.drops(shader):
            program.launch = lambda *args: None
        return program


class LosesFills(Sound):
    def clear(self, buffer, offset, size):
        pass


class DropsLargeGroups(Sound):
    def drops(self, shader):
        return shader.group_size > 256


class DropsBallots(Sound):
    def drops(self, shader):
        names = {each.name for each in walk(shader.kernel.body) if isinstance(each, Op)}
        return shader.subgroup_size > 1 and "ballot" in names


class DropsScans(Sound):
    def drops(self, shader):
        return "scan" in shader.name


@pytest.fixture
def install(monkeypatch, tmp_path):
    """Starts afresh, as a new process would, with these drivers as Vulkan's and OpenCL's and no others."""
    monkeypatch.setenv("SHOAL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(installed_gpus, "ROOT", tmp_path)
    for name in ("SHOAL_DEVICE", "SHOAL_CHECK_DRIVER", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)

    def install(first, second=None, version="1.0", **details):
        listed = {name: "none is installed" for name in BACKENDS if name != "sim"}
        adapter = Adapter("Planted GPU", "gpu", True, first, f"Planted {version}")
        listed["vulkan"] = [dataclasses.replace(adapter, **details)]
        listed |= {"opencl": [Adapter("Other GPU", "gpu", True, second)]} if second else {}
        monkeypatch.setattr(discovery, "_listed", listed)
        for name in ("_opened", "_failures", "_by_spec", "_refused"):
            monkeypatch.setattr(api, name, type(getattr(api, name))())

    return install


@pytest.fixture
def checks_run(monkeypatch):
    names, run = [], upcalls.run_driver_check
    monkeypatch.setattr(upcalls, "run_driver_check", lambda name, device: names.append(name) or run(name, device))
    return names


def test_a_driver_is_checked_once_for_each_version(install, checks_run):
    for version, expected in (("1.0", [*DRIVER_CHECKS]), ("1.0", []), ("1.1", [*DRIVER_CHECKS])):
        install(Sound, version=version)
        with warnings.catch_warnings(action="error"), shoal.record() as step:
            assert shoal.device()._target == Sound().target
        assert (checks_run, step.launches) == (expected, 0)
        checks_run.clear()
    assert [*vetting.CHECKS] == [*DRIVER_CHECKS]


def test_a_tested_driver_pays_nothing(install, checks_run, monkeypatch):
    monkeypatch.setattr(detection.sys, "platform", "linux")
    monkeypatch.setattr(detection.platform, "machine", lambda: "x86_64")
    install(Sound, name="NVIDIA H100 80GB HBM3", driver="NVIDIA 580.65.06")
    assert (shoal.device().backend, checks_run) == ("vulkan", [])
    assert not detection.is_tested_driver("NVIDIA H100 80GB HBM3", "NVIDIA 590.44")
    assert not detection.is_tested_driver("AMD Radeon (RADV NAVI31)", "radv Mesa 26.2.0")


@pytest.mark.parametrize(
    ("driver", "warning", "is_mended"),
    [
        (DropsLargeGroups, "without groups of over 256 threads", lambda found: found.limits.max_group_size == 256),
        (DropsBallots, "without subgroups", lambda found: "subgroups" not in found.features),
    ],
)
def test_a_feature_that_fails_is_dropped(install, driver, warning, is_mended):
    for _ in ("checked", "from the cache"):
        install(driver)
        with pytest.warns(RuntimeWarning, match=f"Planted GPU {warning}.*Planted 1.0"):
            found = shoal.device()
        assert found.backend == "vulkan" and is_mended(found)
    assert shoal.copy_if(np.arange(9), lambda value: value > 6).tolist() == [7, 8]


@pytest.mark.filterwarnings("ignore:Shoal uses")
@pytest.mark.parametrize(("driver", "check"), [(LosesFills, "fills"), (DropsScans, "scan")])
def test_a_driver_that_fails_without_any_feature_is_passed_over(install, driver, check):
    install(driver, Sound)
    with pytest.warns(RuntimeWarning, match=f"passes over.*Planted GPU.*check of {check}"):
        assert shoal.device().backend == "opencl"
    with pytest.raises(shoal.DeviceError, match="SHOAL_CHECK_DRIVER=0"):
        shoal.device("vulkan")


def test_the_selftest_reports_a_planted_fault(install, monkeypatch, capsys):
    monkeypatch.setenv("SHOAL_CHECK_DRIVER", "0")
    install(DropsLargeGroups)
    assert main(["selftest", "vulkan", "--quick", "--json"]) == 1
    out, progress = capsys.readouterr()
    report = json.loads(out)
    assert (report["format"], report["version"], report["ok"]) == ("shoal.selftest", 1, False)
    assert report["device"]["driver"] == "Planted 1.0" and progress.startswith("[1/")
    (fault,) = [check for check in report["checks"] if not check["ok"]]
    assert fault["name"] == "largest group" and "elements wrong" in fault["fault"]


def test_a_deprecated_api_comes_after_the_others(install):
    install(Sound, Sound, driver="", is_deprecated=True)
    assert [str(found) for found in (shoal.device(), *shoal.devices())] == ["opencl", "opencl", "vulkan", "sim"]


def test_a_gpu_that_no_driver_reaches_is_named_once(install, tmp_path, monkeypatch):
    card = tmp_path / "sys/bus/pci/devices/0"
    card.mkdir(parents=True)
    (card / "class").write_text("0x030200\n")
    (card / "vendor").write_text("0x10de\n")
    (tmp_path / ".dockerenv").touch()
    monkeypatch.setattr(installed_gpus, "system_names", lambda: ["linux", "ubuntu", "debian"])
    install(Sound, kind="cpu", driver="")
    with pytest.warns(RuntimeWarning, match="(?s)not on a GPU.*NVIDIA.*ubuntu-drivers install.*--gpus all") as caught:
        assert shoal.device() is shoal.device()
    assert len(caught) == 1 and "mesa" not in str(caught[0].message)
