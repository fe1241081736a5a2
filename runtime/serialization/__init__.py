"""Pickling of arrays, kernels and the functions that kernels call."""
