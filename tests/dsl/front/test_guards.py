"""Guards notice changes to classes and code, and keep no arrays alive."""

import builtins
import gc
import weakref

import numpy as np
import pytest

import shoal
from shoal import i32, kernel, view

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
