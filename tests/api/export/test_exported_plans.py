"""An export has kernels for GPUs whichever device recorded it, and uses what the browser has beyond the minimum."""

import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from support import layers
from support.layers import assert_close, wide

import shoal
from shoal import f16, nn
from shoal.dsl.ir.operations import OPERATIONS
from shoal.export.half_check import check_halves
from shoal.export.targets import PLAIN, WITH_SUBGROUPS, with_options
from shoal.runtime.device.api import simulator

X = np.random.default_rng(0).standard_normal((40, 48)).astype(np.float32)
GAIN = 2.0

_LOAD_WITH = """async ([name, features, claimed]) => {
    const device = await (await navigator.gpu.requestAdapter()).requestDevice({requiredFeatures: features});
    Object.defineProperty(device, "features", {value: new Set([...features, ...claimed])});
    Object.defineProperty(device, "adapterInfo", {value: {subgroupMinSize: 4, isFallbackAdapter: false}});
    window.step = await (await import(`/${name}/index.js`)).load({device});
    return step.features;
}"""


def load_with(site, folder, features=(), claimed=()):
    """Loads on a device that has only `features`, and claims more, and to be a real GPU. It gives those in use."""
    return site.page.evaluate(_LOAD_WITH, [folder.name, [*features], [*claimed]])


def manifest_of(folder):
    return json.loads((folder / "manifest.json").read_text())


def kernels_of(folder):
    manifest = manifest_of(folder)
    return [manifest["shaders"][each["shader"]]["name"] for each in manifest["commands"] if each["do"] == "dispatch"]


@pytest.mark.parametrize("portable_device", ["opencl"], indirect=True)
def test_a_cpu_records_kernels_for_gpus(site, portable_device):
    x, bias = shoal.zeros(X.shape), shoal.asarray(X[:, 0])
    with shoal.record() as step:
        scores = shoal.matmul(x + 1, x.T, epilogue=lambda total, j: total / 8 + bias[j])
        shares = nn.softmax(scores)
    folder = site.export(step, {"x": x}, {"shares": shares})
    assert "gemm_cpu" in [issued.build.shader.name for issued in step._recorder.commands]
    assert "gemm_tiled" in kernels_of(folder) and "gemm_cpu" not in kernels_of(folder)
    plans = [(plan["for_software"], plan["subgroup_size"]) for plan in manifest_of(folder)["plans"]]
    assert plans == [(True, 1), (False, 32), (False, 4)]

    wanted = layers.softmax((wide(X) + 1) @ X.T / 8 + X[:, 0]).ravel()
    assert_close(site.run({"x": X})["shares"], wanted)
    assert load_with(site, folder) == []
    assert_close(site.run({"x": X})["shares"], wanted)


@pytest.mark.parametrize(("features", "claimed"), [(["subgroups"], []), ([], ["subgroups"])], ids=["real", "refused"])
def test_a_gpu_with_subgroups(site, portable_sim, features, claimed):
    x, weights = shoal.zeros(X.shape), nn.quantize(X, 8, 16)
    with shoal.record() as step:
        outputs = {"sums": x.sum(1), "product": nn.linear(x[0], weights)}
    step.export(folder := site.new_folder(), {"x": x}, outputs)
    assert sum("enable subgroups;" in path.read_text() for path in folder.glob("*gemv.wgsl")) >= 2
    assert load_with(site, folder, features, claimed) == features
    found = site.run({"x": X})
    assert_close(found["sums"], wide(X).sum(1), scale=16)
    assert_close(found["product"], wide(weights.numpy()) @ X[0], scale=32)


def test_a_new_plan_has_the_captures_and_operands_of_the_recorded_line(site, portable_sim, monkeypatch):
    x, shift, settings = shoal.zeros(X.shape), 1.0, SimpleNamespace(power=2)

    class Offset:
        value = 5.0

    with shoal.record() as step:
        before = x * 3  # still deferred when the scan overwrites its operand
        shoal.inclusive_scan(x[0], out=x[0])
        outputs = {
            "captures": shoal.transform(x[1], lambda v: v**settings.power * GAIN + shift),
            "object": shoal.transform(x[1], lambda v: v + Offset.value),
            "before": before,
            "spectrum": np.fft.fft(x[2]),  # whose table of twiddles has to be saved
            "x": x,
        }
    shift = settings.power = Offset.value = 0
    monkeypatch.setitem(globals(), "GAIN", 0.0)
    site.export(step, {"x": x}, outputs)
    found = site.run({"x": X})
    assert_close(found["captures"], wide(X[1]) ** 2 * 2 + 1, scale=16)
    assert_close(found["object"], wide(X[1]) + 5)
    assert_close(found["before"], wide(X).ravel() * 3)
    assert_close(found["spectrum"], np.fft.fft(wide(X[2])).view(float), scale=32)
    assert_close(found["x"][:48], wide(X[0]).cumsum(), scale=16)


def test_f16_is_used_only_where_the_browser_has_it_and_passes_the_check(site, portable_sim):
    x = shoal.zeros(X.size, f16)
    with shoal.record() as step:
        squares = x * x
    folder, halves = site.new_folder(), X.astype(np.float16).ravel()
    step.export(folder, {"x": x}, {"squares": squares})
    variant, check = sorted(folder.glob("*.f16.wgsl"))
    assert "enable f16;" in variant.read_text()

    def features_with(claimed, plain=(), ending="}"):
        """The tests' browser has no `shader-f16`, so some variants get their plain text, the last with a new end."""
        own = shutil.copytree(folder, site.new_folder(), dirs_exist_ok=True)
        for path in plain:
            text = path.with_name(path.name.replace(".f16", "")).read_text()
            (own / path.name).write_text(text.rstrip().removesuffix("}") + ending if path is plain[-1] else text)
        features = load_with(site, own, claimed=claimed)
        np.testing.assert_array_equal(site.run({"x": halves.view(np.uint16)})["squares"], (halves**2).view(np.uint16))
        return features

    assert features_with([]) == features_with(["shader-f16"]) == []
    assert features_with(["shader-f16"], [variant, check]) == ["f16"]
    assert features_with(["shader-f16"], [variant, check], "is_wrong[0] = 1; }") == []


def test_the_check_of_f16_finds_a_device_that_truncates(monkeypatch):
    def is_wrong():
        with simulator(with_options(PLAIN, ["f16"]), sanitize=False):
            check_halves[1 << 16](flag := shoal.zeros(1, shoal.i32))
            return flag[0]

    assert not is_wrong()
    exact = OPERATIONS["float_to_half"]
    truncating = lambda x: exact.reference((x.view(np.uint32) & 0xFFFFE000).view(np.float32))  # noqa: E731
    monkeypatch.setitem(OPERATIONS, "float_to_half", replace(exact, reference=truncating))
    assert is_wrong()


def test_the_plan_for_wide_subgroups():
    """Which the tests' browser, with its four lanes, never takes."""
    with simulator(WITH_SUBGROUPS[0]):
        assert_close(nn.softmax(X), layers.softmax(X))
        assert_close(shoal.inclusive_scan(X.ravel()), wide(X).cumsum(), scale=256)
