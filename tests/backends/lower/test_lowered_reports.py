from dataclasses import replace

import numpy as np
import pytest
from support.lowered import NATIVE, SIM, TARGETS, kernel_from, launch, run

from shoal.backends import error_records as reports
from shoal.backends.build import build
from shoal.backends.lower.queries import operation_names
from shoal.dsl.diagnostics import BoundsError, DeviceError
from shoal.dsl.ir.nodes import Const, Op
from shoal.dsl.ir.walk import walk

every_target = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)


def checked_load(result, index):
    return f"""
        %{result}_at: u32 = cast {index}
        %{result}_n: u32 = cast %n
        %{result}_ok: bool_ = lt %{result}_at, %{result}_n
        report bounds "index {{}} is outside x of shape ({{}},)" ({index}, %n) unless %{result}_ok
        %{result}: i32 = load i32 $x[{index} * 4] if %{result}_ok
    """


HEAD = "param %n: i32 in 0..2147483647\nbuffer $x\nbuffer $y\n"


@every_target
def test_a_bounds_error_says_everything_and_the_first_wins(target):
    text = HEAD + "%0: i32 = mul %i, %j  @1\n%1: i32 = floordiv %0, 6\n%2: i32 = mul %1, 99"
    text += checked_load("a", "%0") + checked_load("b", "%2")
    text += '\n---\n@1 = "user.py" 7 4..12 "f" "    x[i * j]"'
    lines, error = run(kernel_from(text, (1, 1)), target, (3, 4), n=6, x=np.zeros(6, np.int32))
    assert not lines and type(error) is BoundsError
    assert str(error).splitlines() == [
        "index 6 is outside x of shape (6,), in thread (2, 3)",
        '  File "user.py", line 7, in f',
        "    x[i * j]",
        "    ^^^^^^^^",
    ]


@pytest.mark.parametrize(
    ("kind", "expected"), [("assert", AssertionError), ("value", ValueError), ("device", DeviceError)]
)
def test_each_kind_has_its_exception(kind, expected):
    kernel = kernel_from(f'%ok: bool_ = ne %i, 70\nreport {kind} "bad {{{{}}}} {{}}" (3:u8) unless %ok')
    error = run(kernel, SIM, (100,)).error
    assert (type(error), str(error)) == (expected, "bad {} 3, in thread 70")
    assert run(kernel, SIM, (70,)) == ([], None)


@every_target
def test_print_shows_every_type(target):
    values = {"bool_": True, "i8": -3, "u8": 200, "i16": -300, "u16": 60000, "i32": -7, "u32": 2**32 - 1}
    values |= {"i64": -(2**40), "u64": 2**64 - 1, "f16": 0.1, "f32": 0.1} | (
        {"f64": 1e300} if target.has("f64") else {}
    )
    text = "".join(f"param %{name}_: {name}\n" for name in values)
    text += (
        f'report print "{" ".join(["{}"] * len(values))}" ({", ".join(f"%{name}_" for name in values)}) unless false\n'
    )
    text += 'report print "{:>4d}|{:.10f}|{!r:>5}|{:#x}" (%i32_, %f32_, %f32_, %u8_) unless false'
    lines, error = run(kernel_from(text), target, (1,), **{f"{name}_": value for name, value in values.items()})
    assert (lines, error) == ([" ".join(map(str, values.values())), "  -7|0.1000000015|  0.1|0xc8"], None)


def test_a_full_buffer_counts_dropped_lines_and_keeps_the_error():
    text = (
        'report print "{}" (%i) unless false\nreport print "again" () unless false\nreport assert "no" () unless false'
    )
    threads = 40_000
    lines, error = run(kernel_from(text), SIM, (threads,), sanitize=False)
    assert lines[:2] == ["0", "1"] and len(lines) > reports.PRINT_WORDS // 4
    assert lines[-1].startswith(f"... and {2 * threads - len(lines) + 1:,} more")
    assert isinstance(error, AssertionError)


def test_a_damaged_buffer_is_an_error():
    assert isinstance(reports.decode(b"\xff" * reports.REPORT_BYTES).error, DeviceError)


