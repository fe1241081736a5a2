"""What a kernel reads from the host is looked at again on every launch."""

import dataclasses
import functools
import types
from typing import NamedTuple

import numpy as np
import pytest

import shoal
from shoal import Array, Const, f32, global_id, i32, kernel, local, unroll, vec2

SCALE = 2


@pytest.fixture(autouse=True)
def on_the_simulator():
    with shoal.device("sim"):
        yield


@pytest.fixture
def compilations(monkeypatch):
    from shoal.dsl.front import entry

    seen, inline = [], entry.inline
    monkeypatch.setattr(entry, "inline", lambda *args: seen.append(1) or inline(*args))
    return seen


@kernel
def evaluate(function, out):
    out[0] = function()


def result(function):
    out = np.zeros(1, f32)
    evaluate[1](function, out)
    return out[0]


def helper():
    return SCALE


def test_globals_helpers_and_shadowed_builtins(monkeypatch):
    def read():
        return abs(helper())

    assert result(read) == 2
    monkeypatch.setitem(globals(), "SCALE", -3)
    assert result(read) == 3
    monkeypatch.setitem(globals(), "SCALE", 0.5)
    assert result(read) == 0.5
    monkeypatch.setitem(globals(), "helper", lambda: -7)
    assert result(read) == 7
    monkeypatch.setitem(globals(), "abs", lambda v: v)
    assert result(read) == -7


def test_whatever_is_read_from_a_capture():
    class Limits(NamedTuple):
        low: float
        high: float

    @dataclasses.dataclass
    class Settings:
        gain: float

        def amplified(self, v):
            return self.gain * v

        __call__ = amplified

    settings, options, table = Settings(2.0), {"bias": 1}, list(range(20))
    space = types.SimpleNamespace(limits=Limits(0, 10), v=vec2(1, 2), array=np.array([5.0], f32))

    def read():
        return (
            settings.amplified(1)
            + settings(1)
            + options["bias"]
            + table[12]
            + sum(space.limits[:1])
            + (space.limits.high + space.v.y + space.array[0] + options.get("other", 0))
        )

    changes = [
        lambda: setattr(settings, "gain", 3.0),
        lambda: options.update(bias=5),
        lambda: options.update(other=2),
        lambda: table.reverse(),
        lambda: setattr(space, "limits", Limits(1, 20)),
        lambda: setattr(space.v, "y", 9),
        lambda: space.array.fill(6),
        lambda: setattr(space, "array", np.array([1, 2], i32)),
    ]
    for change in [lambda: None, *changes, *changes]:
        change()
        assert result(read) == read()


def test_a_changing_number_compiles_at_most_twice(compilations):
    for t in range(1000):
        assert result(lambda: f32(global_id() + 1) * (t + 1) + (global_id() > t)) == t + 1  # noqa: B023
    assert len(compilations) == 2


def test_a_changing_number_that_is_needed_at_compile_time():
    for n in (2, 3, 4, 3):
        assert result(lambda: sum(k for k in unroll(n)) + len(local(f32, n))) == sum(range(n)) + n  # noqa: B023


def test_signed_zeros_and_nans_are_told_apart():
    for value in (0.0, -0.0, float("nan"), 0.0):
        assert result(lambda: value).tobytes() == f32(value).tobytes()  # noqa: B023


def test_defaults_partials_and_decorators():
    def twice(function):
        @functools.wraps(function)
        def wrapper(*args, **named):
            return 2 * function(*args, **named)

        return wrapper

    @twice
    @twice
    @functools.cache
    def line(x, slope=3, *, offset=1):
        return slope * x + offset

    for x in (1, 2):
        assert result(functools.partial(line, x, offset=x)) == 16 * x
        assert result(lambda x=x: line(x)) == 4 * (3 * x + 1)


def test_scalars_never_recompile_and_consts_do(compilations):
    @kernel
    def fill(out, value: f32, count: Const[int], unannotated=0):
        for k in unroll(count):
            out[k] = value + unannotated

    out = np.zeros(3, f32)
    for value, count in [(1, 1), (2.5, 1), (np.float64(4), 1), (3, 2)]:
        fill[1](out, value, count, count)
        assert out[count - 1] == value + count
    assert len(compilations) == 2


def test_kernels_from_one_factory_keep_their_own_annotations():
    def make(dtype):
        @kernel
        def halve(x: "Array[dtype]", v: dtype):
            x[0] = v // 2

        return halve

    whole, real = np.zeros(1, i32), np.zeros(1, f32)
    make(i32)[1](whole, 5)
    make(f32)[1](real, 7.5)
    assert (whole[0], real[0]) == (2, 3)
    with pytest.raises(TypeError, match=r"x must be an array of f32, not of i32"):
        make(f32)[1](whole, 1.0)
