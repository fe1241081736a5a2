"""Writes the search page: an export for each precision, the sentences with their vectors, and the page's own files."""

from __future__ import annotations

import json
import shutil
from collections.abc import Sequence
from pathlib import Path

import shoal

from .checkpoint import DEFAULT_MODEL, MOST_TOKENS, Embedder, ModelError, locate
from .model import PRECISIONS

_PAGE = Path(__file__).with_name("page")
_INDEX = "sentences.json"
_ONNX_MODEL = "Xenova/all-MiniLM-L6-v2"
_ONNX_FILES = {"f32.onnx": "onnx/model.onnx", "int8.onnx": "onnx/model_quantized.onnx"}
_RUNTIME_FILES = ("ort.webgpu.min.mjs", "ort-wasm-simd-threaded.asyncify.mjs", "ort-wasm-simd-threaded.asyncify.wasm")


def write_site(folder: Path, model: str, sentences: Sequence[str], tokens: int, onnxruntime: Path | None) -> None:
    """The default device has to be a portable one. `onnxruntime` is the `dist` folder of onnxruntime-web."""
    if not 3 <= tokens <= MOST_TOKENS:
        raise ValueError(f"the tokens must be from 3 to {MOST_TOKENS}, not {tokens}")
    if folder.exists() and any(folder.iterdir()) and not (folder / "f32" / "manifest.json").exists():
        raise FileExistsError(f"{folder} holds other files: name a new or empty folder")
    peer_files = _peer_files(model, onnxruntime) if onnxruntime else {}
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
                "has_onnxruntime": bool(peer_files),
            }
    (folder / _INDEX).write_text(json.dumps(index))
    for name, source in {**{path.name: path for path in _PAGE.iterdir()}, **peer_files}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(source, folder / name)


def _peer_files(model: str, onnxruntime: Path) -> dict[str, Path]:
    if model != DEFAULT_MODEL:
        raise ModelError(f"the comparison with onnxruntime-web is for {DEFAULT_MODEL} only")
    files = {name: onnxruntime / name for name in _RUNTIME_FILES}
    if absent := [name for name, path in files.items() if not path.is_file()]:
        raise FileNotFoundError(f"{onnxruntime} has no {absent[0]}: name the dist folder of onnxruntime-web 1.31")
    files |= {name: locate(_ONNX_MODEL, source) for name, source in _ONNX_FILES.items()}
    return {f"onnxruntime/{name}": path for name, path in files.items()}
