"""`shoal bench --tune`: coordinate descent over the policies' fields on one device, keeping what is faster."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from shoal import Device
from shoal.bench.jobs import BenchmarkJob
from shoal.bench.measuring import Durations, Measurement, measure
from shoal.bench.variants import Variant, policy_tables
from shoal.selftest.checks import fault_of
from shoal.selftest.driver_checks import DRIVER_CHECKS
from shoal.selftest.library_checks import LIBRARY_CHECKS

_MIN_GAIN = 1.05  # a smaller one may be noise
_CHECKS = DRIVER_CHECKS | LIBRARY_CHECKS
_THREADS = (64, 128, 256, 512, 1024)
_ITEMS = (4, 8, 16, 32, 64)
_REGISTERS = (8, 16, 24, 32, 48, 64)


@dataclass(frozen=True)
class SearchSpace:
    policy: str
    check: str  # of the selftest, which tries the result on other sizes and types than the job's
    values: dict[str, tuple[int, ...]]  # for each field, in rising order


# By the job that measures each.
SPACES = {
    "reduce": SearchSpace("reduce", "reductions", {"threads": _THREADS[:4], "items": _ITEMS}),
    "inclusive_scan": SearchSpace("scan", "scan", {"threads": _THREADS[:4], "registers": _REGISTERS}),
    "sort": SearchSpace("radix_sort", "stable sort", {"items": (10, 16, 22, 30, 38, 46), "window": (2, 4, 8)}),
    "copy_if": SearchSpace("select", "selection", {"threads": _THREADS[:4], "registers": _REGISTERS[:4]}),
    "reduce_by_key": SearchSpace("reduce_by_key", "reduce_by_key", {"registers": (12, 18, 36, 54)}),
    "histogram": SearchSpace("histogram", "histogram", {"threads": _THREADS[1:], "rows": (1, 2, 4, 8)}),
    "merge_sort": SearchSpace("merge_sort", "merge sort", {"threads": _THREADS[:3], "items": (7, 11, 15, 23, 31)}),
    "matmul_f32": SearchSpace("matmul", "matmul", {"tile_m": (64, 128), "tile_n": (64, 128), "tile_k": (8, 16)}),
    "softmax": SearchSpace("normalize", "softmax", {"threads": _THREADS[:3], "items": _ITEMS[:4]}),
    "linear_f16": SearchSpace("linear", "layers", {"threads": _THREADS[:3], "rows": (2, 4, 8)}),
}


@dataclass(frozen=True)
class TuningResult:
    job: str
    device: str
    policy: str
    fields: dict[str, object]  # that were changed and kept
    speedup: float
    note: str = ""

    def __str__(self) -> str:
        label = Variant(self.policy, tuple(self.fields.items())).label
        outcome = f"kept {label}, {self.speedup:.2f} times as fast" if self.fields else self.note or "nothing is faster"
        return f"{self.device} {self.policy}: {outcome}"


def tune(
    job: BenchmarkJob,
    sweep: Sequence[Variant],
    device: Device,
    size: int,
    durations: Durations,
    on_measured: Callable[[Measurement], object],
) -> TuningResult:
    """Tries the variants of a sweep, if the user gave one, or else searches the job's space."""
    space = SPACES.get(job.name) if not sweep[0].table else None
    policy = space.policy if space else sweep[0].table
    best = present = Variant(policy)
    unchanged = partial(TuningResult, job.name, str(device), policy, {}, 1.0)

    def seconds_of(variants: Sequence[Variant]) -> list[float]:
        rows = list(measure(job, size, [device], variants, durations))
        for row in rows:
            on_measured(row)
        return [row.seconds or float("inf") for row in rows]

    # The best so far is timed again in each round, as a device's speed drifts.
    for field in space.values if space else [""]:
        if rivals := list(_neighbours(best, field, space.values[field], device) if space else sweep):
            incumbent, *times = seconds_of([best, *rivals])
            if min(times) * _MIN_GAIN < incumbent:
                best = rivals[times.index(min(times))]
    if best is present:
        return unchanged()
    before, after = seconds_of([present, best])
    if not after * _MIN_GAIN < before < float("inf"):
        return unchanged()
    with best.applied():
        checks = [_CHECKS[space.check]] if space else _CHECKS.values()
        if fault := next(filter(None, (fault_of(check, device) for check in checks)), None):
            return unchanged(f"{best.label} is faster, but fails the selftest: {fault}")
    policy_tables()[policy].keep(device._target, dict(best.fields))
    return TuningResult(job.name, str(device), policy, dict(best.fields), before / after)


def _neighbours(best: Variant, field: str, values: tuple[int, ...], device: Device) -> Iterator[Variant]:
    """The variant with each other value. A field outside its range, such as a CPU's one thread, is left alone."""
    with best.applied():
        current = getattr(policy_tables()[best.table].pick(device._target), field)
    for value in values if values[0] <= current <= values[-1] else ():
        if value != current and (field != "threads" or value <= device.limits.max_group_size):
            yield Variant(best.table, tuple((dict(best.fields) | {field: value}).items()))
