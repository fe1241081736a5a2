"""Input and output. NumPy reads and writes its own formats, and the arrays move to or from the device."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np

from shoal.dsl.arguments import LazyArray
from shoal.dsl.types import type_of_dtype
from shoal.runtime.array.arrays import Array
from shoal.stdlib.numpy.functions import asarray, implements


def _on_host(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_on_host, value))
    if type(value) is dict:
        return {key: _on_host(item) for key, item in value.items()}
    return np.asarray(value) if isinstance(value, Array | LazyArray) else value


def given_host_copies(function: Callable[..., Any]) -> Callable[..., Any]:
    """One of NumPy's functions that write arrays out, spell them as text, or assert something of them."""

    def call(*args: object, **named: object) -> object:
        return function(*_on_host(args), **_on_host(named))

    return call


def _to_device(function: Callable[..., Any]) -> None:
    """Enters one of NumPy's functions that read arrays in."""

    @implements(function.__name__)
    def read(*args: object, **named: object) -> object:
        return _uploaded(function(*args, **named))


def _uploaded(loaded: object) -> object:
    """What no device can hold, such as strings and pickled objects, stays as NumPy read it."""
    if isinstance(loaded, np.lib.npyio.NpzFile):
        return NpzFile(loaded)
    if isinstance(loaded, list):
        return [_uploaded(column) for column in loaded]
    return asarray(loaded) if isinstance(loaded, np.ndarray) and type_of_dtype(loaded.dtype) else loaded


class NpzFile(Mapping[str, Any]):
    """The arrays of an `.npz` file by name. Each goes to the device when it is asked for."""

    def __init__(self, archive: np.lib.npyio.NpzFile[Any]) -> None:
        self._archive, self.files = archive, archive.files

    def __getitem__(self, name: str) -> Any:
        return _uploaded(self._archive[name])

    def __contains__(self, name: object) -> bool:
        return name in self._archive

    def __iter__(self) -> Iterator[str]:
        return iter(self.files)

    def __len__(self) -> int:
        return len(self.files)

    def close(self) -> None:
        self._archive.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


for _writer in (np.save, np.savez, np.savez_compressed, np.savetxt, np.array2string, np.array_repr, np.array_str):
    implements(_writer.__name__)(given_host_copies(_writer))
for _reader in (np.load, np.loadtxt, np.genfromtxt, np.fromfile, np.frombuffer, np.fromstring):
    _to_device(_reader)
