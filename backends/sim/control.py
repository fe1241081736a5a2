"""Branches and loops, which narrow the set of active lanes and restore it afterwards."""

from __future__ import annotations

from shoal.backends.sim.batch import Frame, LaneMask, Step
from shoal.backends.sim.watchdog import FIRST_CHECK, Watchdog


def _run(steps: list[Step], frame: Frame) -> bool:
    for step in steps:  # noqa: SIM110 (a generator would slow every statement)
        if step(frame):
            return True
    return False


def break_step(frame: Frame) -> bool:
    return True


def if_step(condition: int, then: list[Step], otherwise: list[Step]) -> Step:
    def step(frame: Frame) -> bool:
        batch = frame[0]
        before = batch.active
        taken = before.where(frame[condition])
        if taken is before:
            return _run(then, frame)
        if taken is None:
            return _run(otherwise, frame)

        batch.active = taken
        first = None if _run(then, frame) else batch.active
        if first is taken and not otherwise:
            batch.active = before
            return False
        others = LaneMask(~taken.mask if before.mask is None else before.mask ^ taken.mask, before.count - taken.count)
        batch.active = others
        second = None if _run(otherwise, frame) else batch.active

        if first is taken and second is others:
            batch.active = before
        elif first and second:
            batch.active = LaneMask(first.mask | second.mask, first.count + second.count)
        elif first or second:
            batch.active = first or second
        else:
            return True
        return False

    return step


def loop_step(body: list[Step], watchdog: Watchdog) -> Step:
    def step(frame: Frame) -> None:
        batch = frame[0]
        before = batch.active
        wait, checks = FIRST_CHECK, None
        while not _run(body, frame):
            wait -= 1
            if not wait:
                checks = checks or watchdog.checks(frame)
                wait = next(checks)
        batch.active = before

    return step


def for_step(counter: int, start: int, stop: int, body: list[Step]) -> Step:
    def step(frame: Frame) -> None:
        batch = frame[0]
        before = batch.active
        value, limit = frame[start], frame[stop]
        one = value.dtype.type(1)
        while remaining := batch.active.where(value < limit):
            batch.active = remaining
            frame[counter] = value
            if _run(body, frame):
                break
            value = value + one
        batch.active = before

    return step
