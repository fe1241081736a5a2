"""`shoal bench --tune`, with times that the test makes up."""

import json

import pytest
from support.processes import run_python

from shoal import bench
from shoal.bench import measuring, tuning
from shoal.bench.jobs import JOBS
from shoal.bench.variants import policy_tables
from shoal.selftest.checks import expect
from shoal.stdlib.algorithms.reduce.dispatch import REDUCE

QUICKLY = ["--device", "sim", "--size", "2^10", "--tune", "--json"]


@pytest.fixture
def tune(sim_device, tmp_path, monkeypatch, capsys):
    """Gives the result of tuning on a device that likes 128 threads with 16 items each."""

    def made_up_time(contender, job, durations):
        policy = REDUCE.pick(sim_device._target)
        return 1 + abs(policy.threads - 128) / 100 + abs(policy.items - 16) / 10

    def tune(request):
        assert bench.main([request, *QUICKLY]) == 0
        return json.loads(capsys.readouterr().out)["results"][0]

    monkeypatch.setenv("SHOAL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(measuring, "time_of", made_up_time)
    yield tune
    REDUCE._forget()


def test_the_fastest_policy_is_kept_for_that_device_and_later_processes(tune, sim_device, tmp_path):
    assert tune("reduce")["fields"] == {"threads": 128, "items": 16}
    with REDUCE.override(items=4):
        assert (REDUCE.pick(sim_device._target).threads, REDUCE.pick(sim_device._target).items) == (128, 4)
    program = """
        import shoal
        from shoal.stdlib.algorithms.reduce.dispatch import REDUCE
        print([REDUCE.pick(shoal.device(spec)._target).threads for spec in ("sim", "sim+portable")])
    """
    assert run_python(tmp_path, program) == "[128, 64]\n"
    assert tune("reduce: reduce items=8/32")["fields"] == {}


def test_a_faster_policy_that_gives_wrong_results_is_not_kept(tune, sim_device, monkeypatch):
    monkeypatch.setattr(tuning, "_CHECKS", {"reductions": lambda device: expect("a sum", 1, 2)})
    assert "fails the selftest: a sum" in tune("reduce: reduce threads=128")["note"]
    assert REDUCE.pick(sim_device._target).threads == 64


def test_the_search_spaces_name_what_exists():
    for job, space in tuning.SPACES.items():
        assert job in JOBS and space.check in tuning._CHECKS
        assert all(hasattr(policy_tables()[space.policy].records["gpu"], field) for field in space.values)
