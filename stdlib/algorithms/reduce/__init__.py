"""Reductions: of whole arrays, along axes, and of segments."""
