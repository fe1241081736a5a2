"""Making up a function's arguments, from its annotations and from `--arg NAME=VALUE`."""

from __future__ import annotations

import argparse
import inspect
import math
import re
from collections.abc import Sequence
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from shoal.cli.command_result import UsageError
from shoal.dsl import types, vectors
from shoal.dsl.front.annotations import Annotation, read_annotations
from shoal.dsl.front.guards import GuardSet, Static
from shoal.dsl.front.source import register_source
from shoal.dsl.scalars import SCALARS
from shoal.dsl.types import ValueType, find_type, host_value, leaves
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.dtypes import HostArray
from shoal.runtime.jit.kernels import Kernel
from shoal.stdlib.core.creation import asarray
from shoal.testing import samples

_ARRAY = re.compile(r"(.+)\[\s*((?:(?:\d+|:)\s*(?:,\s*|(?=\])))*)\]")
_TYPE_NAMES = {scalar.name: getattr(types, scalar.name) for scalar in SCALARS} | {
    name: getattr(vectors, name) for name in ("vec", "vec2", "vec3", "vec4", "mat", "mat2", "mat3", "mat4")
}
_HELP = (
    "an argument: an array such as 'x=f32[]' or 'm=vec3[:,:]' or 'x=i32[1000]', a type such as 'a=f32', or a Python "
    "expression in the file's namespace such as 'tile=16'"
)


class Placeholder(NamedTuple):
    """An array still to be made. A size of None is left to the command, and with no shape so is the rank."""

    element: ValueType
    shape: tuple[int | None, ...] | None = None


def add_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-a", "--arg", action="append", default=[], metavar="NAME=VALUE", help=_HELP)


def shape_option(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\d+([,x]\d+){0,2}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not one to three sizes, as in 256 or 16,16")
    return tuple(map(int, re.split("[,x]", text)))


class SampleArguments:
    """A value or a `Placeholder` for each parameter of a kernel or function."""

    def __init__(self, target: Any, flags: Sequence[str], module: ModuleType) -> None:
        function = target._function if isinstance(target, Kernel) else target
        skipped = len(target._leading) if isinstance(target, Kernel) else 0
        self._parameters = list(inspect.signature(function).parameters.values())[skipped:]
        self._given = dict(_parse(flag, module) for flag in flags)
        names = [parameter.name for parameter in self._parameters]
        if unknown := self._given.keys() - set(names):
            raise UsageError(
                f"there is no parameter {min(unknown)!r}; the parameters are: {', '.join(names) or 'none'}"
            )
        annotated = _annotations(inspect.unwrap(function))
        for parameter in self._parameters:
            is_optional = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            wanted, given = annotated.get(parameter.name), self._given.get(parameter.name)
            if parameter.name not in self._given and not is_optional:
                self._given[parameter.name] = _from_annotation(parameter, wanted)
            elif (of := find_type(given)) and not (wanted and wanted.kind == "constant"):
                self._given[parameter.name] = _one(of)  # a type stands for a value of it

    @property
    def has_open_ranks(self) -> bool:
        return any(isinstance(value, Placeholder) and value.shape is None for value in self._given.values())

    def make(self, shape: tuple[int, ...]) -> tuple[list[Any], dict[str, Any]]:
        """Arrays have this shape unless theirs is given, and lie on the simulator, which needs no driver."""
        rng, args, named = np.random.default_rng(0), list[Any](), {}
        for parameter in self._parameters:
            if parameter.name in self._given:
                value = self._given[parameter.name]
                value = _random_array(value, shape, rng) if isinstance(value, Placeholder) else value
                if parameter.kind is parameter.KEYWORD_ONLY:
                    named[parameter.name] = value
                else:
                    args += (
                        value if parameter.kind is parameter.VAR_POSITIONAL and isinstance(value, tuple) else [value]
                    )
        return args, named


def _annotations(function: object) -> dict[str, Annotation]:
    return read_annotations(GuardSet(None, None), Static(function), False) if isinstance(function, FunctionType) else {}


def _parse(flag: str, module: ModuleType) -> tuple[str, Any]:
    name, equals, text = (part.strip() for part in flag.partition("="))
    if not (equals and name.isidentifier() and text):
        raise UsageError(f"--arg takes NAME=VALUE, as in --arg 'x=f32[]', not {flag!r}")
    scope = {"np": np} | _TYPE_NAMES | vars(module)
    try:
        if (match := _ARRAY.fullmatch(text)) and (element := find_type(eval(match[1], scope))):
            sizes = tuple(None if size == ":" else int(size) for size in re.findall(r"\d+|:", match[2]))
            return name, Placeholder(element, sizes or None)
        register_source(f"<--arg {flag}>", text)  # for a lambda
        value = eval(compile(text, f"<--arg {flag}>", "eval"), scope)
    except Exception as error:
        raise UsageError(f"--arg {flag}: {type(error).__name__}: {error}") from None
    return name, value


def _one(of: ValueType) -> Any:
    return host_value(of, (scalar.dtype.type(1) for scalar, _ in leaves(of)))


def _from_annotation(parameter: inspect.Parameter, wanted: Annotation | None) -> Any:
    name = parameter.name
    if parameter.default is not parameter.empty:
        return parameter.default
    if wanted and wanted.type and wanted.kind in ("array", "value"):
        return Placeholder(wanted.type) if wanted.kind == "array" else _one(wanted.type)
    if wanted and wanted.kind == "constant":
        raise UsageError(f"{name} is a Const with no default: give its value, as in --arg {name}=16")
    raise UsageError(f"{name} has no annotation that gives its type: give one, as in --arg '{name}=f32[]'")


def _random_array(wanted: Placeholder, default: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Floats lie from 0 to 1, and integers are valid indices of an array of the default shape."""
    given = wanted.shape or default
    spare = (
        default if len(given) == len(default) else [max(1, round(math.prod(default) ** (1 / len(given))))] * len(given)
    )
    shape = tuple(other if size is None else size for size, other in zip(given, spare, strict=True))

    def draw(dtype: np.dtype[Any], count: int) -> HostArray:
        high = 1 if dtype.kind == "f" else min(samples.whole_range(dtype)[1], max(0, min(default) - 1))
        return samples.uniform(rng, dtype, count, 0, high)

    return asarray(samples.build(wanted.element, shape, draw), wanted.element, device="sim")
