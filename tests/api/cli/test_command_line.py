"""The `shoal` command, but for what `compile --interface` writes."""

import json
import subprocess
import sys
import types

import pytest

import shoal
from shoal.backends.vulkan.glslang import find_compiler
from shoal.cli import main
from shoal.dsl.ir.parser import parse_kernel
from shoal.runtime.device import discovery
from shoal.runtime.device.disk_cache import SHADERS, TUNING

KERNELS = """
import numpy as np
from shoal import *
print("loading")

@kernel
def scale(x: Array[f32], factor: f32):
    x[global_id()] *= factor

def numpy_scale(x, factor):
    x *= factor

@kernel
def transposed(a: Array[i32], out: Array[i32]):
    i, j = global_id(0), global_id(1)
    out[i, j] = a[j, i]

@kernel
def generic(x, times: Const[int], f):
    for _ in unroll(times):
        x[global_id()] = f(x[global_id()])

@kernel
def broken(x: Array[f32]):
    x[0] = missing

def total(x: Array[i32]):
    return reduce(x)
"""
SCRIPT = """
import sys
import numpy as np
from shoal import *

@kernel
def shift(x, by):
    x[global_id()] = x[global_id() + by] + 1

if __name__ == "__main__":
    x = np.zeros(9, i32)
    for _ in range(3):
        shift[8](x, int(sys.argv[1]))
    print("sum", x.sum())
"""
SIMS = ("--devices", "sim,sim+portable")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, sim_device):
    (tmp_path / "kernels.py").write_text(KERNELS)
    (tmp_path / "script.py").write_text(SCRIPT)
    monkeypatch.chdir(tmp_path)

    def run(*words):
        status = main(words)
        out, err = capsys.readouterr()
        return types.SimpleNamespace(status=status, out=out, err=err, data="--json" in words and json.loads(out))

    return run


@pytest.mark.parametrize("command", ["devices", "compile", "compare", "cache"])
def test_help(run, command):
    result = run(command, "--help")
    assert result.status == 0 and "--json" in result.out
    assert command in run("--help").out


def test_it_runs_as_a_module_and_its_status_reaches_the_shell():
    done = subprocess.run([sys.executable, "-m", "shoal", "devices", "sim", "hip"], capture_output=True, text=True)
    assert done.returncode == 1 and "NumPy simulator" in done.stdout and "'hip' names no device" in done.stdout


def test_bench_gets_the_rest_of_the_line(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "shoal.bench", types.SimpleNamespace(main=len))
    assert run("bench", "--help", "scan", "-x").status == 3


def test_devices_says_why_a_backend_is_missing_and_what_to_install(run, monkeypatch):
    monkeypatch.setitem(discovery._listed, "opencl", "no loader")
    monkeypatch.setattr("shoal.runtime.device.api._by_spec", {})
    monkeypatch.setattr("platform.freedesktop_os_release", lambda: {"ID": "mint", "ID_LIKE": "ubuntu debian"})
    monkeypatch.setattr(sys, "platform", "linux")
    data = run("devices", "--json").data
    assert [each["spec"] for each in data["devices"]] == list(map(str, shoal.devices()))
    assert [each["spec"] for each in data["devices"] if each["default"]] == ["sim"]
    missing = next(each for each in data["missing"] if each["backend"] == "opencl")
    assert "no loader" in missing["reason"] and "apt install" in missing["install"]
    assert missing["install"] in run("devices").out


@pytest.mark.parametrize(
    ("target", "mark"), [("wgsl", "@compute"), ("opencl", "global float"), ("glsl", "#version"), ("cuda", "__global__")]
)
def test_compile_prints_only_the_code(run, target, mark):
    result = run("compile", "kernels.py:scale", "--target", target)
    assert (result.status, result.err) == (0, "loading\n")
    assert (
        mark in result.out and "factor" in result.out and "kernels.py:8" in result.out and "loading" not in result.out
    )


def test_compile_finds_ranks_and_takes_types_from_flags(run):
    assert len(parse_kernel(run("compile", "kernels.py:transposed", "-t", "ir").out).axes) == 2
    flags = ["-a", "x=u32[]", "-a", "times=3", "-a", "f=lambda v: v ^ 77", "--group-size", "64", "--unchecked"]
    source = run("compile", "kernels.py:generic", *flags, "--json").data["source"]
    assert source.count("^ 77u") == 3 and "@workgroup_size(64)" in source and "reports" not in source


def test_compile_writes_spirv(run, tmp_path):
    try:
        find_compiler()
    except shoal.DeviceError as error:
        pytest.skip(str(error))
    assert run("compile", "kernels.py:scale", "-o", "scale.spv").status == 0
    assert (tmp_path / "scale.spv").read_bytes()[:4] == (0x07230203).to_bytes(4, sys.byteorder)


