"""Shoal: write a GPU kernel once in plain Python, and run it on any GPU.

Most names are imported on first use, which keeps `import shoal` quick.
"""

import importlib as _importlib
from typing import TYPE_CHECKING, Any

from shoal import stdlib
from shoal.dsl.diagnostics import BoundsError, CompileError, DeviceError, RaceError, ShoalError, UnsupportedError
from shoal.dsl.structs import struct as struct
from shoal.dsl.types import Const, bool_, f16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64
from shoal.dsl.vectors import mat, mat2, mat3, mat4, vec, vec2, vec3, vec4

# fmt: off
# isort: off
if TYPE_CHECKING:
    from shoal import dask as dask, testing as testing
    from shoal.checking.comparison import compare
    from shoal.checking.report import Report
    from shoal.dsl.front.text import from_source
    from shoal.dsl.language import (
        atomic, barrier, bitcast, byte_permute, clz, cross, ctz, dot, dot4, fma, global_id, global_size, group_count,
        group_id, group_size, length, load, local, local_id, mulhi, normalize, opaque, popcount, shared, store, unroll,
    )
    from shoal.runtime.arrays import Array
    from shoal.runtime.creation import (
        arange, asarray, empty, empty_like, from_dlpack, full, full_like, ones, ones_like, zeros, zeros_like,
    )
    from shoal.runtime.devices import Device, device, devices
    from shoal.runtime.kernels import Kernel, kernel
    from shoal.runtime.profiling import Profile, profile as profile
    from shoal.runtime.recording import Recording, record
    from shoal.runtime.tuning import autotune
    from shoal.runtime.ufuncs import elementwise
    from shoal.stdlib import group, matrix, nn, random as random, subgroup, view
    from shoal.stdlib.counting.functions import bincount, histogram
    from shoal.stdlib.linear.functions import matmul
    from shoal.stdlib.mapping import transform
    from shoal.stdlib.moving.arranging import adjacent_difference, concatenate, gather, reverse, take
    from shoal.stdlib.moving.choosing import where
    from shoal.stdlib.moving.repeating import repeat
    from shoal.stdlib.moving.scattering import scatter
    from shoal.stdlib.operators import add, and_, maximum, minimum, mul, or_, sub, xor
    from shoal.stdlib.reducing.functions import (
        count_if, find_if, inner_product, mismatch, reduce, segmented_reduce, transform_reduce,
    )
    from shoal.stdlib.reducing.like_numpy import (
        all as all, any as any, argmax, argmin, array_equal, max as max, mean, min as min, prod, sum as sum,
    )
    from shoal.stdlib.scanning.functions import (
        cumsum, exclusive_scan, exclusive_scan_by_key, inclusive_scan, inclusive_scan_by_key,
    )
    from shoal.stdlib.scanning.runs import reduce_by_key, run_length_encode, unique_by_key, unique_consecutive
    from shoal.stdlib.scanning.selections import copy_if, copy_where, flatnonzero, partition_if, remove_if
    from shoal.stdlib.sorting import (
        argsort, is_sorted, lower_bound, merge, merge_by_key, searchsorted, segmented_sort, set_difference,
        set_intersection, set_symmetric_difference, set_union, sort, sort_by_key, top_k, unique, upper_bound,
    )

# Names that Python has too, such as `sum`, `struct` and `profile`, stay out, so that `import *` shadows nothing.
__all__ = [  # noqa: RUF022
    "BoundsError", "CompileError", "DeviceError", "RaceError", "ShoalError", "UnsupportedError",
    "Const", "bool_", "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "f16", "f32", "f64",
    "vec", "vec2", "vec3", "vec4", "mat", "mat2", "mat3", "mat4",
    "Device", "device", "devices",
    "Array", "asarray", "from_dlpack", "arange", "empty", "zeros", "ones", "full",
    "empty_like", "zeros_like", "ones_like", "full_like", "elementwise",
    "Kernel", "kernel", "from_source", "Recording", "record", "Profile", "autotune", "compare", "Report",
    "global_id", "local_id", "group_id", "global_size", "group_count", "group_size",
    "shared", "local", "barrier", "unroll", "load", "store", "atomic",
    "bitcast", "opaque", "fma", "popcount", "clz", "ctz", "mulhi", "byte_permute", "dot4",
    "dot", "cross", "length", "normalize",
    "group", "matrix", "nn", "subgroup", "view", "add", "sub", "mul", "minimum", "maximum", "and_", "or_", "xor",
    "transform", "reduce", "transform_reduce", "segmented_reduce", "count_if", "find_if", "mismatch", "inner_product",
    "prod", "mean", "argmin", "argmax", "array_equal", "inclusive_scan", "exclusive_scan", "inclusive_scan_by_key",
    "exclusive_scan_by_key", "cumsum", "copy_if", "copy_where", "remove_if", "partition_if", "flatnonzero",
    "reduce_by_key", "unique_consecutive", "unique_by_key", "run_length_encode", "gather", "reverse",
    "adjacent_difference", "concatenate", "take", "where", "repeat", "scatter", "bincount", "histogram", "matmul",
    "sort", "argsort", "sort_by_key", "segmented_sort", "top_k", "merge", "merge_by_key", "is_sorted", "lower_bound",
    "upper_bound", "set_union", "set_intersection", "set_difference", "set_symmetric_difference", "unique",
    "searchsorted",
]
# isort: on
# fmt: on

_SUBMODULES = ("dask", "testing")
_MODULES = {
    "checking.comparison": "compare",
    "checking.report": "Report",
    "dsl.front.text": "from_source",
    "dsl.language": (
        "global_id local_id group_id global_size group_count group_size shared local barrier unroll load store bitcast "
        "opaque fma popcount clz ctz mulhi byte_permute dot4 dot cross length normalize atomic"
    ),
    "runtime.arrays": "Array",
    "runtime.creation": "asarray from_dlpack empty zeros ones full arange empty_like zeros_like ones_like full_like",
    "runtime.devices": "Device device devices",
    "runtime.kernels": "Kernel kernel",
    "runtime.profiling": "Profile profile",
    "runtime.recording": "Recording record",
    "runtime.tuning": "autotune",
    "runtime.ufuncs": "elementwise",
    "stdlib": " ".join(stdlib.NAMES),
}
_HOMES = {name: home for home, names in _MODULES.items() for name in names.split()}


def _find(name: str) -> Any:
    if name == "__version__":
        return _importlib.import_module("importlib.metadata").version("shoal")
    if name in _SUBMODULES:
        return _importlib.import_module(f"shoal.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'shoal' has no attribute {name!r}")
    globals()[name] = found = getattr(_importlib.import_module(f"shoal.{_HOMES[name]}"), name)
    return found


if TYPE_CHECKING:
    __version__: str
else:  # hidden, so that type checkers report a misspelt name
    __getattr__ = _find


def __dir__() -> list[str]:
    return sorted({*__all__, *_HOMES, "struct"})
