"""Checks on finished IR: `uniformity` of control flow at barriers, and the optional `features` that it needs."""
