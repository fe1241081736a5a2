"""Short seeded runs of the fuzzers. `fuzz.py` makes long ones."""

import collections
import functools

import pytest
from conformance.fuzzing import groups, mutations, programs, running


@functools.cache
def sample():
    texts = programs.sample(40, random_seed=0)
    return texts, [running.expected_of(text) for text in texts]


def test_devices_match_the_oracle(shoal_device):
    count = 40 if shoal_device.backend == "sim" else 6
    texts, expected = (items[-count:] for items in sample())
    faults = running.faults_on(shoal_device, texts, expected)
    assert not faults, str(faults[0])


@pytest.mark.parametrize("seed", range(2))
def test_cooperating_threads_match_the_simulator(shoal_device, seed):
    faults = groups.faults_on([shoal_device], seed)
    assert not faults, str(faults[0])


def test_the_programs_use_the_whole_grammar_and_are_mostly_judged():
    texts, expected = sample()
    for construct in ("break", "continue", "while", "elif", "unroll", "lambda", "helper1(", "local(", " and ", " or "):
        assert any(construct in text for text in texts), construct
    rows = [row for rows in expected for row in rows]
    assert rows.count(None) < len(rows) / 4


def test_a_difference_is_found_and_cut_down(monkeypatch):
    monkeypatch.setitem(running.oracle.NAMES, "popcount", running.oracle.NAMES["clz"])
    program = "def program(m, a, b, c):\n    m[1] = b\n    if c > 1:\n        m[2] = popcount(a)\n    return c"
    (fault,) = running.faults_on("sim", [program], [running.expected_of(program)])
    assert running.reduced(fault).program == "def program(m, a, b, c):\n    m[2] = popcount(a)\n    return c"


@pytest.mark.parametrize("seed", range(2))
def test_damaged_programs_raise_only_compile_errors(seed):
    results = mutations.outcomes(sorted(sample()[0], key=len)[:10], 10, seed)
    faults = [result for result in results if not isinstance(result, str)]
    assert not faults, str(faults[0])
    counts = collections.Counter(results)
    assert counts["compiled"] > 5 and counts["refused"] > 5
