"""Collecting the errors and printed lines that a device's kernels report."""

from __future__ import annotations

from shoal.backends.interface import Buffer
from shoal.dsl.diagnostics import ShoalError
from shoal.runtime.engine import Engine

_PARCEL_BYTES = 16 << 10


class Inbox:
    """The caller holds the driver's lock."""

    __slots__ = ("_driver", "_header_bytes", "_parcel", "_reports", "is_awaited", "is_muted")

    def __init__(self, engine: Engine) -> None:
        self._driver = engine.driver
        self._reports: Buffer = None
        self._parcel: Buffer = None
        self._header_bytes = 0
        self.is_awaited = False  # something launched since the last look could have reported
        self.is_muted = False

    def buffer(self) -> Buffer:
        """The buffer that kernels report to."""
        if self._reports is None:
            from shoal.backends.reports import HEADER_BYTES, REPORT_BYTES

            self._parcel = self._parcel or self._driver.allocate(_PARCEL_BYTES)
            reports = self._driver.allocate(REPORT_BYTES)
            self._driver.clear(reports, 0, REPORT_BYTES)
            self._reports, self._header_bytes = reports, HEADER_BYTES
        return self._reports

    def synchronize(self) -> None:
        if self.is_awaited:
            self._deliver(self._first_read(self._reports, self._header_bytes))
        else:
            self._driver.synchronize()

    def read(self, buffer: Buffer, offset: int, into: memoryview) -> None:
        """Downloads bytes, unless a kernel has reported an error."""
        driver, header, size = self._driver, self._header_bytes, len(into)
        if not self.is_awaited:
            driver.read(buffer, offset, into)
        elif header + size > _PARCEL_BYTES:
            self.synchronize()
            driver.read(buffer, offset, into)
        else:  # one round trip for both
            driver.copy(self._reports, 0, self._parcel, 0, header)
            driver.copy(buffer, offset, self._parcel, header, size)
            parcel = self._first_read(self._parcel, header + size)
            self._deliver(parcel[:header])
            into[:] = parcel[header:]

    def _first_read(self, buffer: Buffer, size: int) -> memoryview:
        try:
            return self._fetch(buffer, size)
        except ShoalError:
            # The simulator's own error must not leave a reported one behind, to be blamed on a later launch.
            self._deliver(self._fetch(self._reports, self._header_bytes))
            raise

    def _fetch(self, buffer: Buffer, size: int) -> memoryview:
        data = memoryview(bytearray(size))
        self._driver.read(buffer, 0, data)
        return data

    def _deliver(self, header: memoryview) -> None:
        if not any(header):
            self.is_awaited = False
            return
        from shoal.backends.reports import decode, used_bytes

        size = max(used_bytes(header), len(header))
        data = self._fetch(self._reports, size)
        self._driver.clear(self._reports, 0, size)
        self.is_awaited = False
        lines, error = decode(data) if used_bytes(header) else ([], None)
        if lines and not self.is_muted:
            print("\n".join(lines))
        if error:
            raise error
