"""Runs mutants in the simulator and under Oclgrind, and prints what each of them found, as JSON.

    python -m support.second_opinion JOB...

The process has to have Oclgrind as its OpenCL driver, with the variables in `CHECKS`.
"""

import json
import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from support import workload
from support.mutants import ROOT, Hunt, find_sites

import shoal
from shoal.backends.opencl.emitter import emit
from shoal.runtime.device.api import simulator
from shoal.runtime.device.disk_cache import SHADERS

ICDS = ("/usr/lib/oclgrind/liboclgrind-rt-icd.so", "/usr/local/lib/liboclgrind-rt-icd.so")
CHECKS = {"OCLGRIND_DATA_RACES": "1", "OCLGRIND_UNIFORM_WRITES": "1", "OCLGRIND_MAX_ERRORS": "2000000000"}


def finds_a_race(driver, shader, groups, buffers, params):
    shader = replace(shader, source=emit(shader.kernel, driver.target, shader.inline_params))
    copies = [driver.allocate(len(buffer.data)) for buffer in buffers]
    for copy, buffer in zip(copies, buffers, strict=True):
        driver.write(copy, 0, buffer.data.data)
    program, stderr = driver.compile(shader, SHADERS), os.dup(2)
    with tempfile.TemporaryFile() as log:
        os.dup2(log.fileno(), 2)
        try:
            program.launch(groups, copies, params)
            driver.synchronize()
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
        log.seek(0)
        return any(b"data race" in line for line in log)


def library():
    x = np.random.default_rng(0).integers(0, 200, 700, np.int32)
    assert shoal.reduce(x) == x.sum()
    assert np.array_equal(shoal.inclusive_scan(x), x.cumsum())
    assert np.array_equal(shoal.bincount(x), np.bincount(x))
    assert np.array_equal(shoal.sort(x, less=lambda a, b: a < b), np.sort(x))


def main(jobs):
    oclgrind = shoal.device("opencl:oclgrind")
    verdicts = []

    def witness(site, mutant, groups, buffers, params, error):
        theirs = finds_a_race(oclgrind._context.driver, mutant, groups, buffers, params)
        verdicts.append({"site": site.name, "sim": bool(error), "oclgrind": theirs})

    sites = find_sites([Path(workload.__file__), *sorted((ROOT / "stdlib").rglob("*.py"))])
    with Hunt(sites, witness).running(), simulator(replace(oclgrind._target, kind="gpu")):
        for job in jobs:
            {"kernels": workload.kernels, "library": library}[job]()
    print(json.dumps(verdicts))


if __name__ == "__main__":
    main(sys.argv[1:])
