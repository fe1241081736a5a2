"""The simulator on IR text: its results, what it reports, and what it doesn't."""

import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.drivers import Blobs, kernel_of, pack, run, shader_of, upload

from shoal.backends.sim.atomics import apply_atomic
from shoal.backends.sim.driver import DEFAULT_TARGET, SimDriver
from shoal.dsl.diagnostics import BoundsError, DeviceError, RaceError, Span
from shoal.dsl.ir.nodes import Breakpoint

HEAD = "buffer $x\nshared $tile: i32[64]\n%other: i32 = xor %lid, 32\n%near: i32 = xor %lid, 1\n"
_LEADER = "%leads: bool_ = eq %lid, 0\nif %leads {{\n{}\n}}\n"


def simulate(body, groups=1, width=32, **options):
    driver = SimDriver(replace(DEFAULT_TARGET, subgroup_size=width), **options)
    kernel = kernel_of(HEAD + body, heading=f"cooperative subgroup_size {width}")
    return run(driver, kernel, np.zeros(64 * groups, np.int32), groups=groups)[0]


def test_threads_leave_a_loop_each_at_its_own_time():
    body = """%n: mut i32 = copy %i
        %steps: mut i32 = copy 0
        loop {
          %0: bool_ = le %n, 1
          if %0 {
            break
          }
          %1: i32 = and %n, 1
          %2: bool_ = eq %1, 0
          if %2 {
            %3: i32 = shr %n, 1:u32
            %n = copy %3
          } else {
            %4: i32 = mul %n, 3
            %5: i32 = add %4, 1
            %n = copy %5
          }
          %6: i32 = add %steps, 1
          %steps = copy %6
        }
        store i32 $x[%i * 4], %steps"""

    def steps(n):
        return 0 if n <= 1 else 1 + steps(3 * n + 1 if n % 2 else n // 2)

    assert simulate(body, groups=3).tolist() == list(map(steps, range(192)))


@pytest.mark.parametrize("width", [1, 4, 32])
def test_subgroup_operations_at_any_width(width):
    lanes = np.arange(64).reshape(-1, width)
    odd_mask = sum(1 << lane for lane in range(1, width, 2))
    for text, wanted in {
        "subgroup_inclusive_sum %v": lanes.cumsum(1),
        "subgroup_sum %v": lanes.sum(1).repeat(width),
        f"shuffle %v, {width - 1}": lanes[:, -1].repeat(width),
        "ballot %odd": lanes % 2 if width == 1 else np.full(64, odd_mask),
    }.items():
        body = f"%v: u32 = cast %i\n%0: i32 = and %i, 1\n%odd: bool_ = ne %0, 0\n%r: u32 = {text}\n"
        assert simulate(body + "store u32 $x[%i * 4], %r", width=width).view("u4").tolist() == wanted.ravel().tolist()


_ATOMICS = {
    "atomic_add": lambda old, value: old + value,
    "atomic_min": min,
    "atomic_max": max,
    "atomic_xor": lambda old, value: old ^ value,
    "atomic_exchange": lambda old, value: value,
    "atomic_cas": lambda old, expected, value: value if old == expected else old,
}


@given(st.sampled_from(list(_ATOMICS)), st.lists(st.tuples(*[st.integers(0, 2)] * 3), min_size=1, max_size=40))
def test_atomics_are_as_if_taken_one_lane_at_a_time(kind, lanes):
    arity, model, olds = 1 + (kind == "atomic_cas"), [0, 1, 2], []
    for cell, *args in lanes:
        olds.append(model[cell])
        model[cell] = _ATOMICS[kind](model[cell], *args[:arity])
    memory, (cells, *args) = np.arange(3, dtype=np.int32), np.array(lanes, np.int32).T
    assert apply_atomic(kind, memory, cells.astype(np.int64), args[:arity], len(lanes), True).tolist() == olds
    assert memory.tolist() == model


_INDICES = {"own": lambda g, t: 8 * g + t, "near": lambda g, t: 8 * g + (t ^ 1), "far": lambda g, t: 8 * g + (t ^ 4)}
_INDICES |= {"foreign": lambda g, t: (8 * g + t) ^ 8, "first": lambda g, t: 8 * g}
_STEPS = st.sampled_from(["barrier", "subgroup_barrier"]) | st.tuples(
    st.sampled_from(["load", "store", "atomic_add", "atomic_load"]),
    st.sampled_from(["own", "own", *_INDICES]),
    st.sampled_from([1, 2, 8]),
)


def has_race(steps):
    """By comparing every pair of accesses, for two groups of eight threads in subgroups of four."""
    accesses = [
        (position, group, thread, step[0], _INDICES[step[1]](group, thread))
        for position, step in enumerate(steps)
        if isinstance(step, tuple)
        for group in range(2)
        for thread in range(step[2])
    ]
    for k, (early, g, t, kind, cell) in enumerate(accesses):
        for late, h, u, other, other_cell in accesses[k + 1 :]:
            between = steps[early:late]
            is_ordered = g == h and (t == u or "barrier" in between or ("subgroup_barrier" in between and t ^ u < 4))
            writes = any(not name.endswith("load") for name in (kind, other))
            if cell == other_cell and writes and {kind, other} & {"load", "store"} and not is_ordered:
                return True
    return False


@settings(max_examples=300)
@given(st.lists(_STEPS, min_size=2, max_size=6))
def test_a_race_is_reported_exactly_when_there_is_one(steps):
    lines = ["buffer $x", "%own: i32 = copy %i", "%near: i32 = xor %i, 1", "%far: i32 = xor %i, 4"]
    lines += ["%foreign: i32 = xor %i, 8", "%first_: i32 = copy %base"]
    for k, step in enumerate(steps):
        if isinstance(step, str):
            lines.append(step)
            continue
        kind, index, threads = step
        access = f"{kind} i32 $x[%{index.replace('first', 'first_')} * 4]{'' if kind.endswith('load') else ', 1'}"
        lines += [
            f"%c{k}: bool_ = lt %lid, {threads}",
            f"{'' if kind == 'store' else f'%r{k}: i32 = '}{access} if %c{k}",
        ]
    kernel = kernel_of("\n".join(lines), group_size=8, heading="cooperative subgroup_size 4")
    try:
        run(SimDriver(), kernel, np.zeros(16, np.int32), groups=2)
    except RaceError:
        assert has_race(steps)
    else:
        assert not has_race(steps)


@pytest.mark.parametrize(
    ("between", "index", "races"),
    [
        ("", "near", True),
        ("subgroup_barrier", "near", False),
        ("subgroup_barrier", "other", True),
        ("barrier", "other", False),
    ],
)
def test_races_in_shared_memory(between, index, races):
    body = f"store i32 $tile[%lid], %i\n{between}\n%v: i32 = load i32 $tile[%{index}]\nstore i32 $x[%i * 4], %v"
    if races:
        with pytest.raises(RaceError, match=r"data race on shared tile\[\d+\]"):
            simulate(body, groups=2)
    else:
        assert simulate(body, groups=2).tolist() == [i ^ {"near": 1, "other": 32}[index] for i in range(128)]


def test_a_race_between_distant_groups_names_both_threads_and_both_lines():
    kernel = kernel_of(
        "buffer $x\n%a: bool_ = eq %i, 3\n%b: bool_ = eq %i, 40000\nstore i32 $x[0 + 8], 1 if %a\n"
        "%v: i32 = load i32 $x[0 + 8] if %b"
    )
    kernel.body[-2].span, kernel.body[-1].span = Span("k.py", 5, line="x[2] = 1"), Span("k.py", 6, line="v = x[2]")
    with pytest.raises(RaceError, match=r"(?s)x\[2\].*write by thread 3\b.*line 5.*read by thread 40000\b.*line 6"):
        run(SimDriver(), kernel, np.zeros(4, np.int32), groups=700)


def test_neighbouring_bytes_do_not_race_but_a_word_over_them_does():
    stores = "store u8 $x[%i * 1], %i\n"
    assert simulate(stores).view(np.uint8)[:64].tolist() == list(range(64))
    with pytest.raises(RaceError):
        simulate(stores + "%v: i32 = load i32 $x[%i * 4]")


def test_a_memory_order_never_invents_a_race():
    body = "%a: bool_ = eq %i, 0\nstore i32 $x[0], 7 if %a\natomic_store i32 $x[0 + 4], 1 if %a order release\n"
    body += "%f: i32 = atomic_load i32 $x[0 + 4] order acquire\n%set: bool_ = eq %f, 1\n"
    body += "%v: i32 = load i32 $x[0] if %set\n%b: bool_ = eq %i, 100\nstore i32 $x[0 + 8], %v if %b"
    assert simulate(body, groups=2)[2] == 7


def test_uninitialised_memory():
    with pytest.raises(RaceError, match=r"uninitialised memory at shared tile\[1\]"):
        simulate(_LEADER.format("store i32 $tile[0], 1") + "barrier\n%v: i32 = load i32 $tile[%lid]")
    driver = SimDriver()
    program = driver.compile(shader_of(kernel_of("buffer $x\n%v: i32 = load i32 $x[%i * 4]"), driver.target), Blobs())
    buffer = upload(driver, np.zeros(64, np.int32))
    driver.recycle(buffer)
    driver.clear(buffer, 0, 40)
    program.launch((1, 1, 1), [buffer], pack())
    with pytest.raises(RaceError, match=r"uninitialised memory at x\[10\]"):
        driver.synchronize()
    driver.synchronize()


def test_a_target_without_narrow_storage_may_fill_a_word_by_bytes():
    driver = SimDriver(DEFAULT_TARGET.portable())
    kernel = kernel_of("buffer $x\n%a: u32 = atomic_and u32 $x[0], 0:u32\n%b: u32 = atomic_or u32 $x[0], 9:u32", 1)
    buffer, word = driver.allocate(16), np.zeros(1, np.uint32)
    driver.compile(shader_of(kernel, driver.target), Blobs()).launch((1, 1, 1), [buffer], pack())
    driver.read(buffer, 0, word.data)
    assert word[0] == 9


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ("store i32 $x[%i * 4 + 4], 1", BoundsError, "byte 256, outside its 256 bytes, by thread 63"),
        ("store i32 $x[%i * 2], 1", BoundsError, "isn't a multiple of 4"),
        ("store i32 $x[%i * 4], 1, 2", BoundsError, "isn't a multiple of 8"),
        ("store i32 $tile[-1], 1", BoundsError, "index -1"),
        (_LEADER.format("barrier"), DeviceError, "only some threads of a group reach a barrier"),
        (_LEADER.format("%b: u32 = ballot true"), DeviceError, "only some threads of a subgroup"),
        ("%u: i32 = subgroup_uniform %i", DeviceError, "the same throughout a subgroup"),
        (
            "%spins: mut i32 = copy 0\nloop {\n%0: i32 = add %spins, 1\n%spins = copy %0\n"
            "%1: i32 = atomic_load i32 $x[0]\n%2: bool_ = ne %1, 0\nif %2 {\nbreak\n}\n}",
            DeviceError,
            "can make no progress",
        ),
    ],
)
def test_faults(body, error, message):
    with pytest.raises(error, match=message):
        simulate(body)


