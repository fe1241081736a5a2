"""A NumPy interpreter of the IR that checks for races."""
