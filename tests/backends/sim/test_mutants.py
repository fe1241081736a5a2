"""A slice of `scripts/mutate.py`, and a sample of its mutants put before Oclgrind too."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from support import second_opinion, workload
from support.mutants import ROOT, Hunt, find_sites, sites_in

import shoal
import shoal.stdlib
from shoal import atomic, barrier, global_id, i32, kernel, local_id, shared
from shoal.runtime.device.api import simulator

HARMLESS = tomllib.loads(Path(__file__).with_name("harmless_mutants.toml").read_text())
SOURCES = Path(shoal.stdlib.__file__).parent, ROOT / "examples"  # the first may be installed outside the checkout


@kernel(group_size=8)
def specimen(x, counts):
    tile = shared(i32, 8)
    barrier()
    tile[local_id()] = x[global_id()]
    barrier()
    atomic.add(x, global_id(), tile[7 - local_id()])
    atomic.max(counts, 0, global_id())
    atomic.exchange(counts, 1, 5)
    atomic.cas(counts, 2, 0, 9)
    if len(x) == 0:
        barrier()


def test_each_kind_of_mutant_and_verdict():
    x, counts, sites = np.arange(16, dtype=i32), np.zeros(3, i32), find_sites([Path(__file__)])
    with Hunt(sites).running(), simulator():
        specimen[16](x, counts)
    assert (x.tolist(), counts.tolist()) == ([7] * 8 + [23] * 8, [15, 5, 9])
    assert [site.status for site in sites.values()] == [
        "survived",
        "reported",
        "survived",
        *["reported"] * 3,
        "survived",
    ]


def test_the_librarys_mutants_are_reported():
    sites = sites_in(SOURCES)
    with Hunt(sites).running(), simulator():
        workload.scans()
        workload.sorts()
        shoal.bincount(np.arange(20_000) % 7)
    reached = [site for site in sites.values() if site.tries]
    assert sum(site.status == "reported" for site in reached) >= 15
    assert [site.name for site in reached if site.status == "missed"] == []
    assert [site.name for site in reached if site.report and site.name in HARMLESS] == []


def test_the_list_of_harmless_mutants_names_real_sites():
    assert HARMLESS.keys() <= {site.name for site in sites_in(SOURCES).values()}


def test_oclgrind_agrees(tmp_path):
    icd = next(filter(os.path.exists, second_opinion.ICDS), None)
    if not icd:
        (pytest.fail if os.environ.get("SHOAL_REQUIRE_BACKENDS") == "1" else pytest.skip)("Oclgrind isn't installed")
    (tmp_path / "oclgrind.icd").write_text(icd)
    jobs = ["kernels", *(["library"] if os.environ.get("SHOAL_TEST_THOROUGH") == "1" else [])]
    environment = os.environ | second_opinion.CHECKS | {"OCL_ICD_VENDORS": str(tmp_path)}
    command = [sys.executable, "-m", "support.second_opinion", *jobs]
    done = subprocess.run(command, cwd=ROOT / "tests", env=environment, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stderr
    verdicts = json.loads(done.stdout)
    print(*verdicts, sep="\n")
    assert sum(verdict["sim"] for verdict in verdicts) >= 4
    assert [verdict for verdict in verdicts if verdict["sim"] != verdict["oclgrind"]] == []
