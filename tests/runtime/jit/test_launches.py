import math
import typing

import numpy as np
import pytest
from support.launches import bump, compilations, saxpy

import shoal
from shoal import (
    Array,
    BoundsError,
    Const,
    bool_,
    f16,
    f32,
    f64,
    global_id,
    global_size,
    group_id,
    i8,
    i32,
    i64,
    kernel,
    local_id,
    u8,
    u16,
    u32,
    u64,
)
from shoal.runtime.device.api import simulator


@kernel
def mark(x):
    x[global_id()] = 1


@kernel(group_size=4)
def number_groups(x):
    x[global_id()] = 10 * group_id() + local_id()


@kernel
def coordinates(out):
    out[global_id(0), global_id(1), global_id(2)] = 100 * global_id(0) + 10 * global_id(1) + global_id(2)


def test_exactly_that_many_threads_run(shoal_device):
    for count in (0, 1, 255, 257, 5000):
        x = shoal.zeros(5100, i32)
        bump[count](x)
        assert x.tolist() == [1] * count + [0] * (5100 - count)


def test_launches_on_three_axes(shoal_device):
    out = shoal.empty((3, 5, 7), i32)
    coordinates[out.shape](out)
    np.testing.assert_array_equal(out, np.fromfunction(lambda i, j, k: 100 * i + 10 * j + k, out.shape))


def test_whole_groups(sim_device):
    for launch in (
        number_groups[8],
        number_groups.groups[2],
        number_groups.cover[5],
        number_groups.cover[(np.int64(8),)],
    ):
        x = shoal.zeros(9, i32)
        launch(x)
        assert x.tolist() == [0, 1, 2, 3, 10, 11, 12, 13, 0]
    with pytest.raises(ValueError, match=r"number_groups\.cover\[5\]"):
        number_groups[5](x)


def test_groups_have_256_threads_unless_told(sim_device):
    @kernel
    def sizes(out):
        if global_id(0) == global_id(1) == 0:
            out[0], out[1] = global_size(0), global_size(1)

    out = np.zeros(2, np.int32)
    for launch, expected in [
        (sizes.groups[2, 3], [2, 768]),
        (sizes.options(group_size=8).cover[3, 9], [3, 16]),
        (sizes.options(group_size=(2, 4)).cover[3, 9], [4, 12]),
        (sizes.options(group_size=[2, 4])[3, 9], [3, 9]),
    ]:
        launch(out)
        assert out.tolist() == expected


@pytest.mark.parametrize(
    ("launch", "error", "message"),
    [
        (lambda x: mark[2**31 + 1](x), ValueError, "at most 2,147,483,647"),
        (lambda x: mark[2**16, 2**16](x), ValueError, "at most 2,147,483,647"),
        (lambda x: mark.groups[2**23](x), ValueError, "at most 2,147,483,647"),
        (lambda x: mark[-1](x), ValueError, "negative"),
        (lambda x: mark[4 / 2](x), TypeError, "integers"),
        (lambda x: mark[1, 1, 1, 1](x), ValueError, "three axes"),
        (lambda x: mark[1, 4](x), ValueError, "Numba"),
        (lambda x: mark(x), TypeError, r"mark\[n\]"),
        (lambda x: mark[1](), TypeError, r"mark\(\) missing 1 required positional argument: 'x'"),
        (lambda x: mark[1](x, x), TypeError, "takes 1 positional argument"),
        (lambda x: mark[1](x, y=1), TypeError, "unexpected keyword argument 'y'"),
        (lambda x: mark.options(group_size=0), ValueError, "at least 1"),
        (lambda x: mark.options(group_size=(2, 2))[4](x), ValueError, "2 axes, but the launch has 1"),
        (lambda x: mark.options(group_size=4096)[4](x), shoal.UnsupportedError, "1,?024"),
        (lambda x: kernel(64), TypeError, "by keyword"),
        (lambda x: saxpy[1](1.0, x, x), TypeError, r"x.*f32.*i32"),
        (lambda x: bump[1](x, 2**31), OverflowError, "by.*2147483648"),
        (lambda x: bump[1](x, 0.5), TypeError, "by"),
        (lambda x: bump[1](x, x[0, ...]), TypeError, "by"),
        (lambda x: bump[1](x, "1"), TypeError, "by"),
        (lambda x: bump[1]([1, 2]), TypeError, "x"),
    ],
)
def test_a_bad_launch_is_refused_and_runs_nothing(sim_device, launch, error, message):
    x = shoal.zeros(4, i32)
    bump[1](x, 0)  # so that the warm path is the one that has to notice
    with pytest.raises(error, match=message):
        launch(x)
    assert x.tolist() == [0] * 4


