"""Writes an export's files. It replaces or removes only those that an export wrote and nobody has changed since."""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

FORMAT, VERSION = "shoal.export", 2
MANIFEST = "manifest.json"
_CHECKSUM = "checksum"  # the SHA-256 of the manifest's text without this key
_FIRST_KEYS = (  # of the manifests that had no checksum
    *("format", "version", "inputs", "outputs", "buffers", "commands"),
    *("shaders", "report_layout", "messages", "weight_bytes", "files"),
)


def write_export(folder: Path, manifest: Mapping[str, Any], files: Mapping[str, bytes]) -> None:
    digests = {name: _digest(data) for name, data in files.items()}
    text = _with_checksum({"format": FORMAT, "version": VERSION, **manifest, "files": digests})
    earlier = _earlier_files(folder)
    for name, digest in digests.items():
        if os.path.lexists(folder / name) and not _holds(folder / name, digest, earlier.get(name)):
            raise _in_the_way(folder / name)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".export-") as staging:  # so a full disk spoils nothing
        everything = {**files, MANIFEST: text.encode()}
        for name, data in everything.items():
            Path(staging, name).write_bytes(data)
        for name in everything:
            Path(staging, name).replace(folder / name)
    for path in list(folder.iterdir()):
        if path.name in earlier and path.name not in everything and _holds(path, earlier[path.name]):
            path.unlink()


def _earlier_files(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    if not os.path.lexists(path):
        return {}
    try:
        data = path.read_bytes()
        manifest = json.loads(data)
        if manifest["format"] == FORMAT and data == _as_written(manifest).encode():
            return dict(manifest["files"])
    except (OSError, ValueError, LookupError, TypeError):
        pass
    raise _in_the_way(path)


def _as_written(manifest: Mapping[str, Any]) -> str:
    """The text that an export gives these contents. The first release wrote no checksum, so only its form is known."""
    if _CHECKSUM in manifest:
        return _with_checksum({key: value for key, value in manifest.items() if key != _CHECKSUM})
    return _as_json({key: manifest[key] for key in _FIRST_KEYS})


def _with_checksum(manifest: Mapping[str, Any]) -> str:
    return _as_json({**manifest, _CHECKSUM: _digest(_as_json(manifest).encode())})


def _holds(path: Path, *digests: str | None) -> bool:
    return path.is_file() and _digest(path.read_bytes()) in digests


def _in_the_way(path: Path) -> FileExistsError:
    return FileExistsError(f"{path} isn't as an export left it, so it is kept: move it, or export to another folder")


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _as_json(manifest: Mapping[str, Any]) -> str:
    """The manifest's text, with one line for each command, buffer or file."""

    def spread(value: Any) -> str:
        if isinstance(value, list) and value:
            return "[\n  " + ",\n  ".join(map(json.dumps, value)) + "\n ]"
        if isinstance(value, dict) and value:
            return "{\n  " + ",\n  ".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in value.items()) + "\n }"
        return json.dumps(value)

    return "{\n" + ",\n".join(f" {json.dumps(key)}: {spread(value)}" for key, value in manifest.items()) + "\n}\n"
