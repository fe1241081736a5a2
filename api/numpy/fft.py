"""NumPy's `fft` on the device. It is also the array API standard's extension of that name."""

from typing import Any as _Any

from shoal._public_paths import publish as _publish
from shoal.stdlib.numpy.dispatch import namespace as _namespace

_FUNCTIONS = _namespace("fft")
__all__ = sorted(_FUNCTIONS)

globals().update(_FUNCTIONS)
for _name, _function in _FUNCTIONS.items():
    _publish(_function, __name__, _name)


def __getattr__(name: str) -> _Any:
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