def test_keywords_defaults_and_rest(sim_device):
    @kernel
    def combine(out, /, a, b=20, *rest, self=300):
        out[0] = a + b + self + sum(rest)

    out = shoal.zeros(1, i32)
    for args, named, expected in [((1,), {}, 321), ((), {"a": 2, "self": 0}, 22), ((1, 2, 3, 4), {}, 310)]:
        combine[1](out, *args, **named)
        assert out[0] == expected


def test_a_kernel_in_a_class_is_a_method(sim_device):
    class Counter:
        def __init__(self):
            self.counts = shoal.zeros(2, i32)

        @kernel
        def count(self, by):
            self.counts[global_id()] += by

    first, second = Counter(), Counter()
    first.count[2](3)
    second.count.options(checked=False)[1](by=4)
    assert (first.counts.tolist(), second.counts.tolist()) == ([3, 3], [4, 0])


def test_every_kind_of_scalar_arrives(shoal_device):
    @kernel
    def take(ints, floats, a: bool_, b: i8, c: u16, d: i64, e: u32, f: u64, g: f16, h: f32, v: shoal.vec2):
        ints[0], ints[1], ints[2], ints[3], ints[4], ints[5] = i64(a), i64(b), i64(c), d, i64(e), i64(f)
        floats[0], floats[1], floats[2] = f32(g), h, v.y

    ints, floats = np.zeros(6, np.int64), np.zeros(3, np.float32)
    take[1](ints, floats, True, -128, 65535, -(2**63), 2**32 - 1, 2**64 - 1, 0.1, 1e300, shoal.vec2(1, 2))
    assert ints.tolist() == [1, -128, 65535, -(2**63), 2**32 - 1, -1]
    assert floats.tolist() == [np.float16(0.1), math.inf, 2]


def test_an_unused_parameter_still_has_to_fit(sim_device):
    @kernel
    def ignore(n: u8):
        pass

    ignore[1](255)
    with pytest.raises(OverflowError, match="256"):
        ignore[1](256)


def test_only_types_and_constants_specialise(sim_device):
    @kernel
    def put(x, value, scale: Const[int]):
        x[global_id()] = x.dtype(value * scale)

    for _ in range(2):
        for dtype, scale in [(i32, 1), (f64, 1), (i32, 2)]:
            for size in (1, 3, 700):
                x = shoal.zeros(size, dtype)
                put[size](x, size, scale)
                assert x[-1] == size * scale
    assert compilations(put) == 3


def test_closures_share_their_compilations_and_a_change_takes_effect(sim_device):
    def above(threshold):
        @kernel
        def count(x, out):
            out[0] = x[0] > threshold

        return count

    x, out = shoal.asarray([500]), shoal.zeros(1, i32)
    for threshold in range(1000):
        above(threshold)[1](x, out)
        assert out[0] == (threshold < 500)
    assert compilations(above(0)) <= 2


def test_closures_with_other_annotations_are_other_kernels(sim_device):
    def make(T):
        @kernel
        def put(out, value: T):
            out[0] = value + value

        return put

    out = shoal.zeros(1, i32)
    for T, expected in [(u8, 144), (i32, 400), (u8, 144)]:
        make(T)[1](out, 200)
        assert out[0] == expected


def test_options_are_variants(sim_device):
    assert mark.options(checked=False) is mark.options(checked=False)
    assert mark.options(group_size=8).options(fast_math=True)._cache.settings[:3] == (8, True, True)
    assert (mark.__name__, repr(mark.cover[2, 3])) == ("mark", "mark.cover[2, 3]")
    assert typing.get_args(Array[f32]) == (f32,)


def test_the_same_source_is_one_program(plain_device, monkeypatch):
    if plain_device.backend == "sim":
        pytest.skip("it runs no source")
    bump[2](shoal.zeros(2, i32))
    monkeypatch.setattr(plain_device._context.driver, "compile", None)
    x = np.zeros(2, np.int32)
    bump[2](x)
    assert x.tolist() == [1, 1]


def test_arguments_that_share_memory_share_it_in_the_kernel(sim_device):
    @kernel
    def write_then_read(a, b, out):
        a[0] = 7
        out[0] = b[0]

    for _ in range(2):
        a, b, out = (shoal.zeros(2, i32) for _ in range(3))
        write_then_read[1](a, b, out)
        assert out[0] == 0
        write_then_read[1](b, b[:1], out)
        assert out[0] == 7