def test_a_compile_error_has_its_line_and_leaves_the_output_alone(run, tmp_path):
    (tmp_path / "out.wgsl").write_text("earlier")
    result = run("compile", "kernels.py:broken", "-o", "out.wgsl", "--json")
    assert (result.status, result.data["ok"], result.data["error"]["lineno"]) == (1, False, 25)
    assert "missing is not defined" in result.err and (tmp_path / "out.wgsl").read_text() == "earlier"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compile nowhere.py:k", "no file nowhere.py"),
        ("compile kernels.py", "its kernels are scale, transposed"),
        ("compile kernels.py:scales", "has no 'scales'"),
        ("compile kernels.py:total", "not a kernel"),
        ("compile kernels.py:generic", "--arg 'x=f32[]'"),
        ("compile kernels.py:scale -a y=1", "no parameter 'y'"),
        ("compile kernels.py:scale -a x=f31[]", "f31"),
        ("compile kernels.py:scale -t spirv", "--output"),
        ("compile kernels.py:scale -t metal", "invalid choice"),
        ("compile kernels.py:scale -o kernels.py", "different files"),
        ("compare script.py --rtol -1", "not negative"),
        ("", "required"),
    ],
)
def test_a_wrong_command_line(run, line, message):
    result = run(*line.split())
    assert result.status == 2 and message in result.err


def test_compare_runs_a_script_and_leaves_its_results_alone(run):
    result = run("compare", "script.py", *SIMS, "--launches", "2", "--json", "--", "0")
    assert (result.status, result.err) == (0, "sum 24\n")
    assert [(report["target"], report["ok"]) for report in result.data["reports"]] == [("shift[8]", True)] * 2


def test_compare_fails_on_a_race_a_failing_script_or_nothing_to_compare(run, tmp_path):
    racing = run("compare", "script.py", *SIMS, "--", "1")
    assert racing.status == 1 and "RaceError" in racing.out
    failing = run("compare", "script.py", *SIMS)
    assert failing.status == 1 and "IndexError" in failing.err
    (tmp_path / "nothing.py").write_text("import shoal")
    empty = run("compare", "nothing.py")
    assert empty.status == 1 and "nothing was compared" in empty.err


LIBRARY_SCRIPT = """
import numpy as np
import shoal
from shoal import sort

@shoal.kernel
def double(x):
    x[shoal.global_id()] *= 2

double = shoal.autotune(double, group_size=[32, 64])
x = shoal.asarray(np.arange(40, dtype=np.int32)[::-1].copy())
for _ in range(2):
    double[40](x)
    x += 1
    ordered = sort(x.reshape(-1))
weights = shoal.nn.quantize(shoal.ones((4, 32)), 8)
print(np.cumsum(ordered)[-1], shoal.nn.linear(shoal.ones(32), weights).shape)
print(shoal.transform(x, lambda v: v + shoal.intrinsics.target().subgroup_size)[0])
"""


def test_compare_covers_library_calls_and_autotuned_launches(run, tmp_path):
    (tmp_path / "library.py").write_text(LIBRARY_SCRIPT)
    original = shoal.sort
    result = run("compare", "library.py", *SIMS, "--json")
    assert (result.status, result.err, shoal.sort) == (1, "3240 (4,)\n191\n", original)
    assert {report["target"]: report["ok"] for report in result.data["reports"]} == {
        "double, autotuned": True,
        "add, line 14": True,
        "sort, line 15": True,
        "quantize, line 16": True,
        "cumsum, line 17": True,
        "linear, line 17": True,
        "transform, line 18": False,
    }


def test_compare_makes_up_arguments(run, tmp_path):
    assert run("compare", "kernels.py:scale", *SIMS, "--reference", "numpy_scale", "-a", "factor=3").status == 0
    assert run("compare", "kernels.py:total", *SIMS, "--reference", "np.max").status == 1
    assert "transposed[5, 5]: 1 device agrees" in run("compare", "kernels.py:transposed", *SIMS, "--threads", "5,5").out
    (tmp_path / "one.py").write_text(KERNELS.partition("def numpy_scale")[0])
    assert "scale[4096]: 1 device agrees" in run("compare", "one.py", *SIMS).out


def test_cache_is_shown_and_cleared_of_only_its_own_files(run, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOAL_CACHE_DIR", str(tmp_path / "cache"))
    SHADERS.put("a", b"1"), SHADERS.put("b", b"2"), TUNING.put("c", b"3")
    (SHADERS.folder / "notes.txt").write_text("mine")
    assert "2 entries" in run("cache").out
    assert run("cache", "clear", "--only", "shaders", "--json").data["sections"]["shaders"]["removed"] == 2
    assert (SHADERS.get("a"), TUNING.get("c"), (SHADERS.folder / "notes.txt").read_text()) == (None, b"3", "mine")
