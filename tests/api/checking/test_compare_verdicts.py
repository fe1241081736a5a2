"""What `compare` concludes, and how it says so."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import shoal
from shoal import Array, compare, f32, global_id, i32, kernel, vec3
from shoal.dsl.ir.walk import walk
from shoal.runtime.device.api import simulator

pytestmark = pytest.mark.usefixtures("sim_device")
SIMS = ["sim", "sim+portable"]


@kernel
def saxpy(a: f32, x: Array[f32], y: Array[f32]):
    i = global_id()
    y[i] = a * x[i] + y[i]


def numpy_saxpy(a, x, y):
    y += a * x


@kernel
def halve(x: Array[i32]):
    x[global_id()] //= 3


@shoal.struct
class Body:
    position: vec3
    count: i32


def statuses(report):
    return {row.device: row.status for row in report.rows}


def verdict(actual, expected, **tolerances):
    """The row of a function that returns one thing, held against a reference that returns another."""
    return compare(lambda: actual, devices="sim", reference=lambda: expected, **tolerances).rows[0]


def test_every_device_agrees_on_a_launch_and_is_timed():
    x, y = shoal.asarray(np.linspace(0, 1, 5000), f32), shoal.ones(5000)
    report = compare(saxpy[5000], 2.0, x, y=y)
    report.check()
    assert {row.device for row in (report.reference, *report.rows)} >= set(map(str, shoal.devices()))
    for row in report.rows:
        assert (row.status, row.compared, row.launches) == ("ok", 5000, 1)
        assert row.bytes_per_second == pytest.approx(3 * x.nbytes / row.seconds)
    assert (y.numpy() == 1).all()


def test_a_library_call_is_held_against_numpy(plain_device):
    x = np.arange(1000, dtype=i32)
    assert compare(shoal.inclusive_scan, x, devices=[plain_device], reference=np.cumsum).ok
    assert not compare(shoal.exclusive_scan, x, devices=[plain_device], reference=np.cumsum).ok


def test_a_planted_fault_in_one_backend_is_caught(monkeypatch, plain_device):
    """The fault is in what reaches the driver, below everything that the backends share."""
    faulty = simulator() if plain_device.backend == "sim" else plain_device
    driver = faulty._context.driver
    compile_soundly = driver.compile

    def compile_with_a_fault(shader, cache):
        if not shader.source:
            for statement in walk(shader.kernel.body):
                if getattr(statement, "name", "") == "xor":
                    statement.name = "or"
        return compile_soundly(replace(shader, source=shader.source.replace(" ^ ", " | ")), cache)

    monkeypatch.setattr(driver, "compile", compile_with_a_fault)
    flip = shoal.from_source("@kernel\ndef flip(x):\n    x[global_id()] ^= 68", globals())
    report = compare(flip[100], np.arange(100, dtype=i32), devices=[faulty, "sim+portable"])
    bad, good = report.rows
    assert (bad.status, good.status, report.ok) == ("mismatch", "ok", False)
    assert str(bad.first_mismatch) == "x[4] is 68, expected 64"
    assert (bad.mismatches, bad.compared, bad.worst_error) == (68, 100, 68)
    with pytest.raises(AssertionError, match=r"FAILED on 1 of 2 devices(.|\n)*x\[4\] is 68"):
        report.check()


def test_devices_that_fail_are_rows_and_the_rest_still_run():
    broken = simulator()
    broken._context.driver.compile = lambda *_: 1 / 0
    doubles = np.arange(4.0)
    report = compare(lambda x: shoal.asarray(x) * 2, doubles, devices=[broken, "hip", *SIMS], reference=lambda x: 2 * x)
    assert [row.status for row in report.rows] == ["error", "unavailable", "ok", "unsupported"]
    assert not report.ok
    assert all(text in str(report) for text in ("ZeroDivisionError", "'hip' names no device", "f64"))
    assert compare(lambda x: shoal.asarray(x) * 2, doubles, devices=SIMS, reference=lambda x: 2 * x).ok


def test_a_kernels_error_is_a_row_and_is_not_left_on_the_device():
    x = np.ones(8, f32)
    report = compare(saxpy[9], 1.0, x, x.copy(), devices=SIMS, reference=numpy_saxpy)
    assert all(isinstance(row.error, shoal.BoundsError) for row in report.rows)
    assert str(report).count("BoundsError") == 1
    for spec in SIMS:
        shoal.device(spec).synchronize()


def test_an_earlier_launchs_error_is_raised_and_not_blamed_on_this_one():
    saxpy[9](1.0, shoal.ones(8), shoal.ones(8))
    with pytest.raises(shoal.BoundsError):
        compare(halve[4], np.ones(4, i32), devices=SIMS)


@pytest.mark.parametrize(
    "make",
    [
        lambda: compare(halve[4], np.ones(4, i32), devices=[]),
        lambda: compare(halve[0], np.ones(4, i32), devices=SIMS),
        lambda: compare(halve[0], np.ones(0, i32), devices=SIMS),
        lambda: compare(lambda x: None, shoal.ones(4), devices=SIMS),
        lambda: compare(lambda x: x * 2, shoal.ones(4, "f8"), devices=SIMS),
    ],
    ids=["no devices", "no threads", "no elements", "no result", "no support"],
)
def test_it_never_passes_because_nothing_was_compared(make):
    report = make()
    assert not report.ok and not report
    with pytest.raises(AssertionError, match="nothing was compared"):
        report.check()


def test_the_simulator_alone_is_compared_with_its_lowered_form():
    assert statuses(compare(halve[4], np.ones(4, i32), devices=["sim"])) == {"sim+portable": "ok"}


def test_writing_what_was_there_counts_as_a_result():
    for zeros in (np.zeros(4, i32), shoal.zeros(4, i32)):
        assert compare(halve[4], zeros, devices=SIMS).rows[0].compared == 4
    assert compare(lambda x: halve[4](x), shoal.zeros(4, i32), devices=SIMS).ok


def test_a_failing_reference_fails_the_report():
    report = compare(halve[4], np.ones(4, i32), devices=SIMS, reference=lambda x: x.missing)
    assert (report.reference.status, set(statuses(report).values()), report.ok) == ("error", {"unchecked"}, False)


def test_a_reference_has_to_write_where_the_kernel_does():
    x = np.arange(9, dtype=i32)
    assert "has to write" in str(compare(halve[9], x, devices="sim", reference=lambda x: x // 3))
    assert compare(halve[9], x, devices="sim", reference=lambda x: np.floor_divide(x, 3, out=x)).ok


NAN, INF = np.nan, np.inf


@pytest.mark.parametrize(
    ("actual", "expected", "tolerances", "agrees"),
    [
        (np.int64(2**62), np.int64(2**62 + 1), {"rtol": 0.5, "atol": 9}, False),
        (np.uint64(2**64 - 1), np.int64(-1), {}, False),
        (np.int32([1, 2]), np.int64([1, 2]), {}, True),
        (np.int32(3), 3.0000001, {}, False),
        (f32([1.000001]), f32([1]), {}, True),
        (f32([1.0001]), f32([1]), {}, False),
        (f32([1.0001]), f32([1]), {"rtol": 1e-3}, True),
        (f32([1.000001]), f32([1]), {"rtol": 0}, False),
        (f32([1e-20, 2e-20]), f32([1e-20, 3e-20]), {}, False),
        (f32([1, 1, 1e-7]), f32([1, 1, 0]), {}, True),
        (f32([1, 1, 1e-7]), f32([1, 1, 0]), {"atol": 0}, False),
        (f32([1, 2, 1e30]), f32([1, 1, 1e30]), {}, False),
        (f32([2, 1e30, 1e30]), f32([1, 1e30, 1e30]), {}, False),
        (SimpleNamespace(a=f32([1, 2])), SimpleNamespace(a=[1, 2]), {}, True),
        (f32([0]), f32([1e-40]), {}, True),
        (np.float16([1.002]), [1.0], {}, True),
        (np.float64([1 + 1e-9]), np.float64([1]), {}, False),
        (float(f32(0.1)), 0.1, {}, True),
        (f32([NAN, INF, -0.0]), f32([-NAN, INF, 0.0]), {}, True),
        (f32([NAN]), f32([1]), {"atol": 1e30}, False),
        (f32([1]), f32([NAN]), {}, False),
        (f32([1]), f32([INF]), {}, False),
        (f32([-INF]), f32([INF]), {}, False),
        (f32([INF]), np.float64([1e300]), {}, True),
        (np.ones(3), np.ones((3, 1)), {}, False),
        (np.ones(0), np.ones(0), {}, True),
        (np.ones(0), np.ones(1), {}, False),
        ((1, f32([2])), [1, [2.0]], {}, True),
        ((1, 2), (1, 2, 3), {}, False),
        ({"a": 1}, {"a": 1, "b": 2}, {}, False),
        (vec3(1, 2, 3), np.array([1, 2, 3]), {}, True),
        (Body(vec3(1), 2), ((1, 1, 1), 2), {}, True),
        (Body(vec3(1), 2), Body(vec3(1), 3), {}, False),
        (np.ones(3), None, {}, False),
        (None, np.ones(3), {}, False),
    ],
)
def test_what_counts_as_agreement(actual, expected, tolerances, agrees):
    assert verdict(actual, expected, **tolerances).status == ("ok" if agrees else "mismatch")


def test_elements_that_were_not_written_excuse_no_error():
    y = np.arange(100, dtype=f32) * f32(1e20)

    def reference(a, x, y):
        y[0] += a * x[0] + 1

    assert not compare(saxpy[1], 1.0, np.ones(1, f32), y, devices="sim", reference=reference).ok


def test_the_first_mismatch_names_the_element_and_field():
    expected = np.zeros((2, 3), np.dtype(Body))
    actual = expected.copy()
    actual["position"][1, 2, 1], actual["count"][1, 1] = 7, -2
    row = verdict(shoal.asarray(actual), expected)
    assert (row.first_mismatch.where, row.first_mismatch.index) == ("result[1, 1].count", (1, 1))
    assert (row.mismatches, row.compared, row.worst_error) == (2, 24, 7)
    actual["count"] = 0
    assert str(verdict(actual, expected).first_mismatch) == "result[1, 2].position[1] is 7.0, expected 0.0"
    assert verdict(np.int64(2**62), np.int64(2**62 + 1)).worst_error == 1


def test_users_text_stays_text_in_html():
    def fail():
        raise ValueError("<script>alert(1)</script>")

    fail.__name__ = "<img src=x>"
    pages = [
        compare(fail, devices=["sim", "<b>"], reference=lambda: 1)._repr_html_(),
        compare(lambda: {"<i>": "<u>"}, devices="sim", reference=lambda: {"<i>": "<s>"})._repr_html_(),
    ]
    assert "&lt;script&gt;" in pages[0] and "&lt;u&gt;" in pages[1] and "<table>" in pages[0]
    assert not any(tag in page for page in pages for tag in ("<script", "<img", "<b>", "<i>", "<u>", "<s>"))


def test_json_is_strict_and_versioned():
    report = compare(lambda: f32([1, NAN]), devices="sim", reference=lambda: f32([1, 2]))
    data = json.loads(report.to_json(), parse_constant=pytest.fail)
    assert (data["format"], data["version"], data["ok"]) == ("shoal.compare", 1, False)
    assert data["rows"][0]["first_mismatch"] == {"where": "result[1]", "index": [1], "actual": "nan", "expected": 2.0}
    assert (data["rows"][0]["worst_error"], data["tolerances"]["float32"]["rtol"]) == ("inf", 1e-5)


@pytest.mark.parametrize(
    ("args", "named", "error", "message"),
    [
        ((halve,), {}, TypeError, r"compare\(k\[n\]"),
        ((None,), {}, TypeError, "a launch such as"),
        ((halve[1],), {"reference": np.ones(1)}, TypeError, "reference is a function"),
        ((halve[1],), {"rtol": NAN}, ValueError, "rtol"),
        ((halve[1],), {"atol": -1}, ValueError, "atol"),
    ],
)
def test_mistakes_in_the_call(args, named, error, message):
    with pytest.raises(error, match=message):
        compare(*args, **named)
