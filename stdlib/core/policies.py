"""Tuning policies: tile sizes and choices of algorithm, as one record for each algorithm and class of device."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Generic, TypeVar

from shoal.dsl.target import Target
from shoal.runtime.device.context import forget_graphs
from shoal.stdlib.core import tuned_policies

_Record = TypeVar("_Record")
BANKS = 32  # of shared memory
TABLES: dict[str, Policies[Any]] = {}  # by name, for sweeps
_FEW_REGISTERS = ("apple", "arm", "intel", "qualcomm")


def device_class(target: Target, small_vendors: Collection[str] = ()) -> str:
    """A small GPU is an integrated one, or one whose maker gives a thread fewer registers than NVIDIA and AMD do."""
    if target.kind != "gpu":
        return "cpu" if target.kind == "cpu" else "emulated"
    is_small = target.is_integrated or target.vendor in (*_FEW_REGISTERS, *small_vendors)
    return f"{'small_' if is_small else ''}{'gpu' if target.subgroup_size > 1 else 'plain_gpu'}"


class Policies(Generic[_Record]):
    """An algorithm's records, which are frozen dataclasses. A plain GPU is one without subgroups.

    `small_gpu` gives the fields that differ on a small GPU, plain or not; the large GPUs of `small_vendors` take them
    too. What `shoal bench --tune` found for a device comes on top of its class's record.
    """

    def __init__(
        self,
        name: str,
        *,
        gpu: _Record,
        cpu: _Record,
        emulated: _Record,
        plain_gpu: _Record | None = None,
        small_gpu: Mapping[str, object] | None = None,
        small_vendors: Collection[str] = (),
    ) -> None:
        self.name = name
        self._small_vendors = small_vendors
        self.records = {"gpu": gpu, "plain_gpu": plain_gpu or gpu, "cpu": cpu, "emulated": emulated}
        for large in ("gpu", "plain_gpu"):
            self.records[f"small_{large}"] = _changed(self.records[large], **small_gpu or {})
        self._overridden: Collection[str] = ()  # fields
        self._picked: dict[int, tuple[Target, _Record]] = {}  # by the target's `id`, as its hash is slow
        TABLES[name] = self

    def pick(self, target: Target) -> _Record:
        if id(target) not in self._picked:
            record = self.records[device_class(target, self._small_vendors)]
            tuned = tuned_policies.load(target).get(self.name, {})
            fields = {name: tuned[name] for name in tuned if hasattr(record, name) and name not in self._overridden}
            self._picked[id(target)] = target, _changed(record, **fields)
        return self._picked[id(target)][1]

    @contextlib.contextmanager
    def override(self, like: str | None = None, **fields: object) -> Iterator[None]:
        """Changes fields in all threads, for tests and sweeps. With `like`, every device starts from that class."""
        saved = self.records, self._overridden
        self._overridden = {*self._overridden, *(dir(self.records[like]) if like else fields)}
        self.records = {name: _changed(self.records[like or name], **fields) for name in self.records}
        self._forget()
        try:
            yield
        finally:
            self.records, self._overridden = saved
            self._forget()

    def keep(self, target: Target, fields: Mapping[str, object]) -> None:
        """Stores tuned fields for this device, in this process and later ones."""
        tuned = tuned_policies.load(target)
        tuned_policies.store(target, tuned | {self.name: tuned.get(self.name, {}) | dict(fields)})
        self._forget()

    def _forget(self) -> None:
        self._picked.clear()
        forget_graphs()


@functools.cache  # the same record each time, so that plans that are cached by record are found again
def _changed(record: Any, **fields: object) -> Any:
    return dataclasses.replace(record, **fields) if fields else record
