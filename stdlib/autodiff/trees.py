"""Arguments and results as trees: tuples, lists and dicts, with arrays or numbers for leaves. None is an empty tree."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any


def leaves_of(tree: object) -> list[Any]:
    if isinstance(tree, dict):
        tree = list(tree.values())
    if isinstance(tree, tuple | list):
        return [leaf for item in tree for leaf in leaves_of(item)]
    return [] if tree is None else [tree]


def map_leaves(function: Callable[[Any], object], tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: map_leaves(function, item) for key, item in tree.items()}
    if isinstance(tree, tuple | list):
        items = [map_leaves(function, item) for item in tree]
        return tree._make(items) if hasattr(tree, "_make") else items if isinstance(tree, list) else tuple(items)
    return None if tree is None else function(tree)


def with_leaves(tree: object, leaves: Iterable[object]) -> Any:
    remaining = iter(leaves)
    return map_leaves(lambda _: next(remaining), tree)


def matching_leaves(model: object, tree: object, name: str) -> list[Any]:
    """What `tree` has for each leaf of `model`. None stands for any part of it."""
    if model is None:
        return []
    if tree is None:
        return [None] * len(leaves_of(model))
    if isinstance(model, dict):
        if not isinstance(tree, dict) or tree.keys() != model.keys():
            raise TypeError(f"{name} must be a dict with the keys {list(model)}")
        return [leaf for key in model for leaf in matching_leaves(model[key], tree[key], f"{name}[{key!r}]")]
    if isinstance(model, tuple | list):
        if not isinstance(tree, tuple | list) or len(tree) != len(model):
            raise TypeError(f"{name} must be a tuple or list of {len(model)} items")
        pairs = enumerate(zip(model, tree, strict=True))
        return [leaf for k, (own, item) in pairs for leaf in matching_leaves(own, item, f"{name}[{k}]")]
    return [tree]
