"""Comparing two results, element by element."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from shoal.dsl.scalars import float_info, kind_of
from shoal.dsl.types import type_of_host
from shoal.runtime.array.dtypes import HostArray, from_host_value

DEFAULT_RTOL = {"bfloat16": 5e-2, "float16": 1e-2, "float32": 1e-5, "float64": 1e-12}
_SAMPLE = 100_003  # elements, which are enough for a median


@dataclass(frozen=True)
class Mismatch:
    """`where` is written as in Python, such as `bodies[3].position[1]`; `index` is the position in that array."""

    where: str
    index: tuple[int, ...]
    actual: Any
    expected: Any

    def __str__(self) -> str:
        return f"{self.where} is {self.actual!s}, expected {self.expected!s}"


class Tolerance(NamedTuple):
    """Floats agree if `|actual - expected| <= atol + rtol * |expected|`. None stands for the default."""

    rtol: float | None = None
    atol: float | None = None

    def resolve(self, dtype: np.dtype[Any], expected: HostArray) -> tuple[float, float]:
        """A fixed `atol` would pass anything small enough, so the default follows the size of the expected values.

        Each size counts once, so that a huge marker in most elements doesn't excuse errors in the rest.
        """
        usual = DEFAULT_RTOL.get(dtype.name, DEFAULT_RTOL["float64"])
        rtol = usual if self.rtol is None else self.rtol
        if self.atol is not None or not rtol:
            return rtol, self.atol or 0.0
        sizes = np.abs(expected.flat[:: expected.size // _SAMPLE + 1])
        sizes = np.unique(sizes[np.isfinite(sizes) & (sizes > 0)])
        typical = float(sizes[(len(sizes) - 1) // 2]) if len(sizes) else 0.0
        return rtol, max(min(rtol, usual) * typical, float(float_info(dtype).smallest_normal))


def host_copy(value: Any) -> Any:
    """A result as host data that nothing will change: arrays, Python numbers, and lists and dicts of them."""
    if hasattr(type(value), "_shoal_type") and (of := type_of_host(value)):
        return from_host_value(value, of)
    if hasattr(type(value), "__array__"):
        return np.array(value.numpy() if type(value).__module__.startswith("shoal") else value)
    if isinstance(value, tuple | list | range):
        return [host_copy(item) for item in value]
    if isinstance(value, Mapping):
        return {key: host_copy(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: host_copy(getattr(value, field.name)) for field in dataclasses.fields(value)}
    is_record = isinstance(value, SimpleNamespace) or (_has_no_equality(value) and not callable(value))
    return host_copy(vars(value)) if is_record and hasattr(value, "__dict__") else value


def _has_no_equality(value: Any) -> bool:
    return not any("__eq__" in vars(base) for base in type(value).__mro__[:-1])


class Differences:
    """Adds up the comparisons of one device's results."""

    def __init__(self, tolerance: Tolerance) -> None:
        self._tolerance = tolerance
        self.compared = self.mismatches = 0
        self.first: Mismatch | None = None
        self.worst_error = 0.0
        self.tolerances: dict[str, tuple[float, float]] = {}  # for each float type, the widest that was applied

    def add(self, name: str, actual: Any, expected: Any, before: HostArray | None = None) -> None:
        """Both have been `host_copy`. `before` is what a written array held at first."""
        if isinstance(actual, dict) and isinstance(expected, dict):
            if self._same(f"{name}.keys()", sorted(actual, key=repr), sorted(expected, key=repr)):
                for key in actual:
                    self.add(f"{name}[{key!r}]", actual[key], expected[key])
        elif isinstance(actual, list) or isinstance(expected, list):
            self._add_sequences(name, actual, expected)
        elif _is_numeric(actual) and _is_numeric(expected):
            # A Python float that a device gives has almost always been an f32.
            precision = np.dtype(np.float32) if type(actual) is float else None
            self._add_arrays(name, np.asarray(actual), np.asarray(expected), precision, before)
        elif actual is not None or expected is not None:
            self._same(name, _brief(actual), _brief(expected))

    def _add_sequences(self, name: str, actual: Any, expected: Any) -> None:
        ours, theirs = _items(actual), _items(expected)
        if ours is None or theirs is None:
            self._same(name, _brief(actual), _brief(expected))
        elif len(ours) != len(theirs) or not ours:
            self._same(f"len({name})", len(ours), len(theirs))
        else:
            for position, pair in enumerate(zip(ours, theirs, strict=True)):
                self.add(f"{name}[{position}]", *pair)

    def _add_arrays(
        self,
        name: str,
        actual: HostArray,
        expected: HostArray,
        precision: np.dtype[Any] | None,
        before: HostArray | None,
    ) -> None:
        if actual.shape != expected.shape or not actual.size:
            self._same(f"{name}.shape", actual.shape, expected.shape)
            return
        ours, theirs = _leaves(actual, ""), _leaves(expected, "")
        theirs = {field: theirs[field] for field in ours} if ours.keys() == theirs.keys() else theirs
        if [leaf.shape for leaf in ours.values()] != [leaf.shape for leaf in theirs.values()]:
            self._same(f"{name}.dtype", str(actual.dtype), str(expected.dtype))
            return
        found = []
        earlier = _leaves(before, "") if before is not None and before.shape == expected.shape else {}
        for (field, got), wanted in zip(ours.items(), theirs.values(), strict=True):
            # What was never written may be junk of any size, so it has no say in the tolerance.
            produced = wanted[wanted != earlier[field]] if field in earlier else wanted
            wrong = self._wrong(got, wanted, precision, produced)
            self.compared += got.size
            self.mismatches += int(np.count_nonzero(wrong))
            if wrong.any():
                at = tuple(int(k) for k in np.unravel_index(wrong.argmax(), wrong.shape))
                where = f"{name}{_subscript(at[: actual.ndim])}{field}{_subscript(at[actual.ndim :])}"
                found.append(Mismatch(where, at[: actual.ndim], got[at], wanted[at]))
        self.first = self.first or min(found, key=lambda mismatch: mismatch.index, default=None)

    def _wrong(
        self, actual: HostArray, expected: HostArray, precision: np.dtype[Any] | None, produced: HostArray
    ) -> HostArray:
        differs: HostArray = np.array(actual != expected)
        kinds = kind_of(actual.dtype) + kind_of(expected.dtype)
        if not set(kinds) <= set("biufc"):
            return differs
        differs &= (actual == actual) | (expected == expected)  # NaN agrees with NaN
        ours, theirs = actual[differs], expected[differs]
        with np.errstate(all="ignore"):
            errors = _distances(ours, theirs)
            if kinds[0] in "fc":
                floats = [float_info(array.dtype).dtype for array in (actual, expected) if kind_of(array.dtype) in "fc"]
                coarsest = min([*floats, precision or floats[0]], key=lambda dtype: dtype.itemsize)
                rtol, atol = self._tolerance.resolve(coarsest, produced if produced.size else expected)
                self.tolerances[coarsest.name] = max(self.tolerances.get(coarsest.name, (rtol, atol)), (rtol, atol))
                errors[np.isinf(ours) & (theirs.astype(ours.dtype) == ours)] = 0  # only a wider type could hold it
                differs[differs.copy()] = np.isinf(errors) | (errors > atol + rtol * np.abs(_widened(theirs)))
        self.worst_error = max(self.worst_error, float(errors.max(initial=0)))
        return differs

    def _same(self, where: str, actual: Any, expected: Any) -> bool:
        self.compared += 1
        if actual == expected:
            return True
        self.mismatches += 1
        self.first = self.first or Mismatch(where, (), actual, expected)
        return False


