"""`shoal.testing`: the fixture, the strategies and `check_operator`."""

import operator
import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import find, given, settings
from support.processes import run_python

import shoal
from shoal import f16, f32, i8, i32, u8, vec3
from shoal.testing import arrays, check_operator, dtypes, sizes, views


@shoal.struct
class Affine:
    scale: i32
    shift: i32


def run_pytest(folder, *options):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST")}
    command = [sys.executable, "-m", "pytest", "-v", "-p", "no:cacheprovider", *options]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300).stdout


USERS_TESTS = """
import pytest, shoal
from hypothesis import given, settings
from shoal.testing import sizes

@settings(max_examples=2, deadline=None)
@given(sizes())
def test_default(shoal_device, size):
    assert shoal.zeros(size).device is shoal_device

@shoal.kernel
def stray(x):
    x[5] = 1

def test_unread(shoal_device):
    stray[1](shoal.zeros(2))

def test_afterwards():
    assert str(shoal.device()) == "sim+subgroups=2"

@pytest.mark.parametrize("shoal_device", ["sim+subgroups=4"], indirect=True)
def test_chosen(shoal_device):
    assert shoal.device() is shoal.device("sim+subgroups=4")
"""


def test_the_fixture_in_a_users_project(tmp_path, monkeypatch):
    (tmp_path / "test_mine.py").write_text(USERS_TESTS)
    (tmp_path / "pytest.ini").write_text("[pytest]\nshoal_devices = sim, sim+portable, cuda")
    monkeypatch.setenv("SHOAL_DEVICE", "sim+subgroups=2")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # so that it is missing on every machine
    output = run_pytest(tmp_path)
    for line in (
        "test_default[sim] PASSED",
        "test_default[sim+portable] PASSED",
        "test_default[cuda] ERROR",
        "test_unread[sim] ERROR",
        "test_afterwards PASSED",
        "test_chosen[sim+subgroups=4] PASSED",
        "BoundsError",
    ):
        assert line in output


def test_the_fixture_takes_every_device_unless_told(pytestconfig, monkeypatch):
    from shoal.pytest_plugin import _specs

    monkeypatch.setattr(pytestconfig.option, "shoal_devices", None)
    assert list(map(shoal.device, _specs(pytestconfig))) == shoal.devices()


def test_the_plugin_loads_no_driver_and_no_hypothesis(tmp_path):
    program = """
        import sys, shoal.pytest_plugin, shoal.testing
        print({"wgpu", "pyopencl", "vulkan", "hypothesis", "shoal.runtime.device.api"} & set(sys.modules))
    """
    assert run_python(tmp_path, program) == "set()\n"


@settings(max_examples=60)
@given(views(arrays(dtypes(), min_size=1, max_size=300, min_value=0.1, max_value=70.3, extremes=True)))
def test_arrays_keep_within_their_bounds(x):
    assert 1 <= len(x) <= 300
    assert 0.1 <= float(x.min()) <= float(x.max()) <= 70.3


@settings(max_examples=20)
@given(arrays(Affine, (2, 3)), arrays(vec3, sizes(0, 40)), arrays((i8, f16), 20))
def test_arrays_of_aggregates(structs, vectors, pairs):
    assert (structs.shape, structs.dtype) == ((2, 3), np.dtype(Affine))
    assert vectors.shape[1:] == (3,) and (np.abs(vectors) <= 100).all()
    assert [pairs.dtype[k] for k in range(2)] == [i8, f16]


def test_the_strategies_reach_the_awkward_cases():
    quick = settings(max_examples=500, phases=["generate"])
    assert find(arrays(f32, extremes=True), lambda x: len(x) > 100 and np.isnan(x).any(), settings=quick).size
    assert find(arrays(i32), lambda x: len(x) in (1023, 1025, 2047, 2049, 4097), settings=quick).size
    assert find(views(arrays(u8, 5)), lambda x: x.strides[0] < 0, settings=quick).size
    assert len(find(arrays(i32), lambda x: (x > 9).any())) <= 2


@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        (shoal.add, f32),
        (operator.mul, f16),
        (np.add, (i32, u8)),
        (max, i8),
        (shoal.xor, bool),
        (lambda a, b: a @ b, shoal.mat2),
        (lambda f, g: Affine(f.scale * g.scale, f.shift * g.scale + g.shift), Affine),
    ],
)
def test_associative_operators_pass(sim_device, op, dtype):
    check_operator(op, dtype)


def test_a_counterexample_is_real(plain_device):
    def mean(a, b):
        return (a + b) / 2

    with pytest.raises(AssertionError, match="mean is not associative on f32") as caught:
        check_operator(mean, f32)
    a, b, c, left, right = (float(line.rpartition("= ")[2]) for line in str(caught.value).splitlines()[1:])
    assert (left, right) == (mean(mean(a, b), c), mean(a, mean(b, c))) and left != right


def test_operators_that_fail_only_on_some_values(sim_device):
    def saturating(a, b):
        return max(-100, min(100, i32(a) + b))

    with pytest.raises(AssertionError, match="not associative"):
        check_operator(saturating, i8)
    check_operator(saturating, i8, values=range(100))
    with pytest.raises(AssertionError, match=r"not associative on \(i32, f32\):\n  a = \(-?\d, -?\d.0\)"):
        check_operator(lambda a, b: (a[0] + b[0], a[1] - b[1]), (i32, f32))


def test_the_other_laws(sim_device):
    check_operator(shoal.mul, i32, identity=1, commutative=True)
    with pytest.raises(AssertionError, match="identity"):
        check_operator(shoal.maximum, i32, identity=0)
    with pytest.raises(AssertionError, match="not commutative"):
        check_operator(lambda a, b: a, i32, commutative=True)
