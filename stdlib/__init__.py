"""The library of parallel algorithms, written in the kernel language. Each name is imported on first use."""

from __future__ import annotations

import importlib
from typing import Any

__shoal_trusted__ = True  # see `dsl/trust.py`

_NAMESPACES = ("group", "matrix", "nn", "random", "subgroup", "view")
_MODULES = {
    "core.named_operators": "add sub mul minimum maximum and_ or_ xor",
    "algorithms.transform.api": "transform",
    "algorithms.reduce.api": "reduce transform_reduce segmented_reduce count_if find_if mismatch inner_product",
    "algorithms.reduce.numpy_api": "sum prod min max mean argmin argmax any all array_equal",
    "algorithms.scan.api": "inclusive_scan exclusive_scan inclusive_scan_by_key exclusive_scan_by_key cumsum",
    "algorithms.scan.select": "copy_if copy_where remove_if partition_if flatnonzero",
    "algorithms.scan.by_key": "reduce_by_key unique_consecutive unique_by_key run_length_encode",
    "algorithms.indexing.gather_api": "gather reverse adjacent_difference concatenate take",
    "algorithms.indexing.where_api": "where",
    "algorithms.indexing.repeat_api": "repeat",
    "algorithms.indexing.scatter_api": "scatter",
    "algorithms.histogram.api": "bincount histogram",
    "algorithms.matmul.api": "matmul",
    "algorithms.sort.api": "sort argsort sort_by_key segmented_sort",
    "algorithms.merge.api": "merge merge_by_key",
    "algorithms.merge.set_operations": "set_union set_intersection set_difference set_symmetric_difference",
    "algorithms.search.binary_search": "is_sorted lower_bound upper_bound searchsorted",
    "algorithms.search.top_k_api": "top_k",
    "algorithms.search.unique_api": "unique",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
_SHADOWING = ("sum", "min", "max", "any", "all", "random")

NAMES = (*_NAMESPACES, *_HOMES)  # `__all__`, and the names that would shadow Python's own
__all__ = [name for name in NAMES if name not in _SHADOWING]


def __getattr__(name: str) -> Any:
    if name in _NAMESPACES:
        return importlib.import_module(f"{__name__}.{name}")
    if name == "elementwise":
        return importlib.import_module("shoal.stdlib.algorithms.elementwise.ufuncs").elementwise
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = found = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return found


def __dir__() -> list[str]:
    return sorted(NAMES)
