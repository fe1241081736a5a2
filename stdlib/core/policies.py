"""Tuning policies: tile sizes and choices of algorithm, as one record for each algorithm and class of device."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

from shoal.dsl.target import Target
from shoal.runtime.device.context import forget_graphs

_Record = TypeVar("_Record")
TABLES: dict[str, Policies[Any]] = {}  # by name, for sweeps


def device_class(target: Target) -> str:
    if target.kind == "gpu":
        return "gpu" if target.subgroup_size > 1 else "plain_gpu"
    return "cpu" if target.kind == "cpu" else "emulated"


class Policies(Generic[_Record]):
    """An algorithm's records, which are frozen dataclasses. `plain_gpu` is for GPUs without subgroups."""

    def __init__(
        self, name: str, *, gpu: _Record, cpu: _Record, emulated: _Record, plain_gpu: _Record | None = None
    ) -> None:
        self.records = {"gpu": gpu, "plain_gpu": plain_gpu or gpu, "cpu": cpu, "emulated": emulated}
        TABLES[name] = self

    def pick(self, target: Target) -> _Record:
        return self.records[device_class(target)]

    @contextlib.contextmanager
    def override(self, like: str | None = None, **fields: object) -> Iterator[None]:
        """Changes fields in all threads, for tests and sweeps. With `like`, every device starts from that class."""
        saved = self.records
        self.records = {name: _changed(saved[like or name], **fields) for name in saved}
        forget_graphs()
        try:
            yield
        finally:
            self.records = saved
            forget_graphs()


@functools.cache  # the same record each time, so that plans that are cached by record are found again
def _changed(record: Any, **fields: object) -> Any:
    return dataclasses.replace(record, **fields)
