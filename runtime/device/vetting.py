"""Vetting a driver that the tests have never run on: a few short checks, when it is first opened.

A feature that fails is dropped, and a driver that fails without any is refused. The verdict is kept on disk, under the
driver's version, as JSON: `version`, and `failures`, which lists each check that failed and how, in order.
"""

from __future__ import annotations

import contextvars
import json
import os
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from shoal.backends.interface import Adapter
from shoal.backends.workarounds.detection import is_tested_driver
from shoal.dsl.diagnostics import DeviceError
from shoal.dsl.target import Limits, Target
from shoal.runtime.device import upcalls

if TYPE_CHECKING:
    from shoal.runtime.device.api import Device

VERDICT_VERSION = 1

Failure = tuple[str, str]  # a check's name, and what it found


class RefusedDriverError(DeviceError):
    """A driver failed a check that no feature can be dropped for."""


def _without(*names: str) -> Callable[[Target], Target]:
    return lambda target: replace(target, features=target.features - {*names}, traits=target.traits - {*names})


def _without_subgroups(target: Target) -> Target:
    bare = _without("subgroups", "matrix", "required_subgroup_size", "unpinned_subgroups", "wider_subgroups")(target)
    return replace(bare, subgroup_size=1, tile_shapes=())


def _with_small_groups(target: Target) -> Target:
    size = min(target.limits.max_group_size, Limits().max_group_size)
    return replace(target, limits=replace(target.limits, max_group_size=size))


# The checks in order, each with what a device that fails it goes without, and the target that it then has.
CHECKS: dict[str, tuple[str, Callable[[Target], Target]]] = {
    "fills": ("", _without()),
    "barriers": ("", _without()),
    "atomics": ("native float atomics", _without("atomic_f32_add", "shared_atomic_f32_add")),
    "64-bit atomics": ("64-bit atomics", _without("atomic_i64", "shared_atomic_i64")),
    "largest group": (f"groups of over {Limits().max_group_size} threads", _with_small_groups),
    "subgroups": ("subgroups", _without_subgroups),
    "scan": ("subgroups", _without_subgroups),
}


def vetted_target(adapter: Adapter, target: Target, device_with: Callable[[Target], Device]) -> Target:
    """The target, less what the driver gets wrong. SHOAL_CHECK_DRIVER is 0 to trust every driver, or 1 for none."""
    setting = os.environ.get("SHOAL_CHECK_DRIVER")
    if not adapter.driver or setting == "0" or (setting != "1" and is_tested_driver(adapter.name, adapter.driver)):
        return target
    for check, fault in _verdict(adapter, target, device_with):
        feature, remedy = CHECKS[check]
        finding = f"its driver ({adapter.driver}) failed the check of {check}: {fault}"
        if remedy(target) == target:
            raise RefusedDriverError(f"{finding}. SHOAL_CHECK_DRIVER=0 uses it anyway.")
        target = remedy(target)
        warnings.warn(f"Shoal uses {adapter.name} without {feature}, as {finding}", RuntimeWarning, stacklevel=2)
    return target


def _verdict(adapter: Adapter, target: Target, device_with: Callable[[Target], Device]) -> list[Failure]:
    from shoal.runtime.device.disk_cache import DRIVERS

    key = json.dumps([adapter.name, adapter.driver, target.language, sorted(target.features | target.traits), *CHECKS])
    if (stored := DRIVERS.get(key)) and (record := json.loads(stored))["version"] == VERDICT_VERSION:
        return [(check, fault) for check, fault in record["failures"]]
    # An empty context keeps the checks out of the caller's `record` and `profile`.
    failures = contextvars.Context().run(_run_checks, target, device_with)
    DRIVERS.put(key, json.dumps({"version": VERDICT_VERSION, "failures": failures}).encode())
    return failures


def _run_checks(target: Target, device_with: Callable[[Target], Device]) -> list[Failure]:
    """A check that fails runs again once its feature is dropped."""
    failures = []
    for check, (_, remedy) in CHECKS.items():
        while fault := upcalls.run_driver_check(check, device_with(target)):
            failures.append((check, fault))
            if remedy(target) == target:
                return failures
            target = remedy(target)
    return failures
