"""A task or a copied context can outlive the `with` block that it was made in."""

import asyncio
import contextvars

import shoal
from shoal.runtime.device.api import simulator


def test_a_task_that_runs_after_the_block_is_not_recorded(sim_device):
    x = shoal.zeros(4)

    async def later():
        return (x + 1).tolist()

    async def main():
        with shoal.record() as step:
            x.__iadd__(1)
            task = asyncio.create_task(later())
        return step, await task

    step, values = asyncio.run(main())
    assert (step.launches, values) == (1, [2] * 4)


def test_a_copied_context_keeps_its_device_and_only_the_profiles_that_are_still_open(sim_device):
    x, inner_device = shoal.zeros(4), simulator()
    with shoal.profile() as outer:
        with shoal.profile() as inner, inner_device:
            context = contextvars.copy_context()
            assert context.run(shoal.device) is inner_device
        with inner:  # entering it again doesn't bring the copy back in
            context.run(x.__iadd__, 1)
        assert context.run(shoal.device) is inner_device  # a task's arrays never change device midway
    context.run(x.__iadd__, 1)
    assert (outer.launches, inner.launches, inner.bytes_allocated) == (1, 0, 0)


def test_a_generator_ends_its_own_blocks_and_no_others(sim_device):
    first, second = simulator(), simulator()

    def steps():
        with first, shoal.record():
            yield

    suspended = steps()
    next(suspended)
    with second:
        suspended.close()
        assert shoal.device() is second
    assert shoal.device() is sim_device
    assert shoal.ones(1).item() == 1
