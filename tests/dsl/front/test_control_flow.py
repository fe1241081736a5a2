"""Each function runs in a kernel and as plain Python, and the two have to agree."""

import math
from typing import TypeVar

import numpy as np
import pytest

from shoal import Array, global_id, i32, kernel, unroll

T = TypeVar("T")


def early_returns(a, b):
    if a < 0:
        return -1
    for k in range(a):
        for j in range(b):
            if j * k == 6:
                return k * 10 + j
            if j > k:
                break
        else:
            continue
        if k == 7:
            return 99
    return a + b


def loop_else(a, b):
    for k in range(a):
        if k * k == b:
            found = k
            break
    else:
        found = -5
    while a > 3:
        a -= 2
        if a == b:
            break
    else:
        found += 100
    return found + a


def swaps(a, b):
    if a > b:
        a, b = b, a
    c, n = 0, 0
    while n < 5:
        a, b, c = b, c, a + n
        n += 1
    return a * 10_000 + b * 100 + c


def stepped(a, b):
    total = 0
    for k in range(88, a, -abs(b) - 1):
        total += k
    for k in range(a, 20, 3):
        total = total * 3 + k
        total %= 1009
    for k in reversed(range(b)):
        total = (total * 2 + k) % 1013
    return total


def counter_after_the_loop(a, b):
    k = -7
    for k in range(a, b):  # noqa: B007
        b = 0
    return k


def many_exits(a, b):
    total = 0
    for k in unroll(20):
        if k == a:
            continue
        if k == b + 9:
            break
        if total > 150:
            return -total
        total += k
    return total


def forever(a, b):
    previous = 0
    while True:
        last = previous
        previous = a
        a -= 3
        if a < b - 5:
            break
    return last * 100 + previous


def short_circuits(a, b):
    inside = 0 < a < b <= 8
    picked = a or b
    both = a and b
    return inside + 2 * picked + 50 * both + (1000 if not (a > 2 or b > 2) else 0) + (a in (1, 4, 9))


def tuples(a, b):
    first, *middle, last = (a, b, a + b, a - b, 3)
    pair = max((a, 1), (b, 2))
    squares = [v * v for v in middle]
    table = (5, 7, 11, 13)
    indexed = sum(k * v for k, v in enumerate(reversed(squares), 1))
    return first + last + pair[1] + indexed + table[a % 4] + any(v > 50 for v in squares) + ((a, b) < (b, 3))


def run_time_sequences(a, b):
    total = sum(k * b for k in range(a)) + any(k == b for k in range(2, a)) + 2 * all(k < b for k in range(a))
    total += max(k * k % 7 for k in range(b, 12)) * 1000 + min(range(a, 15), key=lambda k: (k - b) ** 2) * 100
    for i, (u, v) in enumerate(zip(range(a), range(b, 9), strict=False), 1):
        total += i * u - v
    return total + math.prod(map(lambda k: k % 2 + 1, range(b))) + (a < float("inf"))  # noqa: C417


def closures(a, b):
    def scaled(v, by=2, *more, **named):
        return v * by + a + len(more) + shift(**named)

    def shift(amount=0):
        return amount

    before = scaled(b)
    a += 1
    return before * 100 + scaled(b, 3, 0, 0, amount=4) + (lambda v=a: v)() + (c := a * 2) + c


def one_name_two_types(a, b):
    t = (a, b)
    for k in range(3):
        t = k + a
        b += t
    return b


FUNCTIONS = (
    early_returns,
    loop_else,
    swaps,
    stepped,
    counter_after_the_loop,
    many_exits,
    forever,
    short_circuits,
    tuples,
    run_time_sequences,
    closures,
    one_name_two_types,
)
PAIRS = np.array([(a, b) for a in range(-2, 14) for b in range(-2, 11)], i32)


@kernel
def run_all(pairs, out):
    i = global_id()
    for k, function in enumerate(FUNCTIONS):
        out[i, k] = function(pairs[i, 0], pairs[i, 1])


def test_kernels_agree_with_python(shoal_device):
    out = np.zeros((len(PAIRS), len(FUNCTIONS)), i32)
    run_all[len(PAIRS)](PAIRS, out)
    for k, function in enumerate(FUNCTIONS):
        assert out[:, k].tolist() == [function(*pair) for pair in PAIRS.tolist()], function.__name__


def test_each_operand_runs_once_and_in_order(shoal_device):
    @kernel
    def effects(log, x, out):
        def note(tag, result):
            log[0] = log[0] * 10 + tag
            return result

        x[note(1, 2)] += note(2, 5)
        x[note(4, 0)] = note(3, 7)
        out[0] = note(5, x[0] > 0) or note(9, True)
        out[1] = note(6, 1) < note(7, x[1]) < note(9, 3)
        i = len(x)
        out[2] = i < len(x) and x[i] > 0
        out[3] = any(x[k] == 5 for k in unroll(2, 6))

    log, x, out = np.zeros(1, i32), np.zeros(3, i32), np.zeros(4, i32)
    effects[1](log, x, out)
    assert (log[0], x.tolist(), out.tolist()) == (1234567, [7, 0, 5], [1, 0, 0, 1])


def test_loops_and_folds_over_arrays(shoal_device):
    @kernel
    def rows(m: Array[T], out):
        row = m[global_id()]
        for k, v in enumerate(reversed(row)):
            out[global_id(), 0] += T(k) * v
        out[global_id(), 1] = sum(row) + 100 * max(row) + sum(a * b for a, b in zip(row, m[0], strict=True))

    m, out = np.arange(6, dtype=i32).reshape(2, 3), np.zeros((2, 2), i32)
    rows[2](m, out)
    assert out.tolist() == [[1, 3 + 200 + 5], [10, 12 + 500 + 14]]
    with pytest.raises(ValueError, match="max of an empty sequence"):
        rows[2](m[:, :0], out)


@pytest.mark.parametrize(
    ("start", "stop", "step"),
    [(88, -1, -8), (2**31 - 10, 2**31 - 1, 7), (-(2**31) + 9, -(2**31), -5), (-(2**31), 2**31 - 1, 2**30), (5, 5, 1)],
)
def test_ranges_stop_without_overflow(shoal_device, start, stop, step):
    @kernel
    def walk(start, stop, step, out):
        for k in range(start, stop, step):
            out[0] += 1
            out[1] = k

    out, expected = np.zeros(2, i32), range(start, stop, step)
    walk[1](start, stop, step, out)
    assert out.tolist() == [len(expected), expected[-1] if expected else 0]
    with pytest.raises(ValueError, match="step can't be zero"):
        walk[1](start, stop, 0, out)
