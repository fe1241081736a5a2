"""`shoal.numpy`, and NumPy's dispatch on both kinds of array, against NumPy. `make test-numpy` runs it all."""

import os
from pathlib import Path

import pytest
from support.numpy_expressions import check, check_in_32_bits, check_replays, samples

import shoal.numpy as xp

_LINES = (Path(__file__).parent / "expressions.txt").read_text(encoding="utf-8").splitlines()
ALL = {f"line{k + 1}": line.removeprefix("! ") for k, line in enumerate(_LINES) if line and line[0] != "#"}
QUICK = {name: line for name, line in ALL.items() if f"! {line}" in _LINES}
IS_THOROUGH = os.environ.get("SHOAL_TEST_THOROUGH") == "1"


@pytest.mark.parametrize("name", ALL)
def test_on_the_simulator(on_sim, name):
    check(ALL[name])


@pytest.mark.parametrize("name", [name for name in (ALL if IS_THOROUGH else QUICK) if "ndarray only" not in ALL[name]])
def test_on_plain_arrays(on_sim, name):
    check_in_32_bits(ALL[name])


@pytest.mark.parametrize("is_deferred", [False, True])
@pytest.mark.parametrize("name", ALL if IS_THOROUGH else QUICK)
def test_repeated_calls(on_sim, name, is_deferred):
    check_replays(ALL[name], is_deferred)


@pytest.mark.parametrize("name", ALL if IS_THOROUGH else [name for name in QUICK if "[j, j]" in QUICK[name]])
def test_on_every_device(shoal_device, name):
    if "f64" in shoal_device.features:
        check(ALL[name], samples(seed=1))
    else:
        check_in_32_bits(ALL[name], xp, xp.asarray)
