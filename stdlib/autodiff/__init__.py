"""Gradients: the public transformations, and the rules for those of the library's functions that need one."""
