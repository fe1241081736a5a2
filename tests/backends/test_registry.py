"""A backend is known to the rest of Shoal by its record alone."""

from dataclasses import replace

import numpy as np

import shoal
from shoal.backends.registry import BACKENDS, BY_LANGUAGE
from shoal.dsl.target import Target


@shoal.kernel
def double(x):
    x[shoal.global_id()] *= 2


def test_a_registered_backend_generates_source_under_its_name_and_its_language(monkeypatch):
    toy = replace(
        BACKENDS["opencl"],
        name="toy",
        language="toy_c",
        offline_target=Target("toy_c").portable(),
        emit=lambda kernel, target, inline_params: f"{kernel.name} in {target.language}",
    )
    monkeypatch.setitem(BACKENDS, toy.name, toy)
    monkeypatch.setitem(BY_LANGUAGE, toy.language, toy)
    x = np.zeros(4, np.float32)
    assert double.source("toy", x) == double.source("toy_c", x) == "double in toy_c"