def test_nothing_to_report_binds_no_buffer():
    text = 'buffer $x\n%m: i32 = copy 3\nreport assert "never" () unless true\nstore i32 $x[0], %m'
    built = build(kernel_from(text), NATIVE, None)
    assert built.reports is None and built.shader.writable == (True,)


def test_the_id_depends_only_on_the_messages():
    def id_of(message):
        return build(kernel_from(f'report print "{message}" () unless false'), SIM, None).reports.id

    assert id_of("a") == id_of("a") != id_of("b")


SEARCH = f"""
    loop {{
      %at: i32 = copy %k
      {checked_load("v", "%at")}
      MEETING
      %found: bool_ = eq %w, 5
      if %found {{
        break
      }}
      %next: i32 = add %k, 1
      %k = copy %next
    }}
    store i32 $y[%i * 4], %k
"""
THROUGH_SHARED = """
    %is_last: bool_ = eq %i, 31
    store i32 $cell[0], %v if %is_last
    barrier
    %w: i32 = load i32 $cell[0] uniform
    barrier
"""
SEARCHES = {
    "free": ("", "%w: i32 = copy %v", ""),
    "before_a_barrier": ("cooperative", "%w: i32 = copy %v", "barrier"),
    "steering_barriers": ("cooperative", "%w: i32 = copy %v", "%late: bool_ = ge %k, 0\nif %late {\nbarrier\n}"),
    "with_barriers": ("cooperative", THROUGH_SHARED, ""),
    "with_shuffles": ("cooperative", "%w: i32 = shuffle %v, 0", ""),
}


@every_target
@pytest.mark.parametrize("form", SEARCHES)
def test_a_search_ends_after_an_error(target, form):
    heading, meeting, tail = SEARCHES[form]
    text = HEAD + "shared $cell: i32[1]\n%k: mut i32 = copy %i" + SEARCH.replace("MEETING", meeting) + tail
    kernel = kernel_from(text, (32,), heading and f"{heading} subgroup_size {target.subgroup_size}")
    x, y = np.zeros(100, np.int32), np.zeros(32, np.int32)
    assert isinstance(run(kernel, target, (32,), n=100, x=x, y=y).error, BoundsError)
    x[40] = 5
    assert run(kernel, target, (32,), n=100, x=x, y=y).error is None
    assert 40 in y


def test_a_loop_that_no_load_can_mislead_gets_no_vote():
    loop = "%s: mut i32 = copy %n\nloop {\nbarrier\n%h: i32 = shr %s, 1:u32\n%s = copy %h\n%z: bool_ = eq %h, 0\n"
    text = HEAD + checked_load("v", "%i") + loop + "if %z {\nbreak\n}\n}\nstore i32 $y[%i * 4], %v"
    kernel = build(kernel_from(text, heading="cooperative"), SIM, None).shader.kernel
    assert sum(isinstance(each, Op) and each.name == "barrier" for each in walk(kernel.body)) == 1


@pytest.mark.parametrize(("stop", "is_checked"), [("8", False), ("100000", True), ("%n", True)])
def test_only_long_loops_check_the_budget(stop, is_checked):
    kernel = kernel_from(HEAD + f"for %k: i32 = 0 to {stop} {{\nstore i32 $y[%i * 4], %k\n}}")
    assert (build(kernel, replace(NATIVE, traits=frozenset({"loop_budget"})), None).reports is not None) == is_checked


def test_a_wrong_subgroup_width_is_an_error():
    target = replace(NATIVE, traits=frozenset({"unpinned_subgroups"}))
    text = "buffer $y\n%v: i32 = shuffle %i, 0\nstore i32 $y[%i * 4], %v"
    built, y = build(kernel_from(text, heading="cooperative subgroup_size 32"), target, None), np.zeros(64, np.int32)
    assert launch(built, target, (64,), y=y).error is None
    assert "hardware_lane" in operation_names(built.shader.kernel.body)
    for statement in walk(built.shader.kernel.body):
        if isinstance(statement, Op) and statement.name == "hardware_width":
            statement.name, statement.args = "copy", (Const(statement.results[0].type, 16),)
    error = launch(built, target, (64,), y=y).error
    assert isinstance(error, DeviceError) and "of 16" in str(error)
