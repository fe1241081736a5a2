"""Collecting the errors and printed lines that a device's kernels report."""

from __future__ import annotations

from shoal.backends.interface import Buffer
from shoal.dsl.diagnostics import ShoalError
from shoal.runtime.engine import Engine

_SMALL_READ = 64 << 10  # bytes; a larger read takes a second round trip, rather than a second copy on the host


class Inbox:
    """The caller holds the driver's lock."""

    __slots__ = ("_driver", "_header_bytes", "_reports", "is_awaited", "is_muted")

    def __init__(self, engine: Engine) -> None:
        self._driver = engine.driver
        self._reports: Buffer = None
        self._header_bytes = 0
        self.is_awaited = False  # something launched since the last look could have reported
        self.is_muted = False

    def buffer(self) -> Buffer:
        """The buffer that kernels report to."""
        if self._reports is None:
            from shoal.backends.reports import HEADER_BYTES, REPORT_BYTES

            reports = self._driver.allocate(REPORT_BYTES)
            self._driver.clear(reports, 0, REPORT_BYTES)
            self._reports, self._header_bytes = reports, HEADER_BYTES
        return self._reports

    def synchronize(self) -> None:
        if self.is_awaited:
            self._read_with_header()
        else:
            self._driver.synchronize()

    def read(self, buffer: Buffer, offset: int, into: memoryview) -> None:
        """Downloads bytes. If a kernel has reported an error, that is raised and `into` is left as it was."""
        if not self.is_awaited:
            self._driver.read(buffer, offset, into)
        elif len(into) > _SMALL_READ:
            self._read_with_header()
            self._driver.read(buffer, offset, into)
        else:
            data = memoryview(bytearray(len(into)))
            self._read_with_header((buffer, offset, data))
            into[:] = data

    def _read_with_header(self, *reads: tuple[Buffer, int, memoryview]) -> None:
        """Does the reads in the same round trip as the look at the reports."""
        header = memoryview(bytearray(self._header_bytes))
        try:
            self._driver.read_all(((self._reports, 0, header), *reads))
        except ShoalError:
            # The simulator's own error must not leave a reported one behind, to be blamed on a later launch.
            self._driver.read(self._reports, 0, header)
            self._deliver(header)
            raise
        self._deliver(header)

    def _deliver(self, header: memoryview) -> None:
        if not any(header):
            self.is_awaited = False
            return
        from shoal.backends.reports import decode, used_bytes

        size = max(used_bytes(header), len(header))
        data = memoryview(bytearray(size))
        self._driver.read(self._reports, 0, data)
        self._driver.clear(self._reports, 0, size)
        self.is_awaited = False
        lines, error = decode(data) if used_bytes(header) else ([], None)
        if lines and not self.is_muted:
            print("\n".join(lines))
        if error:
            raise error
