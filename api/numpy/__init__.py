"""NumPy on the default device: `import shoal.numpy as np`. It is also the namespace of the array API standard."""

import importlib as _importlib
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

import numpy as _numpy

from shoal._public_paths import publish as _publish
from shoal.dsl.types import bf16 as bfloat16
from shoal.stdlib.numpy.creation import mgrid, ogrid
from shoal.stdlib.numpy.data_types import NamespaceInfo as __array_namespace_info__  # noqa: F401
from shoal.stdlib.numpy.data_types import finfo
from shoal.stdlib.numpy.dispatch import namespace as _namespace
from shoal.stdlib.numpy.joining import c_, r_
from shoal.stdlib.numpy.manipulation import broadcast
from shoal.stdlib.numpy.ndarray import API_VERSIONS as _API_VERSIONS
from shoal.stdlib.numpy.ndarray import ndarray
from shoal.stdlib.numpy.poly1d import poly1d
from shoal.stdlib.numpy.ufuncs import ufunc

# These are NumPy's own: types, constants, settings, and functions of shapes, types or single Python values.
_FROM_NUMPY = """
    bool bool_ int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128
    byte ubyte short ushort intc uintc int_ uint long ulong longlong ulonglong intp uintp half single double csingle
    cdouble generic number integer signedinteger unsignedinteger inexact floating complexfloating dtype dtypes
    e euler_gamma inf nan newaxis pi False_ True_ little_endian typecodes
    isdtype issubdtype promote_types min_scalar_type iterable broadcast_shapes ndindex s_ index_exp
    errstate seterr geterr printoptions set_printoptions get_printoptions
    binary_repr base_repr format_float_positional format_float_scientific exceptions typing
""".split()  # noqa: SIM905
_PACKAGES = ("fft", "lib", "linalg", "random", "testing")
_FUNCTIONS = _namespace()

__array_api_version__ = _API_VERSIONS[-1]
__version__ = _numpy.__version__  # programs test it to learn which of NumPy's rules hold
__all__ = ["bfloat16", "broadcast", "c_", "finfo", "mgrid", "ndarray", "ogrid", "poly1d", "r_", "ufunc"]
if not _TYPE_CHECKING:
    __all__ = sorted({*__all__, *_FUNCTIONS, *_FROM_NUMPY, *_PACKAGES} - {"testing", "typing"})


def __getattr__(name: str) -> _Any:
    if name in _PACKAGES:
        return _importlib.import_module(f"{__name__}.{name}")
    if name in _FROM_NUMPY:
        return getattr(_numpy, name)
    if not name.startswith("_") and name in dir(_numpy):
        raise AttributeError(
            f"shoal.numpy has no {name}: to use NumPy's on the host, pass it a.numpy() in place of each array a"
        )
    if not name.startswith("_"):
        getattr(_numpy, name)  # of a name that NumPy has removed, its error gives the replacement
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, "__array_api_version__", "__array_namespace_info__"})


globals().update(_FUNCTIONS)
globals().update({name: vars(_numpy)[name] for name in _FROM_NUMPY if name in vars(_numpy)})
for _name, _function in (*_FUNCTIONS.items(), ("broadcast", broadcast), ("finfo", finfo), ("poly1d", poly1d)):
    _publish(_function, __name__, _name)
