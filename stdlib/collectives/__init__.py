"""Kernel code that the threads of a subgroup or a group run together: loads, reductions, scans and sorts."""
