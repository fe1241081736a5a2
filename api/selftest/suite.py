"""The checks that `shoal selftest` runs, and their outcomes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from time import perf_counter

import numpy as np

from shoal.runtime.device.api import Device
from shoal.selftest import cases, harness
from shoal.selftest.checks import Check, fault_of
from shoal.selftest.driver_checks import DRIVER_CHECKS
from shoal.selftest.edges import DType, name_of, operands
from shoal.selftest.library_checks import LIBRARY_CHECKS

_SAMPLED_TYPES = [np.dtype(code) for code in ("i4", "u4", "u1", "i8", "f4", "f2", "f8")]
_SAMPLED_FUNCTIONS = {"exp", "log", "sin", "tanh", "atan2"}  # of the elementary ones, which are slow to compile
_RANDOM_OPERANDS = 256
_QUICK = {*DRIVER_CHECKS, "reductions", "selection", "histogram", "softmax", "replay", "DLPack", "bounds checks"}


@dataclass(frozen=True)
class Outcome:
    name: str
    fault: str | None
    seconds: float


def _arithmetic(dtype: DType, device: Device) -> None:
    left_out = cases.ELEMENTARY - (_SAMPLED_FUNCTIONS if dtype == np.float32 else set())
    chosen = [case for name, case in cases.declared_cases(dtype).items() if name not in left_out]
    chosen += cases.conversion_cases(dtype, "f64" in device.features)
    harness.check(chosen, operands(dtype, _RANDOM_OPERANDS))


def checks_for(device: Device, quick: bool = False) -> dict[str, Check]:
    dtypes = [dtype for dtype in _SAMPLED_TYPES if dtype != np.float64 or "f64" in device.features]
    arithmetic: dict[str, Check] = {f"{name_of(dtype)} arithmetic": partial(_arithmetic, dtype) for dtype in dtypes}
    every: dict[str, Check] = {**DRIVER_CHECKS, **arithmetic, **LIBRARY_CHECKS}
    return {name: check for name, check in every.items() if name in _QUICK or not quick}


def run_checks(
    device: Device, checks: dict[str, Check], on_start: Callable[[str], object] = lambda name: None
) -> Iterator[Outcome]:
    """Goes on after a failure, unless the device is lost."""
    for name, check in checks.items():
        on_start(name)
        start = perf_counter()
        try:
            fault = fault_of(check, device)
        except Exception as error:  # a report of any failure is worth more than its traceback
            fault = f"{type(error).__name__}: {error}"
        yield Outcome(name, fault, perf_counter() - start)
        if device._context.driver.is_lost:
            return
