"""Tiles of `shoal.matrix`. Only that module knows which thread holds what, so all work on one goes to its class."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import FunctionType

from shoal.dsl.front.context import Context
from shoal.dsl.front.conversions import typed
from shoal.dsl.front.guards import Static
from shoal.dsl.front.values import Method, TileValue, Value, is_none


def any_tile(*values: Value) -> bool:
    return any(type(value) is TileValue for value in values)


def call_tile_method(context: Context, tile: TileValue, name: str, *args: Value, **named: Value) -> Value:
    return context.call(Static(vars(tile.host)[name]), tile, *args, **named)


def tile_attribute(context: Context, tile: TileValue, name: str) -> Value | None:
    declared = vars(tile.host).get(name)
    if isinstance(declared, property):
        return context.call(Static(declared.fget), tile)
    return Method(Static(declared), tile) if isinstance(declared, FunctionType) else None


def map_tiles(context: Context, function: Callable[..., Value], values: Sequence[Value]) -> Value:
    """`function` of numbers, applied to each element of the tiles among the values, which broadcast."""
    tile = next(value for value in values if isinstance(value, TileValue))
    aligned = call_tile_method(context, tile, "_aligned", tuple(values))
    assert isinstance(aligned, tuple) and isinstance(aligned[1], tuple)
    columns = [column for column in aligned[1] if isinstance(column, tuple)]
    results = tuple(typed(context, function(*operands)) for operands in zip(*columns, strict=True))
    return call_tile_method(context, tile, "_assembled", aligned[0], results)


def differ_in_layout(tiles: Sequence[Value]) -> bool:
    """Whether these are tiles that can meet in one variable, but only once they are `standardized`.

    Accumulators alone never are, since a copy wouldn't follow later changes.
    """
    found = [tile for tile in tiles if isinstance(tile, TileValue)]
    if len(found) < len(tiles) or len({(tile.shape, tile.element) for tile in found}) > 1:
        return False
    is_value = [is_none(tile.accumulator) for tile in found]
    return any(is_value) and not (all(is_value) and len({tile.layout.unguarded for tile in found}) == 1)


def standardized(context: Context, tile: Value) -> Value:
    """The tile's present elements, in the layout that all tiles of its shape can take."""
    assert isinstance(tile, TileValue)
    return call_tile_method(context, tile, "_standardized")
