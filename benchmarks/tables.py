"""The benchmark's results as text."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from shoal.bench.jobs import JOBS
from shoal.bench.measuring import Measurement

SUMMARISED_GROUPS = ("everyday", "naive", "programs")


@dataclass(frozen=True)
class Summary:
    """The peer's time over ours for a whole group. It counts only the jobs that were timed, which were right."""

    group: str
    size: int
    device: str
    variant: str
    geometric_mean: float
    lowest: float
    lowest_job: str
    timed: int
    jobs: int

    def __str__(self) -> str:
        heading = " ".join(filter(None, (self.group, count(self.size), self.device, self.variant)))
        mean = f"geometric mean {self.geometric_mean:.2f} over {self.timed} of {self.jobs} jobs"
        return f"{heading}: {mean}; lowest {self.lowest:.2f}, {self.lowest_job}"


def summaries(rows: Sequence[Measurement]) -> list[Summary]:
    groups: dict[tuple[str, int, str, str], list[Measurement]] = {}
    for row in rows:
        if (group := JOBS[row.job].group) in SUMMARISED_GROUPS:
            groups.setdefault((group, row.size, row.device, row.variant), []).append(row)
    found = []
    for key, own in groups.items():
        if ratios := sorted((row.ratio, row.job) for row in own if row.ratio):
            mean = statistics.geometric_mean(ratio for ratio, _ in ratios)
            found.append(Summary(*key, mean, *ratios[0], len(ratios), len(own)))
    return found


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    value, unit = (seconds * 1e6, "µs") if seconds < 1e-4 else (seconds * 1e3, "ms")
    return f"{value:.{3 if value < 1 else 2 if value < 10 else 1}f} {unit}"


def count(size: int) -> str:
    return f"2^{size.bit_length() - 1}" if size > 512 and size & size - 1 == 0 else f"{size:,}"


def progress_line(row: Measurement, with_kernels: bool) -> str:
    outcome = f"{duration(row.seconds)}, {row.ratio:.2f} of {row.peer}" if row.ratio else row.status
    kernels = ", ".join(f"{name} {duration(seconds)}" for name, seconds in row.kernels.items())
    heading = " ".join(filter(None, (row.job, count(row.size), row.device, row.variant)))
    return f"{heading}: {outcome}" + (f" ({kernels})" if with_kernels and kernels else "")


def _rate(rows: Sequence[Measurement], copy_rate: float | None) -> str:
    """The best device's rate."""
    job, times = JOBS[rows[0].job], [row.seconds for row in rows if row.seconds]
    if times and job.operations:
        return f"{job.operations(rows[0].size) / min(times) / 1e12:.3g} TFLOP/s"
    if not times or not job.traffic:
        return ""
    rate = job.traffic * rows[0].size / min(times)
    return f"{rate / 1e9:,.0f} GB/s" + (f", {rate / copy_rate:.0%} of copy" if copy_rate else "")


def markdown(rows: Sequence[Measurement]) -> str:
    """A line for each job and size. Each cell has the peer's time over ours, and our time."""
    devices = list(dict.fromkeys(row.device for row in rows))
    lines: dict[tuple[str, int, str, str], list[Measurement]] = {}
    for row in rows:
        lines.setdefault((row.job, row.size, row.variant, row.peer), []).append(row)
    copies = {
        (row.size, row.peer == "NumPy"): JOBS["copy"].traffic * row.size / row.peer_seconds
        for row in rows
        if row.job == "copy" and row.peer_seconds
    }
    table = [["Job", "Size", "Peer", *devices, "Best rate"]]
    for (job, size, variant, peer), own in lines.items():
        cells = {
            row.device: f"{row.ratio:.2f} ({duration(row.seconds)})" if row.ratio else row.status.partition(":")[0]
            for row in own
        }
        described = [f"{job} {variant}".strip(), count(size), f"{peer} {duration(own[0].peer_seconds)}"]
        rate = _rate(own, copies.get((size, peer == "NumPy")))
        table.append([*described, *(cells.get(device, "") for device in devices), rate])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in table)
