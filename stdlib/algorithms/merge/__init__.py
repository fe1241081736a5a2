"""Merging by merge path: `api` and `kernels`, and on top of them `merge_sort` and `set_operations`."""
