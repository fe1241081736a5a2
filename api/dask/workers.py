"""Getting functions to workers, and workers to devices."""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from shoal.dask.tasks import DEVICE_LOCK
from shoal.runtime.device.api import device
from shoal.runtime.serialization.pickler import packed

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class _BySource:
    """Holds bytes, since the scheduler unpickles a task and pickles it again."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._data = packed(function)
        self.__name__ = getattr(function, "__name__", "function")

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        with DEVICE_LOCK:
            return pickle.loads(self._data)(*args, **named)


def by_source(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """The function as source, with all that it refers to as that is now, for `client.submit` or `map_blocks`.

    Dask sends bytecode, from which the lambdas and helpers that the function gives to Shoal can't be compiled.
    """
    return _BySource(function)


def assign_devices(client: Any, specs: Sequence[str]) -> None:
    """Makes `specs[k % len(specs)]` the default device of the worker named `k`, after a restart too."""
    from distributed import WorkerPlugin

    if isinstance(specs, str) or not specs:
        raise ValueError(f"specs lists a device for each worker, as in ['vulkan:0', 'vulkan:1'], and is not {specs!r}")
    names = [str(spec) for spec in specs]

    class Assignment(WorkerPlugin):  # type: ignore[misc]
        def setup(self, worker: Any) -> None:
            _adopt(names, str(worker.name))

    client.register_plugin(Assignment(), name="shoal-devices")


def _adopt(specs: list[str], worker: str) -> None:
    if not worker.isdecimal():
        raise ValueError(f"worker {worker} isn't named by a number: start it with --name, or with SHOAL_DEVICE set")
    spec = specs[int(worker) % len(specs)]
    device(spec)  # so that one that is unavailable fails now
    os.environ["SHOAL_DEVICE"] = spec
