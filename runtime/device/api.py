"""Devices, and which one is the default."""

from __future__ import annotations

import atexit
import functools
import os
import sys
import threading
import warnings
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from shoal.backends.interface import Place
from shoal.backends.registry import BACKENDS
from shoal.dsl.diagnostics import DeviceError
from shoal.dsl.target import Limits, Target
from shoal.runtime.device import discovery, installed_gpus
from shoal.runtime.device.context import FORKED, DeviceContext
from shoal.runtime.device.discovery import AdapterId
from shoal.runtime.device.error_buffer import ErrorBuffer
from shoal.runtime.device.hooks import active_hooks, hook_stack
from shoal.runtime.device.memory_pool import Storage, size_class
from shoal.runtime.device.source_stamp import prefetch_source_stamp
from shoal.runtime.device.vetting import RefusedDriverError, vetted_target


class Device:
    """Somewhere to keep arrays and run kernels. Get one from `device` or `devices`; `with` makes it the default."""

    __slots__ = ("__weakref__", "_backend", "_context", "_error_buffer", "_name", "_spec", "_target")

    def __init__(self, backend: str, name: str, spec: str, context: DeviceContext, target: Target) -> None:
        self._backend = backend
        self._name = name
        self._spec = spec
        self._context = context
        self._target = target
        self._error_buffer = ErrorBuffer(context)

    @property
    def backend(self) -> str:
        """One of "vulkan", "opencl", "webgpu", "cuda" and "sim"."""
        return self._backend

    @property
    def name(self) -> str:
        return self._name

    @property
    def features(self) -> frozenset[str]:
        return self._target.features

    @property
    def limits(self) -> Limits:
        return self._target.limits

    def synchronize(self) -> None:
        """Waits for everything launched, and raises the first error that any of it found."""
        for hook in active_hooks() if hook_stack.get() else ():
            hook.waited()
        with self._context.lock:
            if self._context.deferred:
                self._context.deferred.flush()
            self._error_buffer.synchronize()
            self._context.release_deferred()

    def trim(self) -> None:
        """Gives the memory of dropped arrays back to the driver, rather than keep it for new ones. This waits."""
        with self._context.lock:
            self._context.deferred.flush()  # which lets go of their operands
            self._context.trim()
            self._error_buffer.synchronize()

    def __enter__(self) -> Device:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *error: object) -> None:
        # A suspended generator may leave its block after others have been entered.
        entered = _entered.get()
        if self in entered:
            position = len(entered) - 1 - entered[::-1].index(self)
            _entered.set(entered[:position] + entered[position + 1 :])

    def __str__(self) -> str:
        return self._spec

    def __repr__(self) -> str:
        return f"<Device {self._spec}: {self._name}>"

    def __reduce__(self) -> tuple[object, ...]:
        return device, (self._spec,)

    def _require_room(self, size: int) -> None:
        """Refuses an array that no buffer could hold."""
        if size > (limit := self._target.limits.max_array_bytes):
            raise MemoryError(f"an array of {size:,} bytes is above limits.max_array_bytes of {self}, {limit:,}")

    def _storage_size(self, size: int) -> int:
        """The size of the buffer for that many bytes."""
        rounded, limit = size_class(size), self._target.limits.max_array_bytes
        if rounded > limit:
            self._require_room(size)
            rounded = limit
        return rounded

    def _allocate(self, size: int) -> Storage:
        storage = self._context.allocate(self, self._storage_size(size))
        if hook_stack.get():
            for hook in active_hooks():
                storage = hook.stand_in(storage)
                hook.allocated(storage, size)
        return storage


DeviceLike: TypeAlias = Device | str | None

_entered: ContextVar[tuple[Device, ...]] = ContextVar("shoal_devices", default=())
_opening = threading.RLock()
_opened: dict[tuple[AdapterId, str], Device] = {}
_failures: dict[AdapterId, str] = {}
_refused: set[AdapterId] = set()  # those among the failures whose driver gives wrong results
_by_spec: dict[str, Device] = {}  # the best device is under ""


def device(spec: DeviceLike = None) -> Device:
    """The device that `spec` names, such as "vulkan", "opencl:1", "vulkan:nvidia" or "webgpu+portable".

    With none, the default: that of the innermost `with`, else `SHOAL_DEVICE`, else the best. A device that has been
    lost is opened anew.
    """
    if type(spec) is Device:
        return spec
    if spec is None:
        if entered := _entered.get():
            return entered[-1]
        spec = os.environ.get("SHOAL_DEVICE", "")
    elif not isinstance(spec, str):
        raise TypeError(f"a device is given as a Device or a string such as 'vulkan', not {type(spec).__name__}")
    if spec not in _by_spec:
        with _opening:
            if spec not in _by_spec:
                _by_spec[spec] = _first_usable(*discovery.parse(spec)) if spec else _best()
    found = _by_spec[spec]
    if found._context.driver.is_lost:
        with _opening:
            found = _by_spec[spec] = _first_usable(*discovery.parse(str(found)))
    return found


def chosen_device() -> Device | None:
    """The default, if a `with` or `SHOAL_DEVICE` names it."""
    return device() if _entered.get() or os.environ.get("SHOAL_DEVICE") else None


@functools.cache
def device_at(place: Place) -> Device | None:
    """The device that runs in place on other libraries' tensors there, if there is one."""
    with _opening, suppress(DeviceError):
        return _first_usable([found for found in discovery.adapter_ids("cuda") if found.adapter.place == place])
    return None


def devices() -> list[Device]:
    """Every usable device, best first."""
    usable = []
    with _opening:
        for adapter_id in _all_adapters():
            with suppress(DeviceError):
                usable.append(_open(adapter_id))
    return usable


