"""Enumerations, `match`, and variables that a loop is the first to set: each as Python itself runs it."""

import enum

import numpy as np
import pytest

from shoal import CompileError, global_id, i32, kernel


class Phase(enum.Enum):
    SOLID = 1
    LIQUID = 2
    GAS = 5


class Level(enum.IntEnum):
    LOW = 0
    HIGH = 3


def by_name(n):
    level = Level.HIGH if n > 2 else Level["LOW"]
    total = Phase["GAS"].value + Level(3) + len(Phase.SOLID.name) + sum(phase.value for phase in Phase)
    return total + level.value + 10 * (level is Level.HIGH) + 100 * (Level(n // 3 % 2 * 3) is not Level.LOW)


def warmer(phase):
    match phase:
        case Phase.SOLID:
            return Phase.LIQUID
        case Phase.LIQUID | Phase.GAS:
            return Phase.GAS


def state_machine(n):
    phase = Phase(n % 2 + 1)
    for _ in range(n // 3):
        phase = warmer(phase)
    return phase.value + 10 * (phase is Phase.GAS) + 100 * (phase != Phase.SOLID) + 1000 * (phase in (Phase.LIQUID,))


def integers(n):
    other = -1
    match n:
        case 0 | 1:
            result = 5
        case Level.HIGH:
            result = 6
        case other if other % 2 == 0:
            result = other * 10
        case _:
            result = 0
    match n % 2, n > 3:
        case 1, True:
            result += 100
        case parity, False:
            result += 1000 * parity
    return result + other


def first_set_in_a_loop(n):
    total = 0
    for k in range(4):
        before, pair = total, (k, n)
        total += n
        if total > 10:
            break
    for step in range(9, 0, -2):
        last = step * n
    return before + 100 * k + pair[1] + last


@pytest.mark.parametrize("function", [by_name, state_machine, integers, first_set_in_a_loop])
def test_kernels_agree_with_python(plain_device, function):
    @kernel
    def apply(out):
        out[global_id()] = function(global_id())

    out = np.zeros(8, i32)
    apply[8](out)
    assert out.tolist() == [function(n) for n in range(8)]


def may_not_run(n):
    for k in range(n):
        last = k
    return last


def may_break_first(n):
    for k in range(3):
        if k == n:
            break
        last = k
    return last


def may_continue_first(n):
    for k in range(3):
        if k < n:
            continue
        last = k
    return last


@pytest.mark.parametrize("function", [may_not_run, may_break_first, may_continue_first])
def test_a_variable_that_a_loop_may_leave_unset_is_refused(sim_device, function):
    with pytest.raises(CompileError, match="last is not set on every path"):
        kernel(lambda: print(function(global_id())))[1]()


def test_a_value_that_no_member_has_is_reported(sim_device):
    with pytest.raises(ValueError, match="0 is not a valid Phase"):
        kernel(lambda x: print(Phase(x[0]).value))[1](np.zeros(1, i32))
