"""Algorithms that move elements about."""
