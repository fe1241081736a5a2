"""Turning what a compilation read from the host into Python that checks it all again."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from shoal.runtime.device.api import Device
from shoal.runtime.device.api import device as find_device
from shoal.runtime.jit.host_arrays import stage

if TYPE_CHECKING:
    from shoal.dsl.front.guards import ArrayUse, GuardSet


def define(header: str, body: Iterable[str], scope: dict[str, Any]) -> Callable[..., Any]:
    """The function with these lines, which can see `scope`."""
    namespace: dict[str, Any] = {}
    lines = "".join(f"\n    {line}" for statement in body for line in statement.split("\n"))
    exec(compile(f"def {header}:{lines}", "<shoal launch>", "exec"), scope, namespace)
    function: Callable[..., Any] = namespace.popitem()[1]
    return function


def host_uses(guards: GuardSet) -> list[ArrayUse]:
    return [use for use in guards.arrays if isinstance(use.given, np.ndarray)]


def guard_lines(
    guards: GuardSet, device: Device | None, scope: dict[str, Any], joins_shared: bool = False
) -> list[str]:
    """Lines that return None unless the compilation applies to `f` and `args`. They add what they need to `scope`.

    They leave buffer k's storage in `s{k}`, and any NumPy arrays, staged but not yet copied, in `staged`. With
    `joins_shared`, those that lie in the memory of one of the `Array`s are staged in its storage.
    """
    scope.update(guards.constants, device=device, default_device=find_device, stage=stage)
    lines = list(guards.lines)
    names = {use: use.path for use in guards.arrays}
    if hosted := host_uses(guards):
        given = "".join(f"{use.path}, " for use in hosted)
        beside = "".join(f"{use.path}._storage, " for use in guards.arrays if joins_shared and use not in hosted)
        lines.append(f"staged = stage(({given}), ({beside}))")
        names.update({use: f"staged[{k}]" for k, use in enumerate(hosted)})
    if device and len(hosted) == len(guards.arrays):
        lines.append("if default_device() is not device: return None")
    for number, (use, name) in enumerate(names.items()):
        scope[f"kind{number}"] = use.described._array_type
        lines += [
            f"if {name}._array_type is not kind{number}: return None",
            f"{use.path}_descriptor = {name}._descriptor",
        ]
    for number, (first, *others) in enumerate(guards.buffers.values()):
        storage = f"s{number}"
        faults = [f"{names[use]}._storage is not {storage}" for use in others]
        faults += [f"{storage} is s{earlier}" for earlier in range(number)]
        faults += [f"{storage}.device is not device"] if device and not {first, *others} <= {*hosted} else []
        lines.append(f"{storage} = {names[first]}._storage")
        lines += [f"if {' or '.join(faults)}: return None"] if faults else []
    return ["try:", *(f"    {line}" for line in lines or ["pass"]), "except Exception: return None"]


def forget_arrays(guards: GuardSet) -> None:
    """Keeps a cached compilation from holding on to the arrays that it first saw."""
    for use in guards.arrays:
        use.given = use.described = None
