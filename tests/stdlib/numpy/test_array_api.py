"""`shoal.numpy` as the namespace of the array API standard, and the libraries that are written for one."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import shoal.numpy as xp


def test_the_namespace_describes_each_device(on_sim):
    x, info = xp.ones(2), xp.__array_namespace_info__()
    assert x.__array_namespace__() is x.__array_namespace__(api_version="2025.12") is xp
    assert info.default_device() is x.device and info.default_dtypes()["real floating"] == xp.float64
    assert list(info.dtypes(device="sim+portable", kind=("real floating", "bool"))) == ["bool", "float32"]
    assert type(xp.finfo(x).eps) is float and xp.iinfo(xp.arange(1)).bits == 64
    with pytest.raises(ValueError, match=r"not '2020\.10'"):
        x.__array_namespace__(api_version="2020.10")


def test_every_function_is_reached_by_numpys_of_that_name():
    """NumPy's dispatch finds a function by its module and name, which for an alias are another's."""
    for name, function in vars(xp).items():
        if callable(function) and hasattr(twin := vars(np).get(name), "_implementation"):
            assert getattr(xp, twin.__name__) is function


def test_the_table_of_what_is_covered_is_current():
    script = runpy.run_path(str(Path(__file__).parents[3] / "scripts" / "write_numpy_coverage.py"))
    page = script["PAGE"].read_text(encoding="utf-8")
    assert page.startswith(script["covered_text"]()), "run scripts/write_numpy_coverage.py"


def test_scipy_and_scikit_learn_compute_on_the_device():
    pytest.importorskip("sklearn", reason="needs the extra dev")
    program = Path(__file__).with_name("array_api_program.py")
    environment = os.environ | {"SCIPY_ARRAY_API": "1", "SHOAL_DEVICE": "sim"}
    done = subprocess.run([sys.executable, program], capture_output=True, text=True, timeout=300, env=environment)
    assert done.stdout.split() == ["zscore", "softmax", "PCA", "Ridge"], done.stderr


@pytest.mark.parametrize("name", ["erf", "erfc", "gamma", "gammaln", "expit", "log_expit", "logit", "ndtr", "xlogy"])
def test_the_ufuncs_of_scipy_special(on_sim, name):
    function = getattr(pytest.importorskip("scipy.special", reason="needs the extra dev"), name)
    for x in (np.float32([-9.5, -0.0, 0, 0.1, 0.5001, 1, 20, np.inf, np.nan]), np.arange(5)):
        operands = [x, x[:, None]][: function.nin]
        found, wanted = function(*map(xp.asarray, operands)), function(*operands)
        assert (type(found), found.dtype) == (xp.ndarray, wanted.dtype)
        np.testing.assert_allclose(found.numpy(), wanted, rtol=128 * np.finfo(wanted.dtype).eps)
