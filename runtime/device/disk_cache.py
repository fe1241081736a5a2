"""The disk cache: compiled kernels, their shaders' binaries and tuning records, kept between processes.

An entry is one file, named by the SHA-256 of its key. It holds `_MAGIC`, the SHA-256 of the file's name and the blob
together, and then the blob.
"""

import contextlib
import hashlib
import os
import re
import sys
import threading
from pathlib import Path

MAX_BYTES = 256 << 20

_MAGIC = b"shoal blob 1\n"
_DIGEST_BYTES = 32
_BLOCK_BYTES = 4096  # the least that a file takes on disk
_OWN_FILE = re.compile(r"[0-9a-f]{64}(\.\d+\.\d+\.tmp)?")
_EVICTIONS_PER_FILL = 16  # an eviction reads the whole folder, so it waits until this fraction has been written


def cache_folder() -> Path:
    if chosen := os.environ.get("SHOAL_CACHE_DIR"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("shoal", appauthor=False)


class DiskCache:
    """An LRU `BlobCache` in one section of the cache folder. A folder that others could write to is left unused."""

    def __init__(self, section: str, max_bytes: int = MAX_BYTES) -> None:
        self._section = section
        self._max_bytes = max_bytes
        self._bytes_since_eviction = max_bytes  # so that each process evicts at its first write

    @property
    def folder(self) -> Path:
        return cache_folder() / self._section

    def get(self, key: str) -> bytes | None:
        path = self._path(key)
        try:
            if not _is_private(path.parent) or not path.is_file():
                return None
            content = path.read_bytes()
        except OSError:
            return None
        blob = content[len(_MAGIC) + _DIGEST_BYTES :]
        if not content.startswith(_header(path, blob)):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)  # eviction takes the least recently used
        return blob

    def put(self, key: str, blob: bytes) -> None:
        path = self._path(key)
        temporary = path.with_name(f"{path.name}.{os.getpid()}.{threading.get_ident()}.tmp")
        try:
            path.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
            path.parent.mkdir(0o700, exist_ok=True)
            if not _is_private(path.parent):
                return
            with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(_header(path, blob) + blob)
            os.replace(temporary, path)
        except OSError:
            _remove(temporary)
            return
        self._bytes_since_eviction += max(len(blob), _BLOCK_BYTES)
        if self._bytes_since_eviction * _EVICTIONS_PER_FILL >= self._max_bytes:
            self._evict()

    def entries(self) -> list[tuple[float, int, Path]]:
        """When each file was last used, its size and its path, oldest first."""
        found = []
        with contextlib.suppress(OSError):
            for path in self.folder.iterdir():
                if _OWN_FILE.fullmatch(path.name):
                    with contextlib.suppress(OSError):
                        status = path.stat()
                        found.append((status.st_mtime, status.st_size, path))
        return sorted(found)

    def clear(self) -> None:
        for _, _, path in self.entries():
            _remove(path)

    def _evict(self) -> None:
        self._bytes_since_eviction = 0
        room = self._max_bytes - self._max_bytes // _EVICTIONS_PER_FILL
        for _, size, path in reversed(self.entries()):
            room -= max(size, _BLOCK_BYTES)
            if room < 0:
                _remove(path)

    def _path(self, key: str) -> Path:
        return self.folder / hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()


def _header(path: Path, blob: bytes) -> bytes:
    return _MAGIC + hashlib.sha256(path.name.encode() + blob).digest()


def _is_private(folder: Path) -> bool:
    """OpenCL binaries for a CPU are machine code, so nobody else may be able to plant one."""
    if sys.platform == "win32":
        return True  # the user's profile has its own access list, which `stat` doesn't show
    status = folder.stat()
    return status.st_uid == os.getuid() and not status.st_mode & 0o022


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


KERNELS = DiskCache("kernels")
SHADERS = DiskCache("shaders")
TUNING = DiskCache("tuning", 32 << 20)
DRIVERS = DiskCache("drivers", 1 << 20)
