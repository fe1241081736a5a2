"""The host's side of the error and printf buffer, which kernels write and the next wait or read-back decodes."""

from shoal.backends.interface import Buffer, Part
from shoal.dsl.diagnostics import ShoalError
from shoal.runtime.device.context import DeviceContext
from shoal.runtime.device.error_ownership import Caller, current

_SMALL_READ = 64 << 10  # bytes; a larger read takes a second round trip, rather than a second copy on the host


class ErrorBuffer:
    """A device has one such buffer, which callers take in turns, so that each error found there has a known owner.

    All methods need the driver's lock.
    """

    __slots__ = (
        "_driver",
        "_errors",
        "_header_bytes",
        "_is_watched",
        "_reports",
        "is_awaited",
        "is_muted",
        "is_simulated",
        "owner",
    )

    def __init__(self, context: DeviceContext) -> None:
        self._driver = context.driver
        self._reports: Buffer = None
        self._header_bytes = 0
        self._errors: list[tuple[Caller, Exception]] = []  # collected but not yet raised, oldest first
        self.owner: Caller | None = None  # of the launches that could have failed since the last read
        self.is_awaited = False  # one of those could have written to the buffer
        self._is_watched = False  # launches that this doesn't hear of may write to the buffer
        self.is_simulated = context.driver.target.kind == "sim"  # then any launch can fail, with or without reports
        self.is_muted = False  # printed lines are dropped

    def buffer(self) -> Buffer:
        """The buffer that kernels report to."""
        if self._reports is None:
            from shoal.backends.error_records import HEADER_BYTES, REPORT_BYTES

            reports = self._driver.allocate(REPORT_BYTES)
            self._driver.clear(reports, 0, REPORT_BYTES)
            self._reports, self._header_bytes = reports, HEADER_BYTES
        return self._reports

    def expect(self, may_report: bool) -> None:
        """Call this before a launch. If another caller's launches could still fail, it first waits for them."""
        if may_report or self.is_simulated:
            if self.owner is not (caller := current.caller):
                if self.owner:
                    self._collect()
                self.owner = caller
            self.is_awaited |= may_report

    def take_over(self) -> None:
        """Makes other threads' unread errors this caller's, where `expect` would wait for them.

        Work on another library's stream must not wait, and PyTorch runs the backward pass in a thread of its own.
        """
        if (owner := self.owner) and not owner.is_in_call:
            self.owner = current.caller

    def watch_always(self) -> None:
        """From now on every wait looks for errors, as another library replays launches unannounced."""
        self._is_watched = self.is_awaited = True

    def synchronize(self, is_call: bool = False) -> None:
        self._collect()
        if self._errors:
            self._raise_due(is_call)

    def read(self, buffer: Buffer, offset: int, into: memoryview, is_call: bool = False) -> None:
        """Downloads bytes. If an error is due, that is raised and `into` is left as it was.

        `is_call` says that this ends a call which has held the lock throughout, and so needed no `run_as_call`.
        """
        if not (self.owner or self._errors or self._is_watched):
            self._driver.read(buffer, offset, into)
        elif len(into) > _SMALL_READ:
            self.synchronize(is_call)
            self._driver.read(buffer, offset, into)
        else:
            data = memoryview(bytearray(len(into)))
            self._collect((buffer, offset, data))
            if self._errors:
                self._raise_due(is_call)
            into[:] = data

    def drain(self) -> list[Exception]:
        """Waits, and takes everybody's errors."""
        self._collect()
        errors, self._errors = self._errors, []
        return [error for _, error in errors]

    def _raise_due(self, is_call: bool) -> None:
        """Raises the caller's first error. Outside a call, any other that no call is waiting for will do."""
        caller = current.caller
        due = [owner.recipient for owner, _ in self._errors if owner.recipient is caller]
        if not (is_call or caller.is_in_call):
            due += [owner.recipient for owner, _ in self._errors if not owner.recipient.is_in_call]
        if due:
            first = next(error for owner, error in self._errors if owner.recipient is due[0])
            self._errors = [(owner, error) for owner, error in self._errors if owner.recipient is not due[0]]
            raise first

    def _collect(self, *reads: Part) -> None:
        """Waits, shows what was printed and keeps any error for its owner. The reads share the round trip."""
        error = self._simulators_error() if self.is_simulated else None
        if self.is_awaited:
            header = memoryview(bytearray(self._header_bytes))
            self._driver.read_all(((self._reports, 0, header), *reads))
            if any(header):
                error = self._take_reports(header) or error
        elif reads:
            self._driver.read_all(reads)
        else:
            self._driver.synchronize()
        owner, self.owner, self.is_awaited = self.owner or current.caller, None, self._is_watched
        if error and all(earlier is not owner for earlier, _ in self._errors):
            self._errors.append((owner, error))

    def _simulators_error(self) -> Exception | None:
        try:
            self._driver.synchronize()
        except ShoalError as error:
            return error
        return None

    def _take_reports(self, header: memoryview) -> Exception | None:
        from shoal.backends.error_records import decode, used_bytes

        size = max(used_bytes(header), len(header))
        data = memoryview(bytearray(size))
        self._driver.read(self._reports, 0, data)
        self._driver.clear(self._reports, 0, size)
        lines, error = decode(data) if used_bytes(header) else ([], None)
        if lines and not self.is_muted:
            print("\n".join(lines))
        return error
