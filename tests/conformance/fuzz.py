"""Long runs of the fuzzers. Exits with 1 if they find a fault, and prints each one cut down.

Differential: Hypothesis writes programs, and each device has to match an interpreter that shares no code with the
compiler. With --mutate, the programs are damaged instead, and only a CompileError may come out. With --groups,
they use barriers and collectives, and each device has to match the simulator.

    PYTHONPATH=tests python -m conformance.fuzz --count 20000 --devices vulkan,opencl,webgpu+portable
"""

import argparse
import functools
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from conformance.fuzzing import groups, mutations, programs, running

import shoal
from shoal.runtime import families

BATCH = 40  # programs from one seed; Hypothesis needs a few examples to warm up
MUTANTS = 10  # of each program


def differential(options, seed):
    """The number of programs run, and their faults."""
    if time.time() > options.deadline:
        return 0, []
    with_f64, checked = seed % 4 == 3, seed % 4 == 1
    texts = programs.sample(BATCH, seed, ("f32", "f16", "f64") if with_f64 else ("f32", "f16"))
    expected, faults = [running.expected_of(text) for text in texts], []
    devices = [spec for spec in options.devices if not with_f64 or "f64" in shoal.device(spec).features]
    for device in devices:
        for start in range(0, BATCH, options.pack):
            part = slice(start, start + options.pack)
            faults += running.faults_on(device, texts[part], expected[part], checked)
    if faults and options.reduce:
        faults[0] = running.reduced(faults[0], checked)
    families._family.cache_clear()  # none is launched again, and thousands this long would fill the memory
    return BATCH * bool(devices), faults


def mutating(options, seed):
    if time.time() > options.deadline:
        return 0, []
    results = mutations.outcomes(programs.sample(BATCH, seed), MUTANTS, seed)
    return len(results), list({fault.symptom: fault for fault in results if not isinstance(fault, str)}.values())


def cooperating(options, seed):
    if time.time() > options.deadline:
        return 0, []
    faults = groups.faults_on(options.devices, seed)
    families._family.cache_clear()
    return 1, faults


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000, help="programs, rounded up to whole batches")
    parser.add_argument("--seed", type=int, default=0, help="of the first batch; the others count up from it")
    parser.add_argument("--devices", type=lambda text: text.split(","), default="sim,sim+portable")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="processes")
    parser.add_argument("--pack", type=int, default=10, help="programs in each shader")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="start no batch after this long")
    parser.add_argument("--no-reduce", dest="reduce", action="store_false", help="print faults as they were found")
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--mutate", action="store_true")
    kind.add_argument("--groups", action="store_true")
    options = parser.parse_args()
    options.deadline = time.time() + 60 * options.minutes
    return options


def main():
    options, start = parse_options(), time.time()
    work, per_seed = (mutating, BATCH * MUTANTS) if options.mutate else (differential, BATCH)
    if options.groups:
        work, per_seed = cooperating, 1
    seeds = range(options.seed, options.seed - (-options.count // per_seed))
    done = found = 0
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        results = pool.map(functools.partial(work, options), seeds)
        for seed in seeds:
            try:
                count, faults = next(results)
            except BrokenProcessPool:
                print(f"# a process crashed, at seed {seed} or one of the next {options.jobs}")
                found += 1
                break
            done, found = done + count, found + len(faults)
            if count and done % 1000 < count:
                print(f"# {done} programs, {found} faults, through seed {seed}", file=sys.stderr, flush=True)
            if faults:
                shown = faults if options.mutate else faults[:1]
                print(
                    f"# seed {seed}: {len(faults)} on {sorted({str(fault.device) for fault in faults})}",
                    *shown,
                    sep="\n",
                    flush=True,
                )
    print(f"{done} programs, {found} faults, {time.time() - start:.0f} s")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
