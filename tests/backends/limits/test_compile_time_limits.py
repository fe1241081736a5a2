"""A few lines that describe an enormous value or kernel are refused, with the cause."""

import math

import pytest
from support.samples import THOROUGH
from support.sources import kernel_of

import shoal
from shoal import CompileError, i32

pytestmark = pytest.mark.usefixtures("sim_device")
slow = pytest.mark.skipif(not THOROUGH, reason="takes seconds")

TOO_MANY_ITEMS, TOO_LONG, TOO_LARGE = "over 400,000 items", "limited to 1,048,576", "the result is too large"
TOO_MUCH_WORK = "limit of 400,000 operations"


def doubled(value, times=40, kind=tuple):
    for _ in range(times):
        value = kind((value, value))
    return value


def repeated(line, first="x[0]"):
    return f"a = {first}\nfor _ in unroll(40):\n    {line}"


def chain(first, link, length=30):
    return "\n".join([first, *(link.format(this=k + 1, last=k) for k in range(length))])


def run(body, before="", **names):
    x = shoal.ones(1, i32)
    kernel_of("x", body, before, math=math, **names)[1](x)
    return x.item()


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (repeated("a = (a, a)", "x[0]" if THOROUGH else "()"), TOO_MANY_ITEMS),
        (repeated("a = [a] * 64", "vec4(1)"), TOO_MANY_ITEMS),
        (repeated("a = [a for _ in range(64)]", "()"), TOO_MANY_ITEMS),
        (repeated("a = (*a, *a, *a, *a)", "(1,)"), TOO_MANY_ITEMS),
        (repeated("a = (lambda *rest: rest)(a, a, a, a)", "()"), TOO_MANY_ITEMS),
        (repeated("a = tuple(zip(a, a, a, a))", "((),)"), TOO_MANY_ITEMS),
        (repeated("a = a + a", "'a'"), TOO_LONG),
        (repeated("a = f'{a}{a}'"), TOO_LONG),
        (repeated("a = a.replace('a', a)", "'aa'"), TOO_LONG),
        ("print(f'{x[0]:9999999999}')", TOO_LONG),
        ("print('{:9999999999}'.format(1))", TOO_LONG),
        ("print('a'.ljust(10**10))", TOO_LONG),
        ("print('a' * 10**10)", "doesn't work on 'a'"),
        ("a = (0,) * 10**9", "limited to 4096 items"),
        ("x[0] = 2 ** 10**9", TOO_LARGE),
        ("x[0] = 1 << 10**10", TOO_LARGE),
        ("x[0] = math.factorial(10**9)", TOO_LARGE),
        ("x[0] = math.comb(10**9, 10**8)", TOO_LARGE),
        ("x[0] = 10**5000", "an integer of 16,610 bits doesn't fit in i32"),
        ("a = local(i32, 10**5000)", "can't have the shape"),
        ("x[0] = sum(range(10**12))", "at most 4096 iterations"),
        ("x[0] = " + "-" * 600 + "x[0]", "nests too deeply"),
        pytest.param("a = [1 for i in range(4096) for j in range(4096) if False]", TOO_MUCH_WORK, marks=slow),
        pytest.param("for i in unroll(4096):\n    for j in unroll(4096):\n        pass", TOO_MUCH_WORK, marks=slow),
    ],
    ids=lambda text: text[-40:],
)
def test_an_enormous_value_is_refused(body, cause):
    with pytest.raises(CompileError, match=cause):
        run(body)


def test_large_values_within_the_limits_work():
    assert run("a = x[0]\nfor _ in unroll(12):\n    a = (a, a)\nx[0] += a" + "[1]" * 12) == 2
    assert run("x[0] = math.factorial(1000) % 1009 + math.comb(10**9, 1)") == math.factorial(1000) % 1009 + 10**9
    assert run("x[0] = round(5, -10**9)") == 0
    assert run("x[0] = table[19][19]", table=[list(range(20))] * 20) == 19


@pytest.mark.parametrize("kind", [tuple, list])
def test_an_enormous_capture_is_refused(kind):
    with pytest.raises(CompileError, match=f"nest has {TOO_MANY_ITEMS}"):
        run("x[0] = len(nest)", nest=doubled(1, kind=kind))


@pytest.mark.parametrize("parameter", ["nest", "nest: Const[tuple]", "nest: vec2"])
def test_an_enormous_argument_is_refused(parameter):
    with pytest.raises(CompileError, match=TOO_MANY_ITEMS):
        kernel_of(parameter, "pass")[1](doubled(1))


def test_an_enormous_struct_is_refused():
    with pytest.raises(CompileError, match=f"S18 has {TOO_MANY_ITEMS}"):
        run("a = S30()", chain("S0 = i32", "@struct\nclass S{this}:\n    a: S{last}\n    b: S{last}"))


@pytest.mark.parametrize(
    ("link", "cause"),
    [
        ("def h{this}(v): return h{last}((v, v))", TOO_MANY_ITEMS),
        pytest.param("def h{this}(v): return h{last}(v) + h{last}(v + 1)", TOO_MUCH_WORK, marks=slow),
        pytest.param("h{this} = lambda v: h{last}(h{last}(v))", TOO_MUCH_WORK, marks=slow),
    ],
)
def test_helpers_that_double_at_each_level_are_refused(link, cause):
    with pytest.raises(CompileError, match=cause):
        run("x[0] = h30(x[0])", chain("h0 = lambda v: v", link))
