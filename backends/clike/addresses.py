"""Spells `index * stride + offset`."""

from shoal.backends.clike.forms import ARITHMETIC, PRIMARY, PRODUCT, SUM, TIGHT, Expression, within
from shoal.dsl.ir.nodes import Access, Const


def fixed_address(access: Access) -> int | None:
    """The byte at which an access to a buffer starts, if that is a constant.

    One below zero can only be in code that never runs, where compilers would refuse it all the same.
    """
    if isinstance(access.index, Const) or not access.stride:
        return max(0, access.index.low * access.stride + access.offset)
    return None


def scaled(index: Expression, stride: int, offset: int, suffix: str = "") -> Expression:
    """`suffix` marks the constants' type."""
    if stride != 1:
        index = f"{within(index, TIGHT | PRODUCT)} * {stride}{suffix}", PRODUCT
    if offset:
        index = f"{within(index, ARITHMETIC)} {'-' if offset < 0 else '+'} {abs(offset)}{suffix}", SUM
    return index


def number(value: int, suffix: str = "") -> Expression:
    return f"{value}{suffix}", PRIMARY
