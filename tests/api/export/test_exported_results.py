"""Exports give in Chromium what their recordings give in Python."""

import math
import shutil
from pathlib import Path

import numpy as np
import pytest

import shoal
from shoal import Array, atomic, dot4, f16, f32, global_id, i32, i64, kernel, u8, vec3

FROZEN = Path(__file__).with_name("version_1")


@kernel
def blend(x: Array[f32], table: Array[f32], gain: f32, shift: i64, out: Array[f32], wide: Array[i64]):
    i, j = global_id(0), global_id(1)
    out[i, j] = gain * math.sin(x[i, j]) + table[j]
    wide[i, j] = shift + (i - j) // 3


@kernel
def accumulate(x, total):
    atomic.add(total, 0, x[global_id()])


@shoal.struct
class Particle:
    position: vec3
    kind: u8


def test_a_scan_and_a_kernel_from_any_backend(site, portable_device):
    rng = np.random.default_rng(0)
    keys, x = shoal.zeros(20_011, i32), shoal.zeros((37, 70))
    table = shoal.asarray(rng.random(70), f32)
    with shoal.record() as step:
        outputs = {"sums": shoal.inclusive_scan(keys), "out": shoal.empty_like(x), "wide": shoal.empty(x.shape, i64)}
        blend[x.shape](x, table, 0.5, -(2**40), outputs["out"], outputs["wide"])
    site.export(step, {"keys": keys, "x": x}, outputs)
    for _ in range(2):
        inputs = {"keys": rng.integers(-(2**31), 2**31, len(keys), np.int32), "x": rng.random(x.shape, np.float32)}
        keys[...], x[...] = inputs.values()
        step.replay()
        got = site.run(inputs)
        np.testing.assert_array_equal(got["sums"], np.cumsum(inputs["keys"], dtype=np.int32))
        np.testing.assert_array_equal(got["wide"], outputs["wide"].numpy().ravel(), strict=True)
        np.testing.assert_allclose(got["out"], outputs["out"].numpy().ravel(), rtol=1e-6)


@pytest.mark.parametrize("portable_device", ["webgpu", "opencl"], indirect=True)  # a CPU has a sort of its own
def test_a_sort(site, portable_device):
    keys = shoal.zeros(20_011)
    with shoal.record() as step:
        ordered = shoal.sort(keys)
    site.export(step, {"keys": keys}, {"ordered": ordered})
    data = np.random.default_rng(0).standard_normal(len(keys), np.float32)
    data[:5] = np.nan, 0.0, -0.0, np.inf, -np.inf
    assert site.run({"keys": data})["ordered"].tobytes() == np.sort(data, kind="stable").tobytes()


def test_the_rest_of_the_library(site, portable_webgpu):
    rng = np.random.default_rng(1)
    x, count, kept = shoal.zeros(3000), shoal.zeros((), i32), shoal.zeros(3000)
    with shoal.record() as step:
        outputs = {"kept": kept, "count": count, "total": shoal.empty(())}
        shoal.copy_if(x, lambda v: v > 0.5, out=kept, count_out=count)
        shoal.reduce(x, out=outputs["total"])
        outputs["order"] = shoal.argsort(x, less=lambda a, b: abs(a - 0.5) < abs(b - 0.5))
        outputs["best"] = shoal.top_k(x, 5)[1]
        outputs["bins"] = shoal.histogram(x, 16, range=(0, 1))[0]
        outputs["product"] = x.reshape(50, 60) @ x.reshape(60, 50)
    site.export(step, {"x": x}, outputs)
    x[...] = data = rng.random(3000, np.float32)
    step.replay()
    for name, got in site.run({"x": data}).items():
        np.testing.assert_allclose(got, outputs[name].numpy().ravel(), rtol=1e-5, err_msg=name, strict=True)
    assert count.item() == (data > 0.5).sum()


def test_a_launch_of_several_dispatches(site, portable_webgpu):
    @kernel(group_size=1)
    def number(out):
        out[global_id()] = global_id()

    with shoal.record() as step:
        for _ in range(2):
            out = shoal.empty(70_000, i32)
            number[len(out)](out)
    assert step.launches == 4
    site.export(step, outputs={"out": out})
    np.testing.assert_array_equal(site.run()["out"], np.arange(70_000))


