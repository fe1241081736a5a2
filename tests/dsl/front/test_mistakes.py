"""What the common mistakes are told. In each body, the line to blame ends with "#"."""

import math
import random
import textwrap

import numpy as np
import pytest

import shoal

PRELUDE = """\
from shoal import *
import shoal

@shoal.struct
class Point:
    x: f32

def factorial(n):
    return n * factorial(n - 1) if n else 1

@kernel
def other(x):
    pass

@kernel
def mistaken(x, m, n, u):
    i = global_id()
"""

MISTAKES = [
    ("x[i] = x + 1  #", "+ doesn't work on an array and 1", "index the array, as in x[i]"),
    ("x[i / 2] = 1  #", "an index must be an integer, not a value of type f32", "divide with //"),
    ("m[i] = 0  #", "this leaves 1 of the axes of m without an index", "give every index"),
    ("x[i, 0] = 0  #", "x has 1 axis, but 2 indices", ""),
    ("u[i] = x[i]  #", "a value of type f32 isn't converted to u32 implicitly", "truncate with u32(...)"),
    ("u[i] = u[i] + i  #", "u32 and i32 have no common type", "cast one of them"),
    ("u[i] = i + 2**31  #", "2147483648 doesn't fit in i32", "i64(x)"),
    ("if i:\n    y = 1\nx[i] = y  #", "y is not set on every path that leads here", "give it a value before"),
    ("for k in range(n):\n    y = k\nx[i] = y  #", "y is not set on every path", "give it a value before"),
    ("y = i\nif n:\n    y = x[i]\nx[i] = y  #", "y is a value of type f32 on one path and", "give it one type"),
    ("y = i\nwhile y < 9:  #\n    y = y * 1.5", "y is a value of type i32 on one path and", "give it one type"),
    ("y += 1  #", "y is read before it is assigned", "set it first"),
    ("x[i] = missing  #", "missing is not defined", "import or define it"),
    ("return x[i]  #", "a kernel can't return a value", "write it into an array"),
    ("x[i] = shoal.sum(x)  #", "shoal.sum works on whole arrays from the host", "group collectives"),
    ("x[i] = reduce(x, add)  #", "shoal.reduce works on whole arrays from the host", "before or after the launch"),
    ("y = np.zeros(3)  #", "zeros isn't available in kernels", "local(dtype, n)"),
    ("x[i] = random.random()  #", "random isn't available in kernels", "shoal.random.uniform"),
    ("x[i] = np.random.rand()  #", "rand isn't available in kernels", "shoal.random.uniform"),
    ("other(x)  #", "a kernel can't call or launch a kernel", "helpers are plain functions"),
    ("y = [0, 0]\ny.append(1)  #", "a tuple of 2 has no attribute append", "local(dtype, n)"),
    ("y = {1: 2}  #", "dicts and sets can't be made in a kernel", "use a tuple"),
    ("try:  #\n    pass\nexcept ValueError:\n    pass", "kernels have no exceptions", "assert"),
    ("raise ValueError  #", "kernels have no exceptions", "assert"),
    ("import math  #", "kernels can't import", "import at the top"),
    ("y = shared(f32, n)  #", "the shape of a shared array must be known at compile time", "Const[int]"),
    ("y = shared(256, f32)  #", "shared takes a type first, not 256", "shared(f32, shape)"),
    ("y = local(f32, 10**6)  #", "a local array is limited to 16,384 bytes", "a row for each thread"),
    ("for k in unroll(n):  #\n    pass", "a bound of unroll", "Const[int]"),
    ("for k in unroll(10**9):  #\n    pass", "at most 4096 iterations can be unrolled", "over range"),
    ("for k in range(n / 2):  #\n    pass", "range needs integers", "divide with //"),
    ("while True:  #\n    i += 1", "this loop never ends", "break or return"),
    ("atomic.add(x[i], 0, 1)  #", "atomic.add takes an array and an index", "atomic.add(x, i, ...)"),
    ("atomic.add(x[i], 1)  #", "in a kernel, add doesn't take (a value of type f32, 1)", ""),
    ("barrier  #", "this names a function without calling it", "write barrier()"),
    ("if x[i] > 0 & x[i] < 1:  #\n    pass", "& needs integers or booleans, not f32", "parentheses"),
    ("if vec2(i, i) == vec2(0):  #\n    pass", "is neither true nor false", "any(...) or all(...)"),
    ("x[i] = Point(1).y  #", "a value of type Point has no attribute y", "its fields are x"),
    ("x[i] = x.sum()  #", "an array has no attribute sum", "its methods are for the host"),
    ("x[i] = x(i)  #", "an array can't be called", "square brackets"),
    ("x[i] = math.factorial(i)  #", "an argument of factorial must be known at compile time", ""),
    ("x[i] = i ** -1  #", "an integer can't be raised to a negative power", "f32(x)"),
    ("x[i] = 1 / 0  #", "at compile time, this raised ZeroDivisionError", ""),
]

