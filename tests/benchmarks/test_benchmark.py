"""The benchmark's jobs give right results, and it notices when one doesn't. Nothing here asserts a time."""

import dataclasses
import inspect
import json
from pathlib import Path

import numpy as np
import pytest

import shoal
from shoal import bench
from shoal.bench import command, reduction_jobs
from shoal.bench.jobs import JOBS
from shoal.bench.variants import parse_sweep

QUICKLY = ["--device", "sim", "--size", "2^10", "--warm", "0", "--seconds", "0"]


@pytest.mark.parametrize(
    "jobs", ["kernels", "core", "library", "reduction", "gradients", "transfers", "launch", "replayed_launch"]
)
def test_jobs_are_verified_beside_numpy(jobs, capsys):
    assert bench.main([jobs, *QUICKLY, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["version"] == command.FORMAT_VERSION
    assert {(row["status"], row["peer"]) for row in report["results"]} == {("ok", "NumPy")}


@pytest.mark.parametrize(("group", "least"), [("everyday", 50), ("naive", 12), ("programs", 5)])
def test_a_large_group_is_verified_and_has_a_geometric_mean(group, least, capsys):
    assert bench.main([group, *QUICKLY, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    (summary,), ratios = report["summaries"], [row["ratio"] for row in report["results"]]
    assert summary["timed"] == summary["jobs"] == len(ratios) >= least
    assert (summary["geometric_mean"], summary["lowest"]) == (pytest.approx(np.exp(np.log(ratios).mean())), min(ratios))


def test_a_line_is_computed_in_each_run_although_nobody_reads_it(sim_device):
    job = JOBS["line_polynomial"]
    contender = job.ours(sim_device, *job.inputs(64))
    with shoal.profile() as profile:
        for _ in range(3):
            contender.run()
    assert sum(total.launches for total in profile.kernels.values()) >= 3


def test_a_sample_is_spread_over_the_group():
    jobs = [job for job, _ in command.plan_of(["naive"])]
    assert [job for job, _ in command.plan_of(["naive"], 2)] == [jobs[0], jobs[len(jobs) // 2]]


def test_a_wrong_result_gets_no_time(monkeypatch, capsys):
    monkeypatch.setitem(JOBS, "sort", dataclasses.replace(JOBS["sort"], numpy=lambda x: [x]))
    assert bench.main(["sort", "copy", *QUICKLY]) == 1
    rows = {line.split()[1]: line for line in capsys.readouterr().out.splitlines() if line.startswith("|")}
    assert "wrong" in rows["sort"]
    assert "wrong" not in rows["copy"]


def test_a_sweep_runs_every_combination(capsys):
    assert (
        bench.main(["reduce: reduce threads=32/64 items=4/8", "copy: kernels group_size=64", *QUICKLY, "--json"]) == 0
    )
    variants = [row["variant"] for row in json.loads(capsys.readouterr().out)["results"]]
    assert variants == [*(f"threads={t} items={i}" for t in (32, 64) for i in (4, 8)), "group_size=64"]


@pytest.mark.parametrize(
    ("argument", "message"),
    [("srot", "no job 'srot'"), ("sort: radix", "no policy 'radix'"), ("sort: radix_sort size=1", "no field 'size'")],
)
def test_bad_arguments_are_named(argument, message, capsys):
    with pytest.raises(SystemExit):
        bench.main([argument, *QUICKLY])
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("name", ["by_atomics", "by_tree", "by_collective", "by_wide_loads"])
def test_the_manual_shows_the_kernels_that_are_timed(name):
    page = Path(__file__).parents[2] / "docs/tutorials/growing-a-reduction.md"
    assert inspect.getsource(getattr(reduction_jobs, name)) in page.read_text(encoding="utf-8")


def test_sweeps_take_the_names_of_the_first_release():
    for sweep in (Path(__file__).parent / "released_sweeps.txt").read_text().splitlines():
        (variant,) = parse_sweep(sweep)
        with variant.applied():
            assert variant.fields
    assert parse_sweep("attention threads=64 depth=1")[0].fields == (("prefill", (64, 32, 1)),)
