"""Parallel algorithms, written in the kernel language."""
