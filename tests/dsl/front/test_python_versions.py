"""Annotations as each version of Python treats them. The programs are text, since older versions can't parse some."""

import sys

import pytest
from support.processes import run_python

FACTORY = """
    import pickle
    import numpy as np
    from shoal import *

    T = f32
    def make(T):
        @kernel
        def wrap(out):
            total: T = 200
            total += 100
            out[0] = total
        return wrap

    for wrap in (make(u8), make(i32), pickle.loads(pickle.dumps(make(u8)))):
        wrap[1](out := np.zeros(1, f32))
        print(out[0])
"""
GENERIC = """
    import pickle
    import numpy as np
    from shoal import *

    type Bytes = Array[u8]

    @kernel
    def wrap[T](x: Array[T], same: Bytes, out):
        total: T = 200
        total += 100
        out[0] = total

    for k in (wrap, pickle.loads(pickle.dumps(wrap))):
        k[1](np.zeros(1, u8), np.zeros(1, u8), out := np.zeros(1, f32))
        print(out[0])
    try:
        wrap[1](out, out, out)
    except TypeError as error:
        print(error)
"""
LAZY = """
    import pickle
    import numpy as np
    from shoal import *

    def helper(v: OnlyForCheckers) -> OnlyForCheckers:
        return v + 1

    @kernel
    def early(x: Array[Late]):
        x[0] = helper(x[0])

    Late = i32
    for k in (early, pickle.loads(pickle.dumps(early))):
        k[1](x := np.zeros(1, i32))
        print(x[0])
"""


@pytest.mark.parametrize("header", ["", "    from __future__ import annotations"], ids=["plain", "postponed"])
def test_a_variable_that_only_an_annotation_in_the_body_names(tmp_path, header):
    assert run_python(tmp_path, header + FACTORY, SHOAL_DEVICE="sim") == "44.0\n300.0\n44.0\n"


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs the syntax of Python 3.12")
def test_type_parameters_and_aliases(tmp_path):
    assert run_python(tmp_path, GENERIC, SHOAL_DEVICE="sim").startswith("44.0\n44.0\nsame must be an array of u8")


@pytest.mark.skipif(sys.version_info < (3, 14), reason="needs the lazy annotations of Python 3.14")
def test_annotations_that_name_what_is_not_yet_or_never_defined(tmp_path):
    assert run_python(tmp_path, LAZY, SHOAL_DEVICE="sim") == "1\n1\n"