def test_the_arrays_choose_the_device(sim_device):
    other = simulator()
    here, there = shoal.zeros(2), shoal.ones(2, device=other)
    saxpy[2](1.0, here, here)
    saxpy[2](1.0, np.ones(2, np.float32), there)
    assert there.tolist() == [2, 2]
    with pytest.raises(ValueError, match="two devices"):
        saxpy[2](1.0, there, here)

    class Holder:
        array = there

    @kernel
    def reach(out):
        out[0] = Holder.array[0]

    out = np.zeros(1, np.float32)
    reach[1](out)
    assert out[0] == 2
    with pytest.raises(ValueError, match="two devices"):
        reach[1](here)


def test_a_launch_without_device_arrays_follows_the_default():
    x = np.zeros(1, np.int32)
    for device in 2 * [simulator(), simulator()]:
        with device, shoal.profile() as times:
            bump[1](x)
        assert times.events[0].device is device
    assert x[0] == 4


@pytest.mark.parametrize("size", [4, 100_000])
def test_an_error_is_raised_once_at_the_next_read_back(shoal_device, size):
    x, bystander = shoal.zeros(4, i32), shoal.zeros(size, i32)
    for read_back in (bystander.numpy, shoal_device.synchronize, bystander[:0].numpy):
        bump[5](x)
        with pytest.raises(BoundsError, match=r"launches\.py"):
            read_back()
        read_back()
    x[...] = 0
    bump[4](x)
    assert x.tolist() == [1] * 4


def test_reports_are_read_only_if_something_could_have_reported(sim_device, monkeypatch):
    x, driver, reads = shoal.zeros(4, i32), sim_device._context.driver, []
    read_all = driver.read_all
    monkeypatch.setattr(driver, "read_all", lambda *args: reads.append(read_all(*args)))
    bump.options(checked=False)[4](x)
    sim_device.synchronize()
    assert not reads
    bump[4](x)
    assert (x[0], len(reads)) == (2, 1)
    sim_device.synchronize()
    assert len(reads) == 1


def test_a_race_leaves_no_reported_error_behind(sim_device):
    @kernel
    def clash(x):
        x[0] = global_id()

    x = shoal.zeros(1, i32)
    bump[2](x)
    clash[2](x)
    with pytest.raises(BoundsError):
        x.numpy()
    sim_device.synchronize()


def test_more_threads_than_one_dispatch_takes(shoal_device):
    count = 52_428_800 if shoal_device._target.kind == "gpu" else 70_000
    x = shoal.zeros(count, u8)
    mark.options(group_size=None if count > 70_000 else 1)[count](x)
    assert x.numpy().all()


def test_twelve_arrays_run_or_name_the_limit(shoal_device):
    @kernel
    def total(out, *arrays):
        out[0] = sum(array[0] for array in arrays)

    out, arrays = shoal.zeros(1, i32), [shoal.asarray([k]) for k in range(11)]
    if shoal_device.limits.max_buffers < 12:
        with pytest.raises(shoal.UnsupportedError, match=str(shoal_device.limits.max_buffers)):
            total[1](out, *arrays)
    else:
        total[1](out, *arrays)
        assert out[0] == 55


@pytest.mark.parametrize(
    ("language", "sign"), [("wgsl", "@compute"), ("opencl", "kernel"), ("glsl", "#version"), ("ir", "coordinates")]
)
def test_source_needs_no_device_and_finds_the_rank(language, sign, monkeypatch):
    monkeypatch.setenv("SHOAL_DEVICE", "none")
    assert sign in coordinates.source(language, out=np.zeros((1, 1, 1), np.int32))
    assert number_groups.groups[1].source(language, np.zeros(4)[:0].astype(np.int32))


def test_source_for_a_device_is_what_it_runs(plain_device):
    x, language = shoal.zeros(3, i32), plain_device._target.language
    with pytest.raises(ValueError, match=r"one of .*'wgsl'"):
        bump.source("hip", x)
    with pytest.raises(ValueError, match=f"runs '{language}'"):
        bump.source("glsl" if language == "wgsl" else "wgsl", x, device=plain_device)
    if language != "ir":
        with shoal.record() as step:
            bump[3](x)
        assert bump[3].source(language, x, device=plain_device) == step._recorder.commands[0].build.shader.source
