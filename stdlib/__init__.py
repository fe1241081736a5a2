"""The library of parallel algorithms, written in the kernel language. Each name is imported on first use."""

from __future__ import annotations

import importlib
from typing import Any

_NAMESPACES = ("group", "matrix", "nn", "random", "subgroup", "view")
_MODULES = {
    "operators": "add sub mul minimum maximum and_ or_ xor",
    "mapping": "transform",
    "reducing.functions": "reduce transform_reduce segmented_reduce count_if find_if mismatch inner_product",
    "reducing.like_numpy": "sum prod min max mean argmin argmax any all array_equal",
    "scanning.functions": "inclusive_scan exclusive_scan inclusive_scan_by_key exclusive_scan_by_key cumsum",
    "scanning.selections": "copy_if copy_where remove_if partition_if flatnonzero",
    "scanning.runs": "reduce_by_key unique_consecutive unique_by_key run_length_encode",
    "moving.arranging": "gather reverse adjacent_difference concatenate take",
    "moving.choosing": "where",
    "moving.repeating": "repeat",
    "moving.scattering": "scatter",
    "counting.functions": "bincount histogram",
    "linear.functions": "matmul",
    "sorting": (
        "sort argsort sort_by_key segmented_sort top_k merge merge_by_key is_sorted lower_bound upper_bound "
        "set_union set_intersection set_difference set_symmetric_difference unique searchsorted"
    ),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
_SHADOWING = ("sum", "min", "max", "any", "all", "random")

NAMES = (*_NAMESPACES, *_HOMES)  # `__all__`, and the names that would shadow Python's own
__all__ = [name for name in NAMES if name not in _SHADOWING]


def __getattr__(name: str) -> Any:
    if name in _NAMESPACES:
        return importlib.import_module(f"{__name__}.{name}")
    if name == "elementwise":  # it lives beside the operators of arrays, which are built on it
        return importlib.import_module("shoal.runtime.ufuncs").elementwise
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = found = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return found


def __dir__() -> list[str]:
    return sorted(NAMES)