def test_a_long_loop_that_counts_in_memory_is_progress():
    body = "loop {\n%0: i32 = atomic_add i32 $x[%i * 4], 1\n%1: bool_ = eq %0, 999\nif %1 {\nbreak\n}\n}"
    assert set(simulate(body)) == {1000}


def test_shuffled_groups_run_in_another_order_that_repeats():
    body = _LEADER.format("%ticket: i32 = atomic_add i32 $x[0 + 4], 1\nstore i32 $x[%i * 4], %ticket")
    first, again = (simulate(body, groups=20, shuffle_seed=1)[::64].tolist() for _ in range(2))
    assert first == again != sorted(first) == simulate(body, groups=20)[::64].tolist()


@pytest.mark.parametrize(("thread", "wanted"), [("", list(range(64))), ("5", 5)])
def test_a_breakpoint_shows_the_kernels_line_and_variables(monkeypatch, thread, wanted):
    stops = []

    def hook():
        frame = sys._getframe(1)
        stops.append((frame.f_code.co_filename, frame.f_lineno, frame.f_globals["i"].tolist()))

    monkeypatch.setattr(sys, "breakpointhook", hook)
    monkeypatch.setenv("SHOAL_BREAK_THREAD", thread)
    monkeypatch.delenv("PYTHONBREAKPOINT", raising=False)
    kernel = kernel_of("")
    kernel.body.append(Breakpoint((kernel.axes[0].thread,), {"i": lambda values: values[0]}, Span("k.py", 12)))
    run(SimDriver(), kernel)
    assert stops == [("k.py", 12, wanted)]
