"""A model's tensors, read or made one at a time, so that the host never holds them all."""

from __future__ import annotations

import contextlib
import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

import shoal

from .files import WEIGHTS, WEIGHTS_INDEX, ModelError, shard_names

if TYPE_CHECKING:
    from safetensors import safe_open

Tensor = np.ndarray | shoal.Array
Tensors = Mapping[str, Tensor]
Shapes = Mapping[str, tuple[int, ...]]

_STORED_TYPES = ("F32", "F16", "BF16")
_POOL_OFFSETS, _POOL_ALIGNMENT = 1 << 12, 64


class LazyTensors(Tensors):
    """Calls `make(name)` at each look-up, and keeps nothing."""

    def __init__(self, names: Iterable[str], make: Callable[[str], Tensor]) -> None:
        self._names, self._make = dict.fromkeys(names), make

    def __getitem__(self, name: str) -> Tensor:
        if name not in self:
            raise KeyError(name)
        return self._make(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[safe_open]:
    import ml_dtypes  # noqa: F401, as it gives NumPy bfloat16
    from safetensors import SafetensorError, safe_open

    if not path.is_file():
        raise ModelError(f"{path.parent} has no {path.name}")
    try:
        with safe_open(path, "numpy") as file:
            yield file
    except (OSError, SafetensorError) as error:
        raise ModelError(f"{path} is truncated or damaged ({error}): delete it and download it again") from None


def stored_tensors(path: Path, shapes: Shapes) -> Tensors:
    """The tensors of a safetensors file, or of a folder with one or with shards. Every header is checked at once."""
    if path.is_dir() and not (path / WEIGHTS).is_file():
        shards = shard_names(path / WEIGHTS_INDEX)
        if missing := [name for name in shapes if name not in shards]:
            raise ModelError(f"{path / WEIGHTS_INDEX} has no tensor {missing[0]}")
        files = {name: path / shards[name] for name in shapes}
    else:
        files = dict.fromkeys(shapes, path / WEIGHTS if path.is_dir() else path)
    for shard in dict.fromkeys(files.values()):
        _check_header(shard, {name: shape for name, shape in shapes.items() if files[name] == shard})

    def read(name: str) -> Tensor:
        with _opened(files[name]) as file:  # anew each time, or the pages that were read would stay mapped
            return file.get_tensor(name)

    return LazyTensors(shapes, read)


def _check_header(path: Path, shapes: Shapes) -> None:
    with _opened(path) as file:
        present = set(file.keys())
        for name, shape in shapes.items():
            if name not in present:
                raise ModelError(f"{path} has no tensor {name}")
            entry = file.get_slice(name)
            if (found := tuple(entry.get_shape())) != shape:
                raise ModelError(f"{name} in {path} has shape {found}, but config.json says {shape}")
            if (kind := entry.get_dtype()) not in _STORED_TYPES:
                raise ModelError(f"{name} in {path} holds {kind}; {', '.join(_STORED_TYPES)} are supported")


def stand_in_tensors(shapes: Shapes, seed: int = 0, place: Callable[[np.ndarray], Tensor] = np.asarray) -> Tensors:
    """Random `f32` weights that `f16` and `bf16` hold exactly, sized so that every layer matters to the result.

    Each is cut from one pool of random bytes. `place` gets the pool, and if it puts that on a device, in Shoal or in
    torch, the same weights are made there, which for a large model is far quicker than uploading them.
    """
    size = max(map(math.prod, shapes.values())) + _POOL_OFFSETS * _POOL_ALIGNMENT
    pool = place(np.random.SFC64(seed).random_raw(size // 8 + 1).view(np.int8))

    def make(name: str) -> Tensor:
        shape, start = shapes[name], zlib.crc32(name.encode()) % _POOL_OFFSETS * _POOL_ALIGNMENT
        steps = pool[start : start + math.prod(shape)].reshape(shape)
        if len(shape) > 1:
            return (steps + np.float32(0.5)) * 2.0 ** -round(math.log2(math.prod(shape[1:])) / 2 + 6)
        return (steps // 4 + np.float32(0 if name.endswith("bias") else 128)) / 128

    return LazyTensors(shapes, make)
