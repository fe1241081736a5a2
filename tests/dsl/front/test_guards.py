"""Guards notice changes to classes and code, keep no arrays alive, and have one fingerprint in every process."""

import builtins
import gc
import weakref

import numpy as np
import pytest
from support.processes import run_python

import shoal
from shoal import i32, kernel, view
from shoal.dsl.front.access_paths import FUNCTION
from shoal.dsl.front.fingerprints import fingerprint
from shoal.dsl.front.guards import GuardSet, Predicate

pytestmark = pytest.mark.usefixtures("sim_device")


def result(launch, *args, **named):
    out = np.zeros(1, i32)
    launch[1](out, *args, **named)
    return out[0]


def test_a_special_method_that_is_added_after_a_launch():
    @shoal.struct
    class Total:
        value: i32

        def __add__(self, other):
            return Total(self.value + other)

    @kernel
    def accumulate(out):
        total = Total(1)
        total += 2
        out[0] = total.value + 100 * (total == Total(3))

    assert result(accumulate) == 103
    Total.__iadd__ = lambda self, other: Total(self.value - other)
    assert result(accumulate) == -1
    Total.__eq__ = lambda self, other: self.value < other.value
    assert result(accumulate) == 99
    del Total.__iadd__
    assert result(accumulate) == 3


def test_code_that_is_replaced_brings_its_own_signature():
    def difference(out, a, b):
        out[0] = a - b

    def swapped(out, b, a):
        out[0] = 10 * a - b

    def longer(out, a, b, c=100):
        out[0] = a + b + c

    launch = kernel(difference)
    assert result(launch, a=5, b=2) == 3
    difference.__code__ = swapped.__code__
    assert result(launch, a=5, b=2) == 48
    difference.__code__, difference.__defaults__ = longer.__code__, longer.__defaults__
    assert result(launch, 5, 2) == 107


def test_a_helpers_code_is_replaced():
    def helper():
        return 1

    @kernel
    def call(out):
        out[0] = helper()

    assert result(call) == 1
    helper.__code__ = (lambda: 2).__code__
    assert result(call) == 2


def test_a_builtin_that_the_program_defines(monkeypatch):
    @kernel
    def read(out):
        out[0] = INJECTED  # noqa: F821

    for value in (1, 2):
        monkeypatch.setattr(builtins, "INJECTED", value, raising=False)
        assert result(read) == value


def through_a_class(table):
    class Holder:
        data = table

    return lambda i: Holder.data[i]


def through_a_callable_object(table):
    offset = 0

    class Lookup:
        def __call__(self, i):
            return table[i + offset]

    return Lookup()


@kernel
def apply(out, function, index):
    out[0] = function(index)


@pytest.mark.parametrize("lookup", [through_a_class, through_a_callable_object, lambda table: lambda i: table[i]])
@pytest.mark.parametrize("use", [lambda f: result(apply, f, 1), lambda f: shoal.transform(view.iota(2), f).tolist()[1]])
def test_cached_kernels_keep_no_captured_array_alive(lookup, use):
    tables = []
    for number in range(2):
        table = np.full(2, number, i32)
        assert use(lookup(table)) == number
        tables.append(weakref.ref(table))
    del table
    gc.collect()
    assert [table() for table in tables] == [None, None]


FINGERPRINTS = """
    import math, numpy as np, shoal
    from shoal import Array, Const, f32, f64, kernel, vec2
    from shoal.dsl.front.fingerprints import fingerprint
    from shoal.runtime.jit.autotune_timing import BoundLaunch

    SCALE, Wide = 2, f32

    @shoal.struct
    class Pair:
        a: f32
        def __neg__(self):
            return self.a * SCALE

    def helper(v: "Wide"):
        return -Pair(f32(v)) + math.sqrt(SCALE)

    @kernel
    def k(out: Array[f32], x, shift: vec2, mode: Const[str]):
        out[0] = helper(x[0]) + shift.x + len(mode)

    def show(*args):
        print(fingerprint(BoundLaunch(k[1], args).compile()[0].guards))

    with shoal.device("sim"):
        a, b = shoal.zeros(4, f32), shoal.zeros(4, f32)
        show(a, b, vec2(1, 2), "on")
        show(shoal.zeros(9, f32), a, vec2(3, 4), "on")
        show(a, a, vec2(1, 2), "on")
        show(a, b[::2], vec2(1, 2), "on")
        show(a, np.zeros(4, f32), vec2(1, 2), "on")
        show(a, shoal.view.map(b, lambda v: v + 1), vec2(1, 2), "on")
        show(a, shoal.view.map(b, lambda v: v + 2), vec2(1, 2), "on")
        show(a, b, vec2(1, 2), "off")
        for SCALE, Wide in ((3, f32), (3.0, f32), (2, f64)):
            show(a, b, vec2(1, 2), "on")
"""


def test_a_fingerprint_is_the_same_in_another_process_and_folder_and_differs_with_what_is_compiled(
    tmp_path, monkeypatch
):
    outputs = []
    for seed in "12":
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        (tmp_path / seed).mkdir()
        outputs.append(run_python(tmp_path / seed, FINGERPRINTS).split())
    assert outputs[0] == outputs[1]
    first, with_other_data, *others = outputs[0]
    assert first == with_other_data
    assert len({first, *others} - {"None"}) == 10


def test_a_guard_on_an_object_with_no_name_has_no_fingerprint():
    guards = GuardSet(None, None)
    guards.require(FUNCTION.attribute("mode"), Predicate.IS, np.float32)
    assert fingerprint(guards)
    guards.require(FUNCTION.attribute("marker"), Predicate.IS, object())
    assert fingerprint(guards) is None
