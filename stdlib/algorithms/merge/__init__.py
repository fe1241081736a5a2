"""Merging sorted arrays, the merge sort, and operations on sorted sets."""