DIVERGENT = [
    "if i < n:  # cause\n    barrier()  #",
    "if i >= n:  # cause\n    return\nbarrier()  #",
    "for k in range(i):  # cause\n    barrier()  #",
    "for k in range(n):\n    barrier()  #\n    if x[i] > k:  # cause\n        break",
    "for k in range(n):\n    if i == k:  # cause\n        continue\n    barrier()  #",
    "k = 0\nif i:\n    k = 1\nif k:  # cause\n    barrier()  #",
    "k = 0\nwhile k < n:  # cause\n    barrier()  #\n    k += i",
    "x[i] = 1\nif x[0]:  # cause\n    barrier()  #",
    "if subgroup.id() == 0:  # cause\n    barrier()  #",
    "if subgroup.lane() == 0:  # cause\n    y = subgroup.shuffle(i, 0)  #",
    "if local_id():  # cause\n    x[i] = group.reduce(i, add)  #",
    "for k in range(n):\n    if i == k:  # cause\n        return\nbarrier()  #",
]

UNIFORM = [
    "if group_id() < n:\n    barrier()",
    "if u[group_id()] > len(x):\n    return\nbarrier()",
    "for k in range(i):\n    if k == n:\n        break\nbarrier()",
    "while group.reduce(i, add) > n:\n    barrier()\n    i -= 1",
    "if group.broadcast(i, 0):\n    barrier()",
    "if subgroup.id() == 0:\n    x[i] = subgroup.reduce(i, add)",
    "while subgroup.any(i > 0):\n    i = subgroup.shuffle_up(i, 1) - 1",
    "def clamp(v):\n    if v < 0:\n        return 0\n    return v\nx[i] = clamp(i - n)\nbarrier()",
]


def compile_body(body, device=None):
    text = PRELUDE + textwrap.indent(body, "    ")
    mistaken = shoal.from_source(text, {"np": np, "math": math, "random": random})
    arrays = np.zeros(4, np.float32), np.zeros((2, 2), np.float32), 3, np.zeros(4, np.uint32)
    return mistaken.cover[4].source("ir", *arrays, device=device)


def failure(body, device=None):
    with pytest.raises(shoal.CompileError) as caught:
        compile_body(body, device)
    lines = (PRELUDE + body).splitlines()
    return caught.value, {line.partition("  #")[2]: k for k, line in enumerate(lines, 1) if "  #" in line}


@pytest.mark.parametrize(("body", "message", "hint"), MISTAKES)
def test_a_mistake_is_explained_at_its_line(body, message, hint):
    error, marked = failure(body)
    assert message in error.message
    assert hint in error.hint
    assert error.lineno == marked[""]


@pytest.mark.parametrize("device", [None, "sim"])
@pytest.mark.parametrize("body", DIVERGENT)
def test_a_divergent_barrier_shows_its_condition(body, device):
    error, marked = failure(body, device)
    assert f"line {marked[' cause']}," in error.message
    assert error.lineno == marked[""]


@pytest.mark.parametrize("device", [None, "sim"])
@pytest.mark.parametrize("body", UNIFORM)
def test_uniform_conditions_are_accepted(body, device):
    assert "cooperative" in compile_body(body, device)


def test_the_whole_text_of_an_error():
    error, _ = failure("x[i] = 1 + factorial(n)")
    assert str(error).replace(error.filename, "FILE") == textwrap.dedent(
        """\
        factorial calls itself, and kernels have no recursion
          File "FILE", line 9, in factorial
            return n * factorial(n - 1) if n else 1
                       ^^^^^^^^^^^^^^^^
        called from
          File "FILE", line 18, in mistaken
            x[i] = 1 + factorial(n)
                       ^^^^^^^^^^^^
        hint: write it as a loop, or mark it @intrinsics.recursive if its depth is known at compile time"""
    )


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("".join(f"{' ' * depth}if i > {depth}:\n" for depth in range(60)) + " " * 60 + "pass", "nest more than 48"),
        ("for a in unroll(4096):\n    for b in unroll(4096):\n        pass", "limit of 400,000 operations"),
    ],
)
def test_limits(body, message):
    assert message in failure(body)[0].message


def test_long_expressions_compile():
    assert compile_body("x[i] = " + " + ".join(["x[0]"] * 600)).count(" add ") >= 599
