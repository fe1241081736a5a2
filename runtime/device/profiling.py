"""`profile`: device time for each kernel, from the driver's timestamp queries."""

from __future__ import annotations

import html
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shoal.runtime.device.api import Device
from shoal.runtime.device.context import flush_all_deferred
from shoal.runtime.device.hooks import CommandHook, IssuedCommand, attach
from shoal.runtime.device.memory_pool import Storage
from shoal.runtime.device.scoped_settings import Scope

_TRACE_VERSION = 1
_COLUMNS = ("kernel", "launches", "total ms", "mean µs", "share")


@dataclass(frozen=True)
class Event:
    """One dispatch. `start` is in seconds since the first that the profile saw on that device."""

    kernel: str
    device: Device
    start: float
    seconds: float


@dataclass(frozen=True)
class KernelTime:
    launches: int
    seconds: float


class _Timer(CommandHook):
    wants_times = allows_deferral = True

    def __init__(self) -> None:
        self.dispatches: list[tuple[str, Device, Callable[[], tuple[int, int]]]] = []
        self.bytes_allocated = 0

    def issued(self, device: Device, issued: IssuedCommand, clock: Callable[[], tuple[int, int]] | None) -> None:
        if issued.build and clock:
            self.dispatches.append((issued.build.shader.name, device, clock))

    def allocated(self, storage: Storage, size: int) -> None:
        self.bytes_allocated += size


class Profile:
    """What a `with profile()` block launched. It prints as a table."""

    def __init__(self) -> None:
        self._timer = _Timer()
        self._scopes: list[Scope[CommandHook]] = []
        self._events: list[Event] = []
        self._origins: dict[Device, int] = {}

    @property
    def events(self) -> list[Event]:
        """Every dispatch, in order."""
        self._resolve()
        return list(self._events)

    @property
    def kernels(self) -> dict[str, KernelTime]:
        """The totals for each kernel's name, slowest first."""
        times: dict[str, list[float]] = {}
        for event in self.events:
            times.setdefault(event.kernel, []).append(event.seconds)
        ranked = sorted(times.items(), key=lambda item: -sum(item[1]))
        return {name: KernelTime(len(seconds), sum(seconds)) for name, seconds in ranked}

    @property
    def seconds(self) -> float:
        return sum(event.seconds for event in self.events)

    @property
    def launches(self) -> int:
        return len(self._events) + len(self._timer.dispatches)

    @property
    def bytes_allocated(self) -> int:
        """The sizes of all arrays made, scratch included, whether or not the pool had buffers for them."""
        return self._timer.bytes_allocated

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes the events in the Trace Event format, which Perfetto and chrome://tracing open."""
        events = self.events
        tracks = {device: number for number, device in enumerate(self._origins, 1)}
        entries: list[dict[str, Any]] = [
            {"ph": "M", "name": "process_name", "pid": number, "args": {"name": f"{device} ({device.name})"}}
            for device, number in tracks.items()
        ]
        for event in events:
            times = {"ts": event.start * 1e6, "dur": event.seconds * 1e6}
            entries.append({"ph": "X", "name": event.kernel, "pid": tracks[event.device], "tid": 1, **times})
        trace = {"traceEvents": entries, "otherData": {"shoal_trace_version": _TRACE_VERSION}}
        Path(path).write_text(json.dumps(trace), encoding="utf-8")

    def __enter__(self) -> Profile:
        flush_all_deferred()
        self._scopes.append(attach(self._timer))
        return self

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        try:
            if not error:
                flush_all_deferred()
        finally:
            self._scopes.pop().end()
        if not error:
            self._resolve()

    def __repr__(self) -> str:
        rows = [_COLUMNS, *self._rows()]
        first, *widths = (max(len(row[k]) for row in rows) for k in range(len(_COLUMNS)))
        return "\n".join("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows)

    def _repr_html_(self) -> str:
        rows = [("th", _COLUMNS), *(("td", row) for row in self._rows())]
        cells = ("".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row) for tag, row in rows)
        return f"<table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>"

    def _rows(self) -> list[tuple[str, ...]]:
        total = self.seconds or 1.0
        return [
            (
                name,
                f"{t.launches:,}",
                f"{t.seconds * 1e3:,.3f}",
                f"{t.seconds / t.launches * 1e6:,.1f}",
                f"{t.seconds / total:.0%}",
            )
            for name, t in self.kernels.items()
        ]

    def _resolve(self) -> None:
        """Waits for the dispatches so far, and turns their timestamps into events."""
        pending = self._timer.dispatches
        for device in dict.fromkeys(device for _, device, _ in pending):
            device.synchronize()
        for name, device, clock in pending:
            with device._context.lock:
                start, end = clock()
            origin = self._origins.setdefault(device, start)
            self._events.append(Event(name, device, (start - origin) / 1e9, (end - start) / 1e9))
        pending.clear()


def profile() -> Profile:
    """`with profile() as times:` times this thread's launches on the device's clock, and then waits for them."""
    return Profile()