def test_state_is_kept_between_runs_and_overlapping_runs_keep_their_order(site, portable_sim):
    x, total = shoal.ones(3, i32), shoal.full(1, 100, i32)
    with shoal.record() as step:
        accumulate[3](x, total)
    site.export(step, {"x": x}, {"total": total})
    assert site.run({"x": np.int32([1, 2, 4])})["total"] == [110]
    assert site.run({"x": np.int32([1, 2, 4])}, times=10)["total"] == [180]
    overlapping = """async () => {
        const x = new Int32Array(3);
        return (await Promise.all([1, 10, 100].map(v => step.run({x: x.fill(v)})))).map(r => r.total[0]);
    }"""
    assert site.page.evaluate(overlapping) == [183, 213, 513]


def test_views_and_every_kind_of_element(site, portable_sim):
    @kernel
    def move(small, halves, flags, speeds, particles):
        i = global_id()
        particles[i].position += speeds[i] * f32(halves[i])
        particles[i].kind = small[i] + u8(flags[i])

    small, halves, flags = shoal.zeros(5, u8), shoal.zeros(5, f16), shoal.zeros(5, bool)
    speeds, particles, empty = shoal.ones((7, 3)).view(vec3).reshape(7), shoal.zeros(5, Particle), shoal.zeros(0)
    with shoal.record() as step:
        move[5](small, halves, flags, speeds[2:], particles)
        grid = shoal.arange(12).reshape(3, 4).copy()
    inputs = {"small": small, "halves": halves, "flags": flags, "speeds": speeds[2:], "empty": empty}
    outputs = {"all": particles, "kinds": particles["kind"], "turned": grid.T[::-1], "odd": small[1:4], "empty": empty}
    site.export(step, inputs, outputs)
    small[...], halves[...], flags[...] = np.arange(5), np.arange(5) / 2, np.arange(5) % 2 == 1
    step.replay()
    given = {name: array.numpy() for name, array in inputs.items()}
    got = site.run(given | {"halves": given["halves"].view(np.uint16), "flags": given["flags"].view(np.uint8)})
    assert got.pop("all").view(np.dtype(Particle))["position"].tolist() == [[k / 2] * 3 for k in range(5)]
    assert got["kinds"].tolist() == [0, 2, 2, 4, 4]
    for name, array in got.items():
        np.testing.assert_array_equal(array, outputs[name].numpy().ravel(), strict=True)


@pytest.mark.parametrize("has_dot", [True, False])
def test_dot4_uses_the_instruction_where_the_browser_has_it(site, portable_sim, has_dot):
    x = shoal.zeros(64, np.uint32)
    with shoal.record() as step:
        squares = shoal.transform(x, lambda v: dot4(v, v))
    folder = site.new_folder()
    step.export(folder, {"x": x}, {"squares": squares})
    (fast,) = folder.glob("*.dot.wgsl")
    plain = fast.with_name(fast.name.replace(".dot", ""))
    assert "dot4I8Packed" in fast.read_text() and "dot4I8Packed" not in plain.read_text()
    (plain if has_dot else fast).unlink()
    if not has_dot:
        site.page.evaluate("void (navigator.gpu.wgslLanguageFeatures.has = () => false)")
    site.load(folder)
    site.page.evaluate("delete navigator.gpu.wgslLanguageFeatures.has")
    data = np.arange(-128, 128).astype(np.int8)
    expected = (data.astype(int) ** 2).reshape(-1, 4).sum(axis=1)
    np.testing.assert_array_equal(site.run({"x": data.view(np.uint32)})["squares"], expected)


def test_the_module_runs_a_version_1_export(site):
    """It counts runs, and looks up `indices` in a table of squares. Never make it again: add a later version's."""
    folder = site.new_folder()
    shutil.copytree(FROZEN, folder, dirs_exist_ok=True)
    for module in (Path(shoal.__file__).parent / "export/web").glob("*.js"):
        shutil.copy(module, folder)
    site.load(folder)
    got = site.run({"indices": np.int32([7, 0, 3])})
    assert {name: array.tolist() for name, array in got.items()} == {
        "found": [49, 0, 9],
        "seen": [7, 0, 3],
        "runs": [2],
    }
    assert site.printed() == ["first   7"]
    with pytest.raises(Exception, match=r"(?s)BoundsError: .*8.*table\[indices\[i\]\]"):
        site.run({"indices": np.int32([1, 8, 3])})
