"""Background builds: a launch at a new size uses the shader at hand, while a thread makes the one that suits it.

That is allowed only for kernels whose results can't depend on the choice.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable

from shoal.backends.optimize.launch_policy import policy_for
from shoal.dsl.ir.nodes import Access, Atom, For, Kernel, Loop, Memory, Op
from shoal.dsl.ir.walk import walk
from shoal.dsl.target import Target
from shoal.runtime.device.api import Device
from shoal.runtime.device.context import DeviceContext
from shoal.runtime.device.hooks import active_hooks
from shoal.runtime.jit.build_queue import build_later

# These give one of their operands, or a value that has only one right answer.
_EXACT = frozenset({"copy", "select", "neg", "abs", "copysign", "min", "max", "cast", "bitcast"})
_EXACT |= {"floor", "ceil", "trunc", "rint"}


def has_one_rounding(kernel: Kernel) -> bool:
    """Whether no rounded float reaches further arithmetic but through `opaque`, so a driver has nothing to fuse."""
    rounded: set[Atom | Memory] = set()
    statements = list(walk(kernel.body))
    has_loops = any(isinstance(each, Loop | For) for each in statements)
    while True:
        count = len(rounded)
        for each in statements:
            if isinstance(each, Access):
                if not rounded.isdisjoint(each.args):
                    rounded.add(each.memory)
                if each.memory in rounded:
                    rounded.update(each.results)
            elif (
                isinstance(each, Op) and each.name != "opaque" and any(result.type.is_float for result in each.results)
            ):
                is_fed = not rounded.isdisjoint(each.args)
                if is_fed and each.name not in _EXACT:
                    return False
                if is_fed or each.name not in _EXACT:
                    rounded.update(each.results)
        if not has_loops or count == len(rounded):  # else a loop may carry one back
            return not kernel.fast_math


def may_stand_in(target: Target) -> bool:
    """A recording would keep a stand-in, and a profile would time it. Cached graphs are dropped later."""
    return policy_for(target).builds_in_background and all(hook.is_capturing for hook in active_hooks())


def is_built(context: DeviceContext, key: Hashable, prepare: Callable[[], Callable[[], None]]) -> bool:
    """Whether the build for this key is done. The first call gets it from `prepare`, for the background."""

    def job(build: Callable[[], None]) -> None:
        build()
        with context.lock:
            context.library_builds[key] = True
            context.graphs.clear()

    if key not in context.library_builds:
        build = prepare()
        context.library_builds[key] = False
        build_later(functools.partial(job, build))
    return context.library_builds[key]


def needs_stand_in(
    device: Device, key: Hashable, stand_in_key: Hashable, prepare: Callable[[], Callable[[], None]]
) -> bool:
    """Whether to launch the stand-in, as it is built and the kernel for `key` isn't. If not, launch that one."""
    context = device._context
    if context.library_builds.get(stand_in_key) and may_stand_in(device._target):
        return not is_built(context, key, prepare)
    context.library_builds[key] = True
    return False
