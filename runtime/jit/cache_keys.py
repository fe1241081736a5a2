"""What every key of a stored kernel starts with: all that a compilation depends on, and no guard watches."""

import functools
import hashlib
import os
import sys
from collections.abc import Iterator

import numpy as np

from shoal import dsl
from shoal.dsl.front.fingerprints import fingerprint
from shoal.dsl.target import Target

FORMAT_VERSION = 1
_LAYERS = ("dsl", "backends", "runtime", "stdlib")


def key_prefix(target: Target) -> str | None:
    """The start of every key, or None if this target's kernels aren't stored: the simulator needs the IR's body."""
    if target.kind == "sim" or target.has("interprets_ir") or os.environ.get("SHOAL_KERNEL_CACHE") == "0":
        return None
    return _prefix(target)


@functools.cache
def _prefix(target: Target) -> str | None:
    stamp = _source_stamp()
    return stamp and fingerprint(FORMAT_VERSION, stamp, sys.version, sys.flags.optimize, np.__version__, target)


@functools.cache
def _source_stamp() -> str | None:
    """Stands for the version of Shoal, and notices an edit too. None if the files are no longer those imported."""
    layers = os.path.dirname(dsl.__path__[0])
    folders = [*sys.modules[__name__.partition(".")[0]].__path__, *(os.path.join(layers, name) for name in _LAYERS)]
    try:
        files = {entry.path: entry.stat() for folder in folders for entry in _sources_in(folder)}
    except OSError:  # as in a zip file
        return None
    if not files or any(status.st_ctime_ns > dsl.IMPORTED_NS for status in files.values()):
        return None
    stamps = sorted((path, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for path, status in files.items())
    return hashlib.sha256(ascii(stamps).encode()).hexdigest()


def _sources_in(folder: str) -> Iterator[os.DirEntry[str]]:
    for entry in os.scandir(folder):
        if entry.name.endswith(".py"):
            yield entry
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _sources_in(entry.path)
