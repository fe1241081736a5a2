"""The source stamp: a digest of the state of Shoal's own files, which every key of a stored kernel covers."""

import contextlib
import functools
import hashlib
import os
import sys
import threading
from collections.abc import Iterator

from shoal import dsl

_LAYERS = ("dsl", "backends", "runtime", "stdlib")


@functools.cache
def prefetch_source_stamp() -> None:
    """Has a thread take the stamp while a driver opens, since both spend their time in the system."""
    with contextlib.suppress(RuntimeError):  # no thread can start at exit, and none is needed
        threading.Thread(target=source_stamp, name="shoal source stamp", daemon=True).start()


@functools.cache
def source_stamp() -> str | None:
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
