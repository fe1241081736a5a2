"""Short seeded runs of the fuzzers. `fuzz.py` makes long ones."""

import collections
import functools
import os
import signal
import time
from unittest import mock

import pytest
from conformance import fuzz
from conformance.fuzzing import gradients, groups, launches, mutations, oracle, programs
from conformance.fuzzing.faults import reduced
from conformance.fuzzing.isolation import Worker
from conformance.fuzzing.running import Pack
from support.targets import NVIDIA_GLSL

from shoal.backends.adjoint import partials
from shoal.backends.optimize import coarsening
from shoal.runtime.device.api import simulator

launch = functools.cache(launches.launch)


@functools.cache
def sample(count=40):
    return Pack.of(programs.sample(count, seed=0))


def check(case, device):
    fault = case.fault_on(device)
    assert not fault, str(fault)


def test_devices_match_the_oracle(shoal_device):
    check(sample(40 if shoal_device.backend == "sim" else 6), shoal_device)


@pytest.mark.parametrize("seed", range(3))
def test_launches_match_the_oracle(shoal_device, seed):
    check(launch(seed), shoal_device)


def test_what_nvidia_is_given_matches_the_oracle():
    device = simulator(NVIDIA_GLSL)
    with mock.patch.object(coarsening, "UnrollAndJam", wraps=coarsening.UnrollAndJam) as rewritten:
        for case in (sample(20), *map(launch, range(10))):
            check(case, device)
    assert rewritten.call_count > 5


@pytest.mark.parametrize("seed", range(2))
def test_cooperating_threads_match_the_simulator(shoal_device, seed):
    check(groups.Program(seed), shoal_device)


def test_gradients_match_dual_numbers(shoal_device):
    cases = [gradients.Program(seed) for seed in range(12 if shoal_device.backend == "sim" else 1)]
    assert all(case.count for case in cases)
    for case in cases:
        check(case, shoal_device)


def test_a_wrong_partial_derivative_is_found(monkeypatch):
    monkeypatch.setitem(partials.RULES, "sin", lambda g, y, x: (g * x.call("cos") * 1.001,))
    assert gradients.Program(20).fault_on("sim").symptom == "wrong gradient"


def test_the_programs_use_the_whole_grammar_and_are_mostly_judged():
    text = "\n".join(programs.sample(200, seed=0))
    for construct in ("break", "continue", "while", "elif", "unroll", "lambda", "helper1(", "local(", " and ", " or "):
        assert construct in text, construct
    for construct in ("vec(", "Pair(", ".bump(", "<< 31", "2147483648", "f16("):
        assert construct in text, construct
    rows = [row for rows in sample().expected for row in rows]
    assert rows.count(None) < len(rows) / 4


def test_the_launches_have_strided_and_overlapping_arrays():
    cases = list(map(launch, range(20)))
    for construct in ("::2", "[::-1]", ".transpose(", "Array[vec(", "Array[Body]"):
        assert any(construct in str(case) for case in cases), construct
    assert sum(len(case.bases) < len(case.views) for case in cases) > 5


def test_a_difference_is_found_and_cut_down(monkeypatch):
    monkeypatch.setitem(oracle.NAMES, "popcount", oracle.NAMES["clz"])
    program = "def program(m, a, b, c):\n    m[1] = b\n    if c > 1:\n        m[2] = popcount(a ^ b)\n    return c"
    fault = Pack.of(["def program(m, a, b, c):\n    return a", program]).fault_on("sim")
    assert reduced(fault).case.text == "def program(m, a, b, c):\n    m[2] = popcount(a)\n    return c"


class Misbehaving:
    """A case whose "driver" is the name of what it does."""

    def fault_on(self, device):
        if device == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(600 if device == "hang" else 0)


def test_a_crash_or_a_hang_is_a_fault_and_the_run_goes_on():
    worker = Worker(timeout=60)
    assert fuzz.attempt(worker, Misbehaving(), "crash").detail == "exit status -9"
    assert fuzz.attempt(worker, Misbehaving(), "behave") is None
    worker.timeout = 0.1
    assert fuzz.attempt(worker, Misbehaving(), "hang").detail == "no answer in 0.1 s"


def test_a_run_names_the_seeds_that_crash(monkeypatch, capsys):
    def attempt(worker, case, device):
        return real_attempt(worker, Misbehaving(), "crash" if case.seed == 8 else "behave")

    real_attempt = fuzz.attempt
    monkeypatch.setattr(fuzz, "attempt", attempt)
    assert (
        fuzz.main(
            ["--count", "3", "--seed", "7", "--kinds", "groups", "--devices", "sim", "--jobs", "1", "--reduce", "0"]
        )
        == 1
    )
    printed = capsys.readouterr().out
    assert "# seed 8: crash" in printed and "3 programs, 1 faults, seeds 7 to 9" in printed


@pytest.mark.parametrize("seed", range(2))
def test_damaged_programs_raise_only_compile_errors(seed):
    results = mutations.outcomes(sorted(sample().programs, key=len)[:10], 10, seed)
    faults = [result for result in results if not isinstance(result, str)]
    assert not faults, str(faults[0])
    counts = collections.Counter(results)
    assert counts["compiled"] > 5 and counts["refused"] > 5
