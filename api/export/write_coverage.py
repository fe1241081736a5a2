"""Must-write analysis: the bytes that a launch is certain to write, whatever its arrays hold.

If no store's index or condition depends on a load, running the launch shows them: fill the buffer with 0 and then with
255, and every byte that is written changes at least once.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from shoal.backends.error_records import REPORT_BYTES
from shoal.backends.interface import Dispatch
from shoal.backends.lower.queries import breaks, writes
from shoal.dsl.ir.nodes import Access, Atom, Call, For, If, Loop, Memory, Op, Statement
from shoal.export.steps import Step
from shoal.runtime.array.dtypes import HostArray
from shoal.runtime.device.memory_pool import Storage


def must_write(step: Step, storage: Storage) -> HostArray | None:
    """A mask of the storage's bytes, or None if that depends on the data."""
    launch = step.issued[0].launch
    assert launch
    if any(launch.storages.get(memory) is storage for memory in _LoadTaint(launch.kernel.body).memories):
        return None
    written: HostArray = (_run_on_filled(step, storage, 0) != 0) | (_run_on_filled(step, storage, 255) != 255)
    return written


class _LoadTaint:
    """Taint analysis from loads. `memories` are those where loaded values decide which elements are written."""

    def __init__(self, body: Sequence[Statement]) -> None:
        self.memories: set[Memory] = set()
        self._values: set[Atom] = set()
        self._loops: set[Statement] = set()
        known = -1
        while known != (known := len(self._values) + len(self._loops)):
            self._visit(body, False, None)

    def _visit(self, body: Sequence[Statement], depends: bool, loop: Statement | None) -> None:
        values = self._values
        for statement in body:
            if isinstance(statement, Access):
                values.update(statement.results)
                if writes(statement) and (depends or statement.index in values or statement.guard in values):
                    self.memories.add(statement.memory)
            elif isinstance(statement, Op | Call):
                if depends or not values.isdisjoint(statement.args):
                    values.update(statement.results)
            elif isinstance(statement, If):
                decides = depends or statement.condition in values
                if loop and statement.condition in values and breaks(statement):
                    self._loops.add(loop)
                self._visit([*statement.then, *statement.otherwise], decides, loop)
            elif isinstance(statement, Loop | For):
                decides = depends or statement in self._loops
                if isinstance(statement, For) and (decides or not values.isdisjoint((statement.start, statement.stop))):
                    decides = True
                    values.add(statement.counter)
                self._visit(statement.body, decides, statement)


def _run_on_filled(step: Step, storage: Storage, fill: int) -> HostArray:
    """Runs the launch on copies of all that it writes, and gives what the storage's then holds."""
    device, first = storage.device, step.issued[0]
    assert first.build
    driver, data = device._context.driver, np.full(storage.size, fill, np.uint8)
    writable = first.build.shader.writable
    copies = {own: device._allocate(own.size) for own, flag in zip(first.storages, writable, strict=False) if flag}
    if storage not in copies:
        return data
    unread_reports = [device._allocate(REPORT_BYTES)] if first.build.reports else []
    buffers = [own.buffer for own in (*(copies.get(own, own) for own in first.storages), *unread_reports)]
    with device._context.lock:
        for original, copy in copies.items():
            contents = data if original is storage else np.empty(original.size, np.uint8)
            if original is not storage:  # through the host, so that the simulator counts every byte as set
                driver.read(original.buffer, 0, contents.data)
            driver.write(copy.buffer, 0, contents.data)
        for reports in unread_reports:
            driver.clear(reports.buffer, 0, REPORT_BYTES)
        for issued in step.issued:
            assert isinstance(issued.command, Dispatch)
            issued.command.program.launch(issued.command.groups, buffers, issued.command.params)
        driver.read(copies[storage].buffer, 0, data.data)
    return data
