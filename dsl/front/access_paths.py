"""Access paths: how a launch gets from the kernel's function and arguments to an object that its compilation read.

A path is an expression tree, like a `Source` in TorchDynamo. Paths compare by identity.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal


class AccessPath:
    __slots__ = ()

    def attribute(self, name: str) -> Attribute:
        return Attribute(self, name)

    def item(self, key: object) -> Item:
        return Item(self, key)


@dataclass(eq=False, slots=True)
class Root(AccessPath):
    """Something that each launch supplies."""

    name: str


FUNCTION = Root("function")
ARGUMENTS = Root("args")  # a tuple, with a value for each of the function's parameters


@dataclass(eq=False, slots=True)
class Fixed(AccessPath):
    """The same object at every launch."""

    value: object


@dataclass(eq=False, slots=True)
class FixedClass(AccessPath):
    """The same class at every launch. Paths outlive a compilation, and must not keep the class's arrays alive."""

    reference: weakref.ref[type]


@dataclass(eq=False, slots=True)
class Attribute(AccessPath):
    owner: AccessPath
    name: str


@dataclass(eq=False, slots=True)
class Item(AccessPath):
    owner: AccessPath
    key: object


@dataclass(eq=False, slots=True)
class Derived(AccessPath):
    """The result of a pure function."""

    function: Callable[..., object]
    args: tuple[AccessPath, ...]


@dataclass(eq=False, slots=True)
class Component(AccessPath):
    """One of the scalars that a vector, a struct or a lazy view's shape is passed as."""

    owner: AccessPath
    index: int


@dataclass(eq=False, slots=True)
class DescriptorField(AccessPath):
    """A number in an array's descriptor, which holds the offset, then the shape, then the strides."""

    array: AccessPath
    ndim: int
    field: Literal["offset", "shape", "stride"]
    axis: int = 0

    @property
    def index(self) -> int:
        return {"offset": 0, "shape": 1, "stride": 1 + self.ndim}[self.field] + self.axis
