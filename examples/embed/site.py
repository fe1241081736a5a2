"""Writes the search page: an export for each precision, the sentences with their vectors, and the page's own files."""

from __future__ import annotations

import hashlib
import json
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import shoal

from .bert import PRECISIONS
from .checkpoint import DEFAULT_MODEL, MAX_TOKENS, ONNX_FILES, ONNX_MODEL, Embedder, ModelError, locate

_PAGE = Path(__file__).with_name("page")
_INDEX = "sentences.json"
_RECORD = "site.json"  # the SHA-256 of each file that was written here, outside the exports
_RECORD_FORMAT = {"format": "shoal.examples.embed", "version": 1}
_RUNTIME_FILES = ("ort.webgpu.min.mjs", "ort-wasm-simd-threaded.asyncify.mjs", "ort-wasm-simd-threaded.asyncify.wasm")


def write_site(folder: Path, model: str, sentences: Sequence[str], tokens: int, onnxruntime: Path | None) -> None:
    """The default device has to be a portable one. `onnxruntime` is the `dist` folder of onnxruntime-web."""
    if not 3 <= tokens <= MAX_TOKENS:
        raise ValueError(f"the tokens must be from 3 to {MAX_TOKENS}, not {tokens}")
    copied = {path.name: path for path in _PAGE.iterdir()}
    copied |= _peer_files(model, onnxruntime) if onnxruntime else {}
    _require_replaceable(folder, copied)
    ids, lengths = shoal.zeros((1, tokens), shoal.i32), shoal.ones(1, shoal.i32)
    for precision in PRECISIONS:
        embedder = Embedder(model, precision)
        with shoal.record() as step:
            vectors = embedder.encoder(ids, lengths)
        step.export(folder / precision, inputs={"ids": ids, "lengths": lengths}, outputs={"vectors": vectors})
        if precision == "f32":
            index = {
                "tokens": tokens,
                "vocabulary": list(embedder.vocabulary.items()),
                "sentences": list(sentences),
                "vectors": embedder.embed(sentences).astype(float).round(6).tolist(),
                "has_onnxruntime": bool(onnxruntime),
            }
    (folder / _INDEX).write_text(json.dumps(index))
    for name, source in copied.items():
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(source, folder / name)
    digests = _recorded_digests(folder) | {name: _digest(folder / name) for name in (_INDEX, *copied)}
    (folder / _RECORD).write_text(json.dumps({**_RECORD_FORMAT, "files": digests}))


def _require_replaceable(folder: Path, copied: Mapping[str, Path]) -> None:
    """Raises unless each of the page's files is missing, or is as an earlier run left it. Exports check their own."""
    if folder.exists() and any(folder.iterdir()) and not (folder / "f32" / "manifest.json").exists():
        raise FileExistsError(f"{folder} holds other files: name a new or empty folder")
    recorded = _recorded_digests(folder)
    for name in (_INDEX, *copied):
        path = folder / name
        if not path.exists() or _digest(path) == recorded.get(name):
            continue
        # The first release kept no record, so its files are known by their contents.
        is_ours = _digest(path) == _digest(copied[name]) if name in copied else not recorded and _is_index(path)
        if not is_ours:
            raise _in_the_way(path)


def _recorded_digests(folder: Path) -> dict[str, str]:
    path = folder / _RECORD
    if not path.exists():
        return {}
    record = _as_dumped(path)
    if record != {**_RECORD_FORMAT, "files": record.get("files")}:
        raise _in_the_way(path)
    return dict(record["files"])


def _is_index(path: Path) -> bool:
    return list(_as_dumped(path)) == ["tokens", "vocabulary", "sentences", "vectors", "has_onnxruntime"]


def _as_dumped(path: Path) -> dict[str, Any]:
    """The file's object, or an empty one unless the file is just what `json.dumps` writes."""
    data = path.read_bytes()
    try:
        value = json.loads(data)
    except ValueError:
        return {}
    return value if isinstance(value, dict) and json.dumps(value).encode() == data else {}


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _in_the_way(path: Path) -> FileExistsError:
    return FileExistsError(f"{path} isn't as an export left it, so it is kept: move it, or export to another folder")


def _peer_files(model: str, onnxruntime: Path) -> dict[str, Path]:
    if model not in (DEFAULT_MODEL, ONNX_MODEL):
        raise ModelError(f"the comparison with onnxruntime-web is for {DEFAULT_MODEL} and {ONNX_MODEL} only")
    files = {name: onnxruntime / name for name in _RUNTIME_FILES}
    if absent := [name for name, path in files.items() if not path.is_file()]:
        raise FileNotFoundError(f"{onnxruntime} has no {absent[0]}: name the dist folder of onnxruntime-web 1.31")
    files |= {f"{precision}.onnx": locate(ONNX_MODEL, source) for precision, source in ONNX_FILES.items()}
    return {f"onnxruntime/{name}": path for name, path in files.items()}
