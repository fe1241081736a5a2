"""`shoal bench`."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import json
import multiprocessing
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import shoal
from shoal import Device
from shoal.bench import (
    convolution_jobs,
    everyday_jobs,
    gradient_jobs,
    kernel_jobs,
    latency_jobs,
    library_jobs,
    matmul_jobs,
    naive_jobs,
    nn_jobs,
    onnx_jobs,
    program_jobs,
    reduction_jobs,
    spectral_jobs,
    torch_jobs,
)
from shoal.bench.jobs import JOBS, BenchmarkJob
from shoal.bench.measuring import Durations, Measurement, measure, size_on
from shoal.bench.tables import SUMMARISED_GROUPS, markdown, progress_line, summaries
from shoal.bench.tuning import SPACES, tune
from shoal.bench.variants import KERNELS, Variant, describe_policies, parse_sweep
from shoal.runtime.jit.build_queue import finish_builds

FORMAT_VERSION = 1
# Importing these fills the table of jobs.
_REGISTERED = (
    everyday_jobs,
    gradient_jobs,
    naive_jobs,
    kernel_jobs,
    library_jobs,
    latency_jobs,
    matmul_jobs,
    nn_jobs,
    onnx_jobs,
    convolution_jobs,
    program_jobs,
    reduction_jobs,
    spectral_jobs,
    torch_jobs,
)
_DEFAULT_GROUPS = ("kernels", "core")
_PRECOMPILE_SIZE = 1 << 23  # large enough to take the same kernels as any larger one
_TUNING_SHIFT = 4  # tuning uses a sixteenth of the default size, as it times many variants

Plan = list[tuple[BenchmarkJob, list[Variant]]]


def _size(text: str) -> int:
    base, _, power = text.partition("^")
    size: int = int(base) ** min(int(power or 1), 64)
    if not 16 <= size < 1 << 31:
        raise ValueError(text)
    return size


def _parser() -> argparse.ArgumentParser:
    groups = ", ".join(dict.fromkeys(job.group for job in JOBS.values()))
    parser = argparse.ArgumentParser(
        "shoal bench",
        description="Times jobs on each device beside CUDA's libraries, or else NumPy, and checks every result.",
        epilog="A job can be followed by a sweep of one policy, as in 'sort: radix_sort threads=128/256 items=30/38'.",
    )
    parser.add_argument("jobs", nargs="*", help=f"jobs, or groups of them: all, {groups} (default: kernels core)")
    parser.add_argument("--device", action="append", help="repeat for several (default: the GPUs, else the best one)")
    parser.add_argument("--size", action="append", type=_size, help="elements, such as 2^24; repeat for several")
    parser.add_argument("--warm", type=float, default=1.0, help="seconds of work before each timing (default: 1)")
    parser.add_argument("--seconds", type=float, default=0.25, help="of each timing (default: 0.25)")
    parser.add_argument("--processes", type=int, default=0, help="first fill the caches, with this many processes")
    parser.add_argument("--sample", type=int, default=0, metavar="N", help="run N evenly spaced jobs of a group")
    parser.add_argument("--kernels", action="store_true", help="show each kernel's time on the device")
    parser.add_argument("--json", action="store_true", help="print JSON instead of the table")
    parser.add_argument("--save", type=Path, metavar="FILE", help="also write the JSON to this file")
    parser.add_argument("--tune", action="store_true", help="sweep the policies, and keep the fastest in the cache")
    parser.add_argument("--list", action="store_true", help="list the jobs and policies")
    return parser


def plan_of(requests: Sequence[str], sample: int = 0) -> Plan:
    plan: Plan = []
    for request in requests or _DEFAULT_GROUPS:
        name, _, sweep = request.partition(":")
        chosen = [job for job in JOBS.values() if name in (job.name, job.group) or (name == "all")]
        if not chosen:
            raise ValueError(f"there is no job {name!r}; --list shows them")
        if 0 < sample < len(chosen):
            chosen = [chosen[k * len(chosen) // sample] for k in range(sample)]
        plan += [(job, parse_sweep(sweep) if sweep else [Variant()]) for job in chosen]
    return plan


def _devices(specs: Sequence[str] | None) -> list[Device]:
    if specs:
        return [shoal.device(spec) for spec in specs]
    return [found for found in shoal.devices() if found._target.kind == "gpu"] or [shoal.device()]


def _default_size(devices: Sequence[Device]) -> int:
    return 1 << {"gpu": 28, "cpu": 24, "software": 20, "sim": 16}[devices[0]._target.kind]


def _precompile(name: str, spec: str | None, variant: Variant, size: int) -> None:
    """Runs a job once, or with no `spec` its peer, so that what it compiles is on disk. Failures show up later."""
    with contextlib.suppress(Exception), variant.applied():
        job = JOBS[name]
        if spec:
            device = shoal.device(spec)
            contender = job.ours(device, *job.inputs(size_on(device, job, size)))
        elif job.peer:
            contender = job.peer(*job.inputs(job.size or size))
        contender.run()
        contender.wait()
        finish_builds()


def _fill_caches(plan: Plan, devices: Sequence[Device], sizes: Sequence[int], processes: int) -> None:
    has_gpu = any(device._target.kind == "gpu" for device in devices)
    runs: list[tuple[str, str | None, Variant]] = [
        (job.name, None, Variant()) for job, _ in plan if has_gpu and job.group in SUMMARISED_GROUPS
    ]
    runs += [(job.name, str(device), variant) for device in devices for job, own in plan for variant in own]
    tasks = [(*run, size) for run in runs for size in {min(size, _PRECOMPILE_SIZE) for size in sizes}]
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(_precompile, *zip(*tasks, strict=True)))


def _as_json(rows: Sequence[Measurement], devices: Sequence[Device]) -> str:
    results = [dataclasses.asdict(row) | {"ratio": row.ratio} for row in rows]
    names = {str(device): device.name for device in devices}
    means = [dataclasses.asdict(summary) for summary in summaries(rows)]
    return json.dumps({"version": FORMAT_VERSION, "devices": names, "results": results, "summaries": means}, indent=1)


def _tunable(plan: Plan) -> Plan:
    if any(variants[0].table == KERNELS for _, variants in plan):
        raise ValueError("--tune keeps only the library's policies; for a kernel of your own, use shoal.autotune")
    if tunable := [(job, variants) for job, variants in plan if variants[0].table or job.name in SPACES]:
        return tunable
    raise ValueError(f"--tune needs a sweep, or one of these jobs: {', '.join(SPACES)}")


def _tune(plan: Plan, devices: Sequence[Device], options: argparse.Namespace) -> None:
    def show(row: Measurement) -> None:
        print(progress_line(row, options.kernels), file=sys.stderr, flush=True)

    durations, results = Durations(options.warm, options.seconds), []
    for device in devices:
        size = max(options.size or [_default_size([device]) >> _TUNING_SHIFT])
        results += [tune(job, variants, device, size, durations, show) for job, variants in plan]
    tuned = [dataclasses.asdict(result) for result in results]
    text = json.dumps({"format": "shoal.tuning", "version": FORMAT_VERSION, "results": tuned}, indent=1)
    if options.save:
        options.save.write_text(text, encoding="utf-8")
    print(text if options.json else "\n".join(map(str, results)))


def run(argv: Sequence[str] | None) -> int:
    parser = _parser()
    options = parser.parse_args(argv)
    if options.list:
        print("\n".join(f"{job.name} ({job.group})" for job in JOBS.values()), describe_policies(), sep="\n\n")
        return 0
    try:
        plan = _tunable(plan_of(options.jobs or [*SPACES])) if options.tune else plan_of(options.jobs, options.sample)
        devices = _devices(options.device)
        if options.save:
            options.save.touch()
    except (ValueError, OSError, shoal.DeviceError) as error:
        parser.error(str(error))
    if options.tune:
        _tune(plan, devices, options)
        return 0
    sizes, durations, rows = options.size or [_default_size(devices)], Durations(options.warm, options.seconds), []
    if options.processes > 0:
        _fill_caches(plan, devices, sizes, options.processes)
    for job, variants in plan:
        for size in sizes[:1] if job.size else sizes:
            for row in measure(job, size, devices, variants, durations):
                print(progress_line(row, options.kernels), file=sys.stderr, flush=True)
                rows.append(row)
        if options.save:
            options.save.write_text(_as_json(rows, devices), encoding="utf-8")
    if options.json:
        print(_as_json(rows, devices))
    else:
        print("\n".join(f"{device}: {device.name}" for device in devices))
        print(f"\nThe peer's time over ours, and our time:\n\n{markdown(rows)}")
        for summary in summaries(rows):
            print(f"\n{summary}", end="")
        print()
    has_faults = any(row.status.startswith(("wrong", "failed")) for row in rows)
    return int(has_faults or not any(row.seconds for row in rows))
