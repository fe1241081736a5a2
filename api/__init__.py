"""Shoal: write a GPU kernel once in plain Python, and run it on any GPU.

Most names are imported on first use, which keeps `import shoal` quick. Type checkers can't follow that, so they read
`__init__.pyi`, which `scripts/write_public_stub.py` writes from the tables here.
"""

import importlib as _importlib

from shoal import _public_paths, _released_paths, _upcalls, stdlib  # noqa: F401

# Every public name, under the module that defines it.
_MODULES = {
    "dsl.diagnostics": "BoundsError CompileError DeviceError RaceError ShoalError UnsupportedError",
    "dsl.front.from_text": "from_source",
    "dsl.language": (
        "barrier bit_reverse bitcast byte_permute clz cross ctz dot dot4 fma global_id global_size group_count "
        "group_id group_size length load local local_id mulhi normalize opaque popcount shared store unroll"
    ),
    "dsl.structs": "struct",
    "dsl.types": "Const bf16 bool_ c64 c128 f16 f32 f64 i8 i16 i32 i64 u8 u16 u32 u64",
    "dsl.vectors": "mat mat2 mat3 mat4 vec vec2 vec3 vec4",
    "runtime.array.arrays": "Array",
    "runtime.device.api": "Device device devices",
    "runtime.device.profiling": "Profile profile",
    "runtime.graph.recording": "Recording record",
    "runtime.jit.autotuner": "autotune",
    "runtime.jit.kernels": "Kernel kernel",
    "stdlib.core.creation": (
        "arange asarray empty empty_like from_dlpack full full_like ones ones_like zeros zeros_like"
    ),
    "stdlib.algorithms.elementwise.ufuncs": "elementwise",
    "stdlib.algorithms.histogram.api": "bincount histogram",
    "stdlib.algorithms.indexing.gather_api": "adjacent_difference concatenate gather reverse take",
    "stdlib.algorithms.indexing.repeat_api": "repeat",
    "stdlib.algorithms.indexing.scatter_api": "scatter",
    "stdlib.algorithms.indexing.where_api": "where",
    "stdlib.algorithms.matmul.api": "matmul",
    "stdlib.algorithms.merge.api": "merge merge_by_key",
    "stdlib.algorithms.merge.set_operations": "set_difference set_intersection set_symmetric_difference set_union",
    "stdlib.algorithms.reduce.api": "count_if find_if inner_product mismatch reduce segmented_reduce transform_reduce",
    "stdlib.algorithms.reduce.numpy_api": "all any argmax argmin array_equal max mean min prod sum",
    "stdlib.algorithms.scan.api": "cumsum exclusive_scan exclusive_scan_by_key inclusive_scan inclusive_scan_by_key",
    "stdlib.algorithms.scan.by_key": "reduce_by_key run_length_encode unique_by_key unique_consecutive",
    "stdlib.algorithms.scan.select": "copy_if copy_where flatnonzero partition_if remove_if",
    "stdlib.algorithms.search.binary_search": "is_sorted lower_bound searchsorted upper_bound",
    "stdlib.algorithms.search.top_k_api": "top_k",
    "stdlib.algorithms.search.unique_api": "unique",
    "stdlib.algorithms.sort.api": "argsort segmented_sort sort sort_by_key",
    "stdlib.algorithms.transform.api": "transform",
    "stdlib.autodiff.api": "grad value_and_grad vjp",
    "stdlib.autodiff.custom": "custom_vjp stop_gradient",
    "stdlib.core.named_operators": "add and_ maximum minimum mul or_ sub xor",
    "stdlib.hash_grid": "HashGrid",
    "checking.api": "compare",
    "checking.report": "Report",
}
_LIBRARY_NAMESPACES = ("group", "matrix", "nn", "random", "subgroup", "view")
_NAMESPACES = ("atomic", "intrinsics", "numpy", *_LIBRARY_NAMESPACES)
_OPTIONAL_NAMESPACES = ("dask", "onnx", "testing", "torch")  # these need extras, so nothing lists them
_SHADOWING = ("all", "any", "max", "min", "numpy", "profile", "random", "struct", "sum")  # not for `import *`
# The pickler finds a type's public name among this module's globals, so these are not left until their first use.
_LOADED_AT_ONCE = ("dsl.diagnostics", "dsl.structs", "dsl.types", "dsl.vectors")

_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
__all__ = [name for name in (*_HOMES, *_NAMESPACES) if name not in _SHADOWING]


def __getattr__(name: str) -> object:
    if name == "__version__":
        return _importlib.import_module("importlib.metadata").version("shoal")
    if name in _NAMESPACES or name in _OPTIONAL_NAMESPACES:
        return _importlib.import_module(f"shoal.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'shoal' has no attribute {name!r}")
    globals()[name] = found = getattr(_importlib.import_module(f"shoal.{_HOMES[name]}"), name)
    _public_paths.publish_loaded(_HOMES)
    return found


def __dir__() -> list[str]:
    return sorted({*_HOMES, *_NAMESPACES})


for _module in _LOADED_AT_ONCE:
    for _name in _MODULES[_module].split():
        globals()[_name] = getattr(_importlib.import_module(f"shoal.{_module}"), _name)
_public_paths.publish_loaded(_HOMES)
_public_paths.mirror(stdlib, [*_LIBRARY_NAMESPACES, *(n for n in _HOMES if _HOMES[n].startswith("stdlib."))], __all__)
