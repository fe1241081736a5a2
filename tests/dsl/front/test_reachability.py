"""The walker finds every array that a compilation reads, so the library never overwrites one too soon."""

import collections
import operator
import types

import numpy as np
import pytest

import shoal
from shoal import i32, view
from shoal.dsl.front.entry import infer_result
from shoal.dsl.scalars import I32
from shoal.stdlib.core.captured_arrays import reachable_arrays

pytestmark = pytest.mark.usefixtures("sim_device")

N = 600  # more than one group
LAST = N - 1


def inherited(table):
    class Parent:
        data = table

    class Child(Parent):
        pass

    return lambda i: Child.data[LAST - i]


def on_the_metaclass(table):
    cls = type("Meta", (type,), {"data": table})("Holder", (), {})
    return lambda i: cls.data[LAST - i]


def on_a_function(table):
    def holder():
        pass

    holder.data = table
    return lambda i: holder.data[LAST - i]


def by_a_computed_name(table):
    cls, get = type("Holder", (), {"data": table}), operator.attrgetter("data")
    return lambda i: get(cls)[LAST - i]


def in_a_read_only_mapping(table):
    tables = types.MappingProxyType({"data": table})
    return lambda i: tables["data"][LAST - i]


def in_a_deque(table):
    tables = collections.deque([table])
    return lambda i: tables[0][LAST - i]


def mirror_of(table):
    @shoal.struct
    class Mirror:
        at: i32

        def __neg__(self):
            return table[LAST - self.at]

    return Mirror


def through_an_operator(table):
    mirror = mirror_of(table)
    return lambda i: -mirror(i)


@pytest.mark.parametrize(
    "reversing",
    [
        inherited,
        on_the_metaclass,
        on_a_function,
        by_a_computed_name,
        in_a_read_only_mapping,
        in_a_deque,
        through_an_operator,
    ],
)
def test_out_may_be_an_array_that_the_function_captures(reversing):
    table = shoal.asarray(np.arange(N, dtype=np.int32))
    function = reversing(table)
    _, guards = infer_result(function, [I32], table.device._target, None)
    assert [id(array) for array in reachable_arrays([function])] == [id(use.given) for use in guards.arrays]
    shoal.transform(view.iota(N), function, out=table)
    assert table.tolist() == list(range(N))[::-1]


def test_out_may_be_an_array_that_the_elements_capture():
    table = shoal.asarray(np.arange(N, dtype=np.int32))
    mirror = mirror_of(table)
    mirrors = shoal.transform(view.iota(N), lambda i: mirror(i))
    shoal.transform(mirrors, lambda item: -item, out=table)
    assert table.tolist() == list(range(N))[::-1]


@pytest.mark.parametrize("reversing", [inherited, on_the_metaclass, on_a_function, through_an_operator])
def test_compare_gives_each_device_its_own_copy_of_a_capture(reversing):
    function = reversing(shoal.asarray(np.arange(N, dtype=np.int32)))
    shoal.compare(lambda: shoal.transform(view.iota(N), function), devices="sim+portable").check()
