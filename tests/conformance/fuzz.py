"""Long runs of the fuzzers. Exits with 1 if they find a fault, and prints each one cut down, with its seed.

Each seed gives a batch of programs for one thread, launches over strided and overlapping arrays, and a kernel whose
threads cooperate. The kind "gradients" checks derivatives against dual numbers.

With --mutate, programs are damaged instead, and only a CompileError may come out.

    PYTHONPATH=tests python -m conformance.fuzz --count 20000 --devices vulkan,opencl,webgpu+portable
"""

import argparse
import collections
import functools
import itertools
import logging
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from conformance.fuzzing import gradients, groups, launches, mutations, programs
from conformance.fuzzing.faults import Fault, reduced
from conformance.fuzzing.isolation import Crash, Worker
from conformance.fuzzing.running import Pack

import shoal
from shoal.runtime.jit import specializations

PROGRAMS, LAUNCHES = 36, 3  # in a batch, beside one cooperating kernel
GRADIENTS = 20  # in a batch, if they are asked for
MUTANTS = 10  # of each program


def batch(options, seed):
    """The seed's cases, and the devices that can run them."""
    with_f64, checked = seed % 4 == 3, seed % 4 == 1
    floats = ("f32", "f16", "f16", "f64") if with_f64 else ("f32", "f16", "f16")
    devices = [spec for spec in options.devices if not with_f64 or "f64" in shoal.device(spec).features]
    cases = []
    if "threads" in options.kinds:
        texts = programs.sample(PROGRAMS, seed, floats)
        cases += [Pack.of(texts[start : start + options.pack], checked) for start in range(0, PROGRAMS, options.pack)]
    if "launches" in options.kinds:
        cases += [launches.launch(seed * LAUNCHES + number, floats) for number in range(LAUNCHES)]
    if "groups" in options.kinds:
        cases.append(groups.Program(seed))
    if "gradients" in options.kinds:
        cases += [gradients.Program(seed * GRADIENTS + number) for number in range(GRADIENTS)]
    return cases if devices else [], devices


def _fault_on(case, device):
    """Runs in the child. A shader that had to be built again is right, but is shown, since it is also slow."""
    logging.basicConfig(format="# %(message)s")
    try:
        return case.fault_on(device)
    finally:
        # None is launched again, and thousands this long would fill the memory.
        specializations._kernel_cache.cache_clear()


def attempt(worker, case, device):
    try:
        return worker.call(_fault_on, case, device)
    except Crash as crash:
        return Fault(device, case, "crash", str(crash))


def differential(options, worker, seed):
    """The number of programs run, and their faults."""
    cases, devices = worker.call(batch, options, seed)
    faults = list(filter(None, (attempt(worker, case, device) for device in devices for case in cases)))
    if faults and options.reduce:
        faults[0] = reduced(faults[0], functools.partial(attempt, worker), options.reduce)
    return sum(case.count for case in cases), faults


def mutating(options, worker, seed):
    results = worker.call(mutations.outcomes, programs.sample(PROGRAMS, seed), MUTANTS, seed)
    return len(results), list({fault.symptom: fault for fault in results if not isinstance(fault, str)}.values())


def parse_options(argv):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000, help="programs; the batches under way are finished")
    parser.add_argument("--seed", type=int, default=0, help="of the first batch; the others count up from it")
    parser.add_argument("--devices", type=lambda text: text.split(","), default="sim,sim+portable")
    parser.add_argument("--kinds", type=lambda text: text.split(","), default="threads,launches,groups")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="processes")
    parser.add_argument("--pack", type=int, default=12, help="programs in each shader")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="start no batch after this long")
    parser.add_argument("--timeout", type=float, default=120, help="seconds after which a shader counts as a crash")
    parser.add_argument("--reduce", type=float, default=60, help="seconds to spend on cutting each fault down")
    parser.add_argument("--mutate", action="store_true")
    options = parser.parse_args(argv)
    if unknown := set(options.kinds) - {*parser.get_default("kinds").split(","), "gradients"}:
        parser.error(f"unknown kinds: {', '.join(sorted(unknown))}")
    return options


def main(argv=None):
    options, start = parse_options(argv), time.monotonic()
    work = mutating if options.mutate else differential
    seeds, totals, lock = itertools.count(options.seed), collections.Counter(), threading.Lock()

    def run_batches(_):
        worker = Worker(options.timeout)
        while totals["programs"] < options.count and time.monotonic() - start < 60 * options.minutes:
            with lock:
                seed = next(seeds)
            try:
                count, faults = work(options, worker, seed)
            except Crash as crash:
                count, faults = 0, [Fault("compiler", "", "crash", str(crash))]
            with lock:
                totals.update(programs=count, faults=len(faults))
                if totals["programs"] % 1000 < count:
                    print(f"# {totals['programs']} programs, {totals['faults']} faults", file=sys.stderr, flush=True)
                if faults:
                    summary = ", ".join(sorted({f"{fault.symptom} on {fault.device}" for fault in faults}))
                    print(f"# seed {seed}: {summary}", *faults[: None if options.mutate else 1], sep="\n", flush=True)
        worker.stop()

    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(run_batches, range(options.jobs)))
    used = f"seeds {options.seed} to {next(seeds) - 1}"
    print(f"{totals['programs']} programs, {totals['faults']} faults, {used}, {time.monotonic() - start:.0f} s")
    return 1 if totals["faults"] else 0


if __name__ == "__main__":
    sys.exit(main())
