"""The peers on NVIDIA's own stack: CUB and plain CUDA through nvcc, CuPy and torch."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import importlib
import os
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from shoal.bench.jobs import Arrays, Contender, NoPeerError, allocating

_SOURCE = Path(__file__).with_name("peers.cu")
_NAIVE_SOURCE = Path(__file__).with_name("naive_kernels.cu")


def build_peers(folder: Path) -> Path:
    """The compiled peers. It takes about a minute, so the result is kept."""
    built = folder / f"peers-{hashlib.sha256(_SOURCE.read_bytes()).hexdigest()[:16]}.so"
    if built.exists():
        return built
    if not (nvcc := shutil.which("nvcc")):
        raise NoPeerError("nvcc is not on the PATH")
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    with tempfile.TemporaryDirectory(dir=folder) as work:
        partial = Path(work, built.name)
        options = ["-O3", "-std=c++17", "-arch=native", "-shared", "-Xcompiler", "-fPIC", "-o", str(partial)]
        done = subprocess.run([nvcc, *options, str(_SOURCE)], capture_output=True, text=True)
        if done.returncode:
            raise NoPeerError(f"nvcc failed: {done.stderr.strip()[-500:]}")
        partial.replace(built)
    return built


@functools.cache
def _library() -> ctypes.CDLL | str:
    """The loaded peers, or why there are none."""
    try:
        if ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1").cuInit(0):
            return "CUDA finds no GPU"
        folder = Path(os.environ.get("SHOAL_BENCH_PEERS") or platformdirs.user_cache_path("shoal-bench"))
        library = ctypes.CDLL(str(build_peers(folder).resolve()))
    except OSError:
        return "there is no CUDA driver"
    except NoPeerError as error:
        return str(error)
    library.explain.restype = ctypes.c_char_p
    return library


def _call(name: str, *args: Any) -> None:
    if isinstance(library := _library(), str):
        raise NoPeerError(library)
    if status := getattr(library, name)(*args):
        raise RuntimeError(f"CUDA failed in {name}: {library.explain(status).decode()}")


class _Buffer:
    def __init__(self, size: int) -> None:
        self.address = ctypes.c_void_p()
        _call("allocate", ctypes.byref(self.address), ctypes.c_size_t(max(size, 1)))
        weakref.finalize(self, _call, "release", self.address).atexit = False

    def write(self, data: Any) -> _Buffer:
        _call("transfer", self.address, ctypes.c_void_p(data.ctypes.data), ctypes.c_size_t(data.nbytes))
        return self

    def read(self, like: Any) -> Any:
        data = np.empty(like.shape, like.dtype)
        _call("transfer", ctypes.c_void_p(data.ctypes.data), self.address, ctypes.c_size_t(data.nbytes))
        return data


def compiled(
    name: str, inputs: Arrays, outputs: Arrays, sizes: Sequence[int], finish: Callable[..., Arrays] | None = None
) -> Contender:
    """A job of `peers.cu`. `outputs` are arrays that give the shapes and first contents; `finish` trims the results."""
    buffers = [_Buffer(data.nbytes).write(data) for data in (*inputs, *outputs)]
    addresses = (ctypes.c_void_p * len(buffers))(*[buffer.address for buffer in buffers])
    needed, n, m = ctypes.c_size_t(0), sizes[0], sizes[-1]
    _call(name, None, ctypes.byref(needed), addresses, n, m)
    scratch = _Buffer(needed.value)

    def results() -> Arrays:
        found = [buffer.read(like) for buffer, like in zip(buffers[len(inputs) :], outputs, strict=True)]
        return finish(*found) if finish else found

    return Contender(
        lambda: _call(name, scratch.address, ctypes.byref(needed), addresses, n, m), lambda: _call("finish"), results
    )


def gpu_module(name: str) -> Any:
    """CuPy or torch, if it is installed and has a GPU."""
    try:
        module = importlib.import_module(name)
        is_usable = module.cuda.is_available()
    except Exception as error:
        raise NoPeerError(f"{name} can't be used: {error}") from None
    if not is_usable:
        raise NoPeerError(f"{name} finds no GPU")
    return module


def with_cupy(function: Callable[..., Arrays], inputs: Arrays) -> Contender:
    """`function` takes CuPy and the inputs as its arrays."""
    cupy = gpu_module("cupy")
    arrays = [cupy.asarray(data) for data in inputs]
    return allocating(lambda: function(cupy, *arrays), cupy.cuda.runtime.deviceSynchronize, cupy.asnumpy)


def with_raw_kernel(name: str, arguments: Arrays, shape: Sequence[int]) -> Contender:
    """A kernel of `naive_kernels.cu`, with a thread for each position in `shape`. Its last array is the result."""
    cupy = gpu_module("cupy")
    kernel = cupy.RawKernel(_NAIVE_SOURCE.read_text(encoding="utf-8"), name)
    block = (256,) if len(shape) == 1 else (32, 8)
    grid = tuple(-(-size // threads) for size, threads in zip(reversed(shape), block, strict=True))
    arrays = [cupy.asarray(data) for data in arguments]
    values = (*arrays, *map(np.int32, shape))
    return Contender(
        lambda: kernel(grid, block, values), cupy.cuda.runtime.deviceSynchronize, lambda: [cupy.asnumpy(arrays[-1])]
    )


def with_torch(function: Callable[..., Arrays], inputs: Arrays) -> Contender:
    """`function` takes torch and the inputs as its tensors."""
    torch = gpu_module("torch")
    tensors = [torch.tensor(data, device="cuda") for data in inputs]
    return allocating(lambda: function(torch, *tensors), torch.cuda.synchronize, lambda tensor: tensor.cpu().numpy())
