"""What `compare` found, as data, text, HTML and JSON."""

from __future__ import annotations

import html
import json
import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shoal.checking.mismatches import Mismatch

REPORT_VERSION = 1

_COLUMNS = ("device", "name", "status", "time", "GB/s", "worst error", "first mismatch")
_NUMERIC = ("time", "GB/s", "worst error")
_FAILURES = ("mismatch", "error", "unavailable")
_MAX_NAME_LENGTH = 32


@dataclass(frozen=True)
class Row:
    """One device's result.

    `status` is "ok", "mismatch", "error", "unsupported", "unavailable", "unchecked" or "reference". `compared` and
    `mismatches` count scalars, `worst_error` is the largest absolute difference, and `seconds` is device time.
    """

    device: str
    name: str
    status: str
    compared: int = 0
    mismatches: int = 0
    first_mismatch: Mismatch | None = None
    worst_error: float | None = None
    seconds: float | None = None
    bytes_per_second: float | None = None
    launches: int = 0
    error: Exception | None = None
    note: str = ""


class Report:
    """The result of `compare`. It prints as a table."""

    def __init__(
        self, target: str, reference: Row, rows: Sequence[Row], tolerances: dict[str, tuple[float, float]]
    ) -> None:
        self._target, self._reference, self._rows, self._tolerances = target, reference, tuple(rows), tolerances

    def _titled(self, target: str) -> Report:
        return Report(target, self._reference, self._rows, self._tolerances)

    @property
    def reference(self) -> Row:
        """The run that the others were compared with: the simulator's, or that of the NumPy function."""
        return self._reference

    @property
    def rows(self) -> tuple[Row, ...]:
        """The devices that were compared with the reference."""
        return self._rows

    @property
    def ok(self) -> bool:
        """Whether at least one device agrees and none fails. Lacking a feature is not failing."""
        statuses = {row.status for row in self._rows}
        return "ok" in statuses and statuses.isdisjoint(_FAILURES)

    def check(self) -> None:
        """Raises `AssertionError`, with the table, unless `ok`."""
        __tracebackhide__ = True
        if not self.ok:
            errors = (row.error for row in (self._reference, *self._rows) if row.status == "error")
            raise AssertionError(str(self)) from next(errors, None)

    def to_dict(self) -> dict[str, Any]:
        """Plain data that `json` can write. NaN and the infinities become the strings "nan", "inf" and "-inf"."""
        return {
            "format": "shoal.compare",
            "version": REPORT_VERSION,
            "target": self._target,
            "ok": self.ok,
            "summary": self._summary(),
            "tolerances": {name: {"rtol": rtol, "atol": atol} for name, (rtol, atol) in self._tolerances.items()},
            "reference": _as_data(self._reference),
            "rows": [_as_data(row) for row in self._rows],
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2, allow_nan=False)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        table = [_COLUMNS, *map(_cells, (*self._rows, self._reference))]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = [
            "  ".join(
                cell.rjust(width) if column in _NUMERIC else cell.ljust(width)
                for cell, width, column in zip(cells, widths, _COLUMNS, strict=True)
            ).rstrip()
            for cells in table
        ]
        return "\n".join([self._summary(), *lines, *self._remarks()])

    def _repr_html_(self) -> str:
        def line(tag: str, cells: Sequence[str], style: str = "") -> str:
            sides = ("right" if column in _NUMERIC else "left" for column in _COLUMNS)
            pairs = zip(sides, map(html.escape, cells), strict=True)
            inner = "".join(f'<{tag} style="text-align:{side}{style}">{cell}</{tag}>' for side, cell in pairs)
            return f"<tr>{inner}</tr>"

        rows = (*self._rows, self._reference)
        body = "".join(line("td", _cells(row), ";color:#d33" * (row.status in _FAILURES)) for row in rows)
        remarks = "".join(f"<pre>{html.escape(remark)}</pre>" for remark in self._remarks())
        heading = f"<p><strong>{html.escape(self._summary())}</strong></p>"
        return f"<div>{heading}<table><thead>{line('th', _COLUMNS)}</thead><tbody>{body}</tbody></table>{remarks}</div>"

    def _summary(self) -> str:
        against, total = self._reference.device, len(self._rows)
        failed = sum(row.status in _FAILURES for row in self._rows)
        if self._reference.error:
            return f"{self._target}: FAILED, as the reference ({against}) raised an error"
        if failed:
            return f"{self._target}: FAILED on {failed} of {_devices(total)}"
        if not self.ok:
            return f"{self._target}: FAILED, as nothing was compared"
        agreeing = sum(row.status == "ok" for row in self._rows)
        share = _devices(total) if agreeing == total else f"{agreeing} of {_devices(total)}"
        return f"{self._target}: {share} {'agrees' if agreeing == 1 else 'agree'} with {against}"

    def _remarks(self) -> list[str]:
        sharing: dict[str, list[str]] = {}
        for row in (self._reference, *self._rows):
            if text := f"{type(row.error).__name__}: {row.error}" if row.error else row.note:
                sharing.setdefault(text, []).append(row.device)
        remarks = [f"{', '.join(devices)}: {textwrap.indent(text, '  ').lstrip()}" for text, devices in sharing.items()]
        return remarks + [
            f"{name} is compared with rtol={rtol:g}, atol={atol:.2g}" for name, (rtol, atol) in self._tolerances.items()
        ]


def _devices(count: int) -> str:
    return f"{count} device{'s' * (count != 1)}"


def _cells(row: Row) -> tuple[str, ...]:
    return (
        row.device,
        row.name if len(row.name) <= _MAX_NAME_LENGTH else f"{row.name[: _MAX_NAME_LENGTH - 3]}...",
        row.status,
        "" if row.seconds is None else _duration(row.seconds),
        "" if row.bytes_per_second is None else _figure(row.bytes_per_second / 1e9),
        "" if row.worst_error is None else f"{row.worst_error:.3g}",
        f"{row.first_mismatch} ({row.mismatches:,} of {row.compared:,} differ)" if row.first_mismatch else "",
    )


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{_figure(seconds * scale)} {unit}"


def _as_data(row: Row) -> dict[str, Any]:
    data = {name: _plain(value) for name, value in vars(row).items()}
    data["error"] = {"type": type(row.error).__name__, "message": str(row.error)} if row.error else None
    data["first_mismatch"] = row.first_mismatch and {k: _plain(v) for k, v in vars(row.first_mismatch).items()}
    return data


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    is_plain = isinstance(value, int | None) or (isinstance(value, float) and math.isfinite(value))
    return value if is_plain else str(value)
