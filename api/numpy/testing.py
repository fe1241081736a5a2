"""NumPy's `testing`. Its assertions are given copies on the host, since they tell arrays by NumPy's classes."""

from typing import Any as _Any

import numpy.testing as _testing

from shoal.stdlib.numpy.files import given_host_copies as _given_host_copies


def __getattr__(name: str) -> _Any:
    if name.startswith("_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    found = getattr(_testing, name)
    return _given_host_copies(found) if name.startswith("assert_") and name.endswith("equal") else found
