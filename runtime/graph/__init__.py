"""Captured device commands: recording them for replay, and timing them."""