def _widened(array: HostArray) -> HostArray:
    return array.astype(np.result_type(array, np.float64))


def _distances(ours: HostArray, theirs: HostArray) -> HostArray:
    """Infinite where just one is NaN. Large integers that are close are subtracted exactly."""
    distances = np.nan_to_num(np.abs(_widened(ours) - _widened(theirs)), nan=math.inf, posinf=math.inf)
    if ours.dtype.kind not in "biu" or theirs.dtype.kind not in "biu":
        return np.asarray(distances)
    wrapped = (ours.astype(np.uint64) - theirs.astype(np.uint64)).view(np.int64)
    return np.where(distances < 2.0**62, np.abs(wrapped), distances)


def _is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray | int | float | complex)


class _Summary(str):
    """Describes a result of the wrong kind, and so equals nothing."""

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return False


def _brief(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return _Summary(f"an array of shape {value.shape}" if value.ndim else value)
    return _Summary(f"a collection of {len(value)}") if isinstance(value, list | dict) else value


def _items(value: Any) -> list[Any] | None:
    """A sequence's items, an array's rows, or the fields of structures."""
    if not isinstance(value, np.ndarray):
        return value if isinstance(value, list) else None
    if value.dtype.names:
        return [value[name] for name in value.dtype.names]
    return [value[position, ...] for position in range(len(value))] if value.ndim else None


def _leaves(array: HostArray, prefix: str) -> dict[str, HostArray]:
    if not array.dtype.names:
        return {prefix: array}
    return {
        field: leaf for name in array.dtype.names for field, leaf in _leaves(array[name], f"{prefix}.{name}").items()
    }


def _subscript(index: tuple[int, ...]) -> str:
    return str(list(index)) if index else ""
