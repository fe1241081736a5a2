"""Finding the devices that could be opened."""

import os
import re
from typing import NamedTuple

from shoal.backends.interface import Adapter
from shoal.backends.registry import BACKENDS
from shoal.dsl.diagnostics import DeviceError
from shoal.runtime.device.context import FORKED

_KINDS = ("gpu", "cpu", "software", "sim")
_SPEC = re.compile(r"\s*([a-z]+)(?::(.+?))?(?:\+(portable|subgroups=.*?))?\s*")
_WIDTHS = {f"subgroups={width}" for width in (1, 2, 4, 8, 16, 32)}

_listed: dict[str, list[Adapter] | str] = {}  # a backend's adapters, or why it has none


class AdapterId(NamedTuple):
    """An adapter, by its backend and its position among that backend's."""

    backend: str
    number: int

    @property
    def adapter(self) -> Adapter:
        return adapters(self.backend)[self.number]


def adapters(backend: str) -> list[Adapter]:
    """Best first. This loads the backend's driver, and no other."""
    if backend not in _listed:
        try:
            found = BACKENDS[backend].adapters()
            _listed[backend] = sorted(found, key=rank) or "its driver lists no device"
        except Exception as error:  # a broken driver can fail in any way
            _listed[backend] = explain(error)
    listed = _listed[backend]
    if isinstance(listed, str):
        raise DeviceError(f"{backend} is unavailable: {listed}")
    return listed


def explain(error: Exception) -> str:
    return str(error) if isinstance(error, DeviceError) else f"{type(error).__name__}: {error}"


def rank(adapter: Adapter) -> tuple[int, int]:
    """A sort key that puts discrete GPUs first, then integrated ones, CPUs, software renderers and the simulator."""
    is_integrated = adapter.kind == "gpu" and not adapter.discrete
    return _KINDS.index(adapter.kind), 2 * is_integrated + adapter.is_deprecated


def adapter_ids(backend: str) -> list[AdapterId]:
    try:
        return [AdapterId(backend, number) for number in range(len(adapters(backend)))]
    except DeviceError:
        return []


def parse(spec: str) -> tuple[list[AdapterId], str]:
    """The adapters that a spec could mean, best first, and the variant that follows its "+", if any."""
    match = _SPEC.fullmatch(spec.lower())
    if not match or match[1] not in BACKENDS:
        raise DeviceError(
            f"{spec!r} names no device: write one of {', '.join(BACKENDS)}, then optionally ':' with an index or part "
            "of a name, then optionally '+portable'"
        )
    backend, choice, variant = match[1], match[2] or "", match[3] or ""
    if variant not in ("", "portable") and (backend != "sim" or variant not in _WIDTHS):
        raise DeviceError(f"{spec!r} names no device: only sim takes +subgroups=N, where N is 1, 2, 4, 8, 16 or 32")
    listed = adapters(backend)
    if choice.isdecimal() and len(choice) <= 2:  # longer numbers are model names, such as 4090
        numbers = [int(choice)] if int(choice) < len(listed) else []
    else:
        numbers = [number for number, adapter in enumerate(listed) if choice in adapter.name.lower()]
    if not numbers:
        known = ", ".join(f"{backend}:{number} ({adapter.name})" for number, adapter in enumerate(listed))
        raise DeviceError(f"no device matches {spec!r}; there is {known}")
    return [AdapterId(backend, number) for number in numbers], "" if variant == "subgroups=32" else variant


def lost_to_fork() -> bool:
    """Whether this process was forked after a driver had loaded, and so can use none."""
    return FORKED in _listed.values()


def _after_fork() -> None:
    # Backends share system libraries, so one that the parent loaded spoils them all.
    if any(backend != "sim" and isinstance(listed, list) for backend, listed in _listed.items()):
        _listed.update({backend: FORKED for backend in BACKENDS if backend != "sim"})


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
