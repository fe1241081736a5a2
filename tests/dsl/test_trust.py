import functools
import importlib

import numpy as np
import pytest

import shoal
from shoal.bench import kernel_jobs
from shoal.dsl.trust import is_trusted, is_trusted_module


def test_the_library_is_trusted_and_the_benchmark_is_not():
    assert is_trusted(shoal.sort) and is_trusted(shoal.group.reduce)
    assert not is_trusted_module(kernel_jobs.__name__)


def test_borrowing_a_library_functions_name_keeps_the_checks(sim_device):
    @functools.wraps(shoal.group.reduce, assigned=("__module__",))
    def past_the_end(x):
        return x[len(x)]

    def read(x):
        x[0] = past_the_end(x)

    assert not is_trusted(past_the_end)
    with pytest.raises(shoal.BoundsError, match="past_the_end"):
        shoal.kernel(read)[1](np.zeros(4, np.int32))


@pytest.mark.parametrize("marked", [False, True])
def test_the_marker_covers_a_package(tmp_path, monkeypatch, marked):
    package = tmp_path / f"marked_{marked}"
    package.mkdir()
    (package / "__init__.py").write_text("__shoal_trusted__ = True" * marked)
    (package / "inner.py").write_text("def helper(): pass")
    monkeypatch.syspath_prepend(tmp_path)
    assert is_trusted(importlib.import_module(f"{package.name}.inner").helper) == marked
