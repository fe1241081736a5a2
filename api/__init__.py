"""Shoal: write a GPU kernel once in plain Python, and run it on any GPU."""
