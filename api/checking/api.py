"""`compare`: which devices run, what each is held against, and the verdict on each."""

import contextlib
import numbers
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from shoal.checking.isolated_run import IsolatedCall, Outcome, title_of
from shoal.checking.mismatches import Differences, Tolerance
from shoal.checking.report import Report, Row
from shoal.dsl.diagnostics import DeviceError, UnsupportedError
from shoal.runtime.device import api as known
from shoal.runtime.device.api import Device
from shoal.runtime.device.hooks import refuse_while_recording
from shoal.runtime.jit.autotuner import TunedKernel
from shoal.runtime.jit.foreign_arguments import on_the_host
from shoal.runtime.jit.kernels import Kernel, Launch


def compare(
    target: Callable[..., Any],
    /,
    *args: Any,
    devices: Iterable[Device | str] | Device | str | None = None,
    reference: Callable[..., Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    **named: Any,
) -> Report:
    """Runs a launch such as `k[n]`, or any function, on each device, and reports whether the results agree.

    Each run has its own copies of the arrays, passed or captured. Returned values and written arrays are compared with
    those of `reference`, which gets NumPy arrays, or else with the simulator's. Integers have to be equal. Floats agree
    if `|actual - expected| <= atol + rtol * |expected|`, or both are NaN. `rtol` defaults to 5e-2 for bf16, 1e-2 for
    f16, 1e-5 for f32 and 1e-12 for f64, and `atol` to that much of the median size of the expected values.
    """
    return compare_call(target, args, named, devices, reference, rtol, atol)


def compare_call(
    target: Callable[..., Any],
    args: tuple[Any, ...],
    named: dict[str, Any],
    devices: Iterable[Device | str] | Device | str | None = None,
    reference: Callable[..., Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> Report:
    """As `compare`, but the target's keywords may have any names."""
    _check_arguments(target, reference, rtol, atol)
    refuse_while_recording("compare")
    chosen = _choose(devices, has_reference=reference is not None)
    for device in chosen:
        if isinstance(device, Device):
            device.synchronize()  # what earlier launches found is the caller's to see, and not this comparison's
    args, values = on_the_host((args, tuple(named.values())))
    call = IsolatedCall(target, args, dict(zip(named, values, strict=True)), reference)
    if reference is None:
        simulator = known.device("sim")
        first, expected = _attempt(call, simulator)
        chosen = [device for device in chosen if device is not simulator]
    else:
        first, expected = _attempt_reference(call, reference)
    comparison = _Comparison(call, expected, Tolerance(rtol, atol), isinstance(target, Launch))
    rows = [device if isinstance(device, Row) else comparison.verdict(*_attempt(call, device)) for device in chosen]
    return Report(title_of(target), first, rows, comparison.tolerances)


def _check_arguments(target: Any, reference: Any, rtol: Any, atol: Any) -> None:
    if isinstance(target, Kernel | TunedKernel):
        raise TypeError("compare needs to know how many threads run the kernel: pass a launch, as in compare(k[n], x)")
    if not callable(target):
        raise TypeError(f"compare takes a launch such as k[n], or a function, and then its arguments; not {target!r}")
    if reference is not None and not callable(reference):
        raise TypeError(f"reference is a function that does what the target does, not {type(reference).__name__}")
    for name, value in (("rtol", rtol), ("atol", atol)):
        if value is not None and not (isinstance(value, numbers.Real) and 0 <= float(value) < float("inf")):
            raise ValueError(f"{name} is a finite number that isn't negative, not {value!r}")


def _choose(specs: Iterable[Device | str] | Device | str | None, has_reference: bool) -> list[Device | Row]:
    """The devices, with a finished row for each that can't be opened."""
    chosen: list[Device | Row] = []
    for spec in known.devices() if specs is None else [specs] if isinstance(specs, str | Device) else specs:
        try:
            if (device := known.device(spec)) not in chosen:
                chosen.append(device)
        except DeviceError as error:
            chosen.append(Row(str(spec), "", "unavailable", error=error))
    if not has_reference and chosen == [known.device("sim")]:
        # It would only be compared with itself. Its portable form runs the lowered code that a browser would get.
        chosen.append(known.device("sim+portable"))
    return chosen


def _attempt(call: IsolatedCall, device: Device) -> tuple[Row, Outcome | None]:
    row = Row(str(device), device.name, "reference")
    try:
        outcome = call.run(device)
    except Exception as error:
        with contextlib.suppress(Exception):
            device.synchronize()  # so that no second error is left for the caller's next launch
        return replace(row, status="unsupported" if isinstance(error, UnsupportedError) else "error", error=error), None
    rate = outcome.bytes_moved / outcome.seconds if outcome.seconds and outcome.bytes_moved else None
    return replace(row, seconds=outcome.seconds, bytes_per_second=rate, launches=outcome.launches), outcome


def _attempt_reference(call: IsolatedCall, reference: Any) -> tuple[Row, Outcome | None]:
    row = Row("NumPy", title_of(reference), "reference")
    try:
        outcome = call.run_reference()
    except Exception as error:
        return replace(row, status="error", error=error), None
    return replace(row, seconds=outcome.seconds), outcome


class _Comparison:
    def __init__(self, call: IsolatedCall, expected: Outcome | None, tolerance: Tolerance, is_launch: bool) -> None:
        self._call, self._expected, self._tolerance, self._is_launch = call, expected, tolerance, is_launch
        self.tolerances: dict[str, tuple[float, float]] = {}

    def verdict(self, row: Row, actual: Outcome | None) -> Row:
        expected = self._expected
        if actual is None:
            return row
        if expected is None:
            return replace(row, status="unchecked", note="the reference gave no result")
        found = Differences(self._tolerance)
        # NumPy's functions return their `out`, so what a reference returns counts only if it wrote nothing.
        if actual.returned is not None or not (self._is_launch or expected.written):
            found.add("result", actual.returned, expected.returned)
        for number in sorted(actual.written | expected.written):
            if actual.arrays[number].size or expected.arrays[number].size:
                name, before = self._call.names[number], self._call.originals[number]
                found.add(name, actual.arrays[number], expected.arrays[number], before)
        if not found.compared:
            return replace(row, status="unchecked", note="the target returned nothing and wrote to no array")
        self.tolerances |= found.tolerances
        note = "" if actual.launches else "it launched no kernel"
        if found.mismatches and self._is_launch and expected.returned is not None and not expected.written:
            note = "the reference returned a value and wrote nothing: it has to write where the kernel does"
        return replace(
            row,
            status="mismatch" if found.mismatches else "ok",
            compared=found.compared,
            mismatches=found.mismatches,
            first_mismatch=found.first,
            worst_error=found.worst_error,
            note=note,
        )