def missing_backends() -> dict[str, str]:
    """For each backend that has no usable device, the reason and what to install."""
    reasons = {}
    for backend in BACKENDS:
        try:
            device(backend)
        except DeviceError as error:
            reasons[backend] = str(error)
    return reasons


def simulator(
    target: Target | None = None,
    *,
    subgroup_size: int | None = None,
    shuffle_seed: int | None = None,
    sanitize: bool = True,
) -> Device:
    """A new simulated device, for tests. With a real device's target, it runs fully lowered code."""
    from shoal.backends.sim.driver import DEFAULT_TARGET, SimDriver

    target = target or DEFAULT_TARGET
    if target.kind != "sim":
        target = replace(target, traits=target.traits | {"interprets_ir"})
    if subgroup_size is not None:
        target = replace(target, subgroup_size=subgroup_size)
    driver = SimDriver(target, sanitize=sanitize, shuffle_seed=shuffle_seed)
    spec = "sim+portable" if target.is_portable else "sim"
    return Device("sim", "NumPy simulator", spec, DeviceContext(driver), target)


def _all_adapters() -> list[AdapterId]:
    found = [adapter_id for backend in BACKENDS for adapter_id in discovery.adapter_ids(backend)]
    return sorted(found, key=lambda adapter_id: discovery.rank(adapter_id.adapter))


def _best() -> Device:
    if discovery.lost_to_fork():
        raise DeviceError(FORKED)
    try:  # nothing outranks a discrete GPU on the first backend, so the others need not load
        unbeatable = [p for p in discovery.adapter_ids(next(iter(BACKENDS))) if discovery.rank(p.adapter) == (0, False)]
        return _first_usable(unbeatable)
    except DeviceError:
        best = _first_usable(_all_adapters())
    if best._target.kind != "gpu" and not _refused and (vendors := installed_gpus.installed_vendors()):
        warnings.warn(
            f"Shoal is running on {best.name}, not on a GPU. SHOAL_DEVICE={best} silences this, and `shoal devices` "
            "says more." + "".join(f"\n  {installed_gpus.advice(vendor)}" for vendor in vendors),
            RuntimeWarning,
            stacklevel=3,
        )
    elif best.backend == "sim":
        reasons = "".join(f"\n  {reason}" for reason in missing_backends().values())
        warnings.warn(
            f"Shoal found no driver, so kernels run on its slow simulator. SHOAL_DEVICE=sim silences this.{reasons}",
            RuntimeWarning,
            stacklevel=3,
        )
    return best


def _first_usable(candidates: list[AdapterId], variant: str = "") -> Device:
    reasons = []
    for adapter_id in candidates:
        try:
            return _open(adapter_id, variant)
        except DeviceError as error:
            reasons.append(str(error))
    raise DeviceError("; ".join(reasons))


def _open(adapter_id: AdapterId, variant: str = "") -> Device:
    """The one `Device` for an adapter and a variant, opened on first use. The caller holds `_opening`."""
    if (adapter_id, variant) not in _opened or _opened[adapter_id, variant]._context.driver.is_lost:
        _opened[adapter_id, variant] = _variant(_open(adapter_id), variant) if variant else _open_driver(adapter_id)
        atexit.unregister(_drain)
        atexit.register(_drain)  # again, so that it runs before the exit handlers of the driver just loaded
    if _opened[adapter_id, variant]._context.is_inherited:
        raise DeviceError(FORKED)
    return _opened[adapter_id, variant]


def _variant(plain: Device, variant: str) -> Device:
    """The same adapter with another target: "portable", or the simulator's "subgroups=N"."""
    width = variant.partition("=")[2]
    target = replace(plain._target, subgroup_size=int(width)) if width else plain._target.portable()
    # The simulator keeps pending errors in its driver, so its variants can't share one.
    context = simulator(target)._context if plain.backend == "sim" else plain._context
    return Device(plain.backend, plain.name, f"{plain}+{variant}", context, target)


def _open_driver(adapter_id: AdapterId) -> Device:
    adapter = adapter_id.adapter
    if adapter_id in _failures:
        raise DeviceError(_failures[adapter_id])
    if adapter.kind != "sim":
        prefetch_source_stamp()
    try:
        context = DeviceContext(adapter.open())
        spec = f"{adapter_id.backend}:{adapter_id.number}" if adapter_id.number else adapter_id.backend
        device_with = partial(Device, adapter_id.backend, adapter.name, spec, context)
        return device_with(vetted_target(adapter, context.driver.target, device_with))
    except Warning:  # one that the user has made an error
        raise
    except Exception as error:  # a broken driver can fail in any way
        reason = f"{adapter_id.backend} can't open {adapter.name}: {discovery.explain(error)}"
        if (adapter_id, "") not in _opened:  # a device that was lost may yet come back
            _failures[adapter_id] = reason
        if isinstance(error, RefusedDriverError):
            _refused.add(adapter_id)
            warnings.warn(f"Shoal passes over a device. {reason}", RuntimeWarning, stacklevel=2)
        raise DeviceError(reason) from None


def _drain() -> None:
    """At exit, waits for every device, as some drivers crash otherwise, and shows what kernels last reported."""
    for opened in list(_opened.values()):
        if opened._context.is_inherited or opened._context.driver.is_lost:
            continue
        try:
            opened._context.lock.acquire()  # for good, so that daemon threads launch nothing more
            errors = opened._error_buffer.drain()
            opened._context.release_deferred()
        except KeyboardInterrupt:
            return
        except Exception as failure:
            errors = [failure]
        for error in errors:
            print(f"Shoal: a kernel on {opened} failed unnoticed. {type(error).__name__}: {error}", file=sys.stderr)


def _after_fork() -> None:
    global _opening
    _opening = threading.RLock()
    _by_spec.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
