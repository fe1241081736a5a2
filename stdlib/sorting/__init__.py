"""Sorting, merging, searching and sets."""

from shoal.stdlib.sorting.best import top_k
from shoal.stdlib.sorting.distinct import unique
from shoal.stdlib.sorting.merges import merge, merge_by_key
from shoal.stdlib.sorting.searches import is_sorted, lower_bound, searchsorted, upper_bound
from shoal.stdlib.sorting.sets import set_difference, set_intersection, set_symmetric_difference, set_union
from shoal.stdlib.sorting.sorts import argsort, segmented_sort, sort, sort_by_key
from shoal.stdlib.sorting.tile_sort import group_sort

__all__ = [
    "argsort",
    "group_sort",
    "is_sorted",
    "lower_bound",
    "merge",
    "merge_by_key",
    "searchsorted",
    "segmented_sort",
    "set_difference",
    "set_intersection",
    "set_symmetric_difference",
    "set_union",
    "sort",
    "sort_by_key",
    "top_k",
    "unique",
    "upper_bound",
]
