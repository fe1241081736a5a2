"""Finds the model's files, and turns sentences into vectors with them."""

from __future__ import annotations

import importlib.util
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import SafetensorError
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import shoal

from .bert import Bert
from .encoders import Encoder, Network, onnx_network

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
ONNX_MODEL = "Xenova/all-MiniLM-L6-v2"  # the same, exported
ONNX_FILES = {"f32": "onnx/model.onnx", "int8": "onnx/model_quantized.onnx"}
MAX_TOKENS = 256  # where the model's makers cut a text off
_BATCH = 16


class ModelError(Exception):
    """A model is missing, damaged or of a kind that this example doesn't run."""


def locate(model: str, name: str) -> Path:
    """A file of a model, which is a folder or a name on the hub."""
    if Path(model).is_dir():
        if not Path(model, name).is_file():
            raise ModelError(f"{model} has no {name}")
        return Path(model, name)
    try:
        return Path(hf_hub_download(model, name))
    except Exception as error:  # the hub's client has errors of many families
        raise ModelError(f"{model} isn't a folder, and the hub didn't give its {name}: {error}") from error


def load_network(model: str, precision: str) -> Network:
    """From a model's safetensors, or else its ONNX file. The default model's `f32` comes from its ONNX export."""
    config, has_onnx = locate(model, "config.json"), importlib.util.find_spec("onnx") is not None
    if has_onnx and (model, precision) == (DEFAULT_MODEL, "f32"):
        return onnx_network(locate(ONNX_MODEL, ONNX_FILES[precision]))
    try:
        weights = locate(model, "model.safetensors")
    except ModelError as error:
        if not has_onnx:
            raise ModelError(f"{error}, and an ONNX file needs the onnx extra") from error
        try:
            return onnx_network(locate(model, ONNX_FILES[precision]))
        except ModelError:
            raise ModelError(f"{error}, nor is there an {ONNX_FILES[precision]}") from error
    try:
        settings = json.loads(config.read_bytes())
        if (settings["model_type"], settings["hidden_act"]) != ("bert", "gelu"):
            raise ModelError(f"{model} isn't a BERT with GELU, which is all that this example runs from safetensors")
        return Bert(settings, load_file(weights), precision)
    except (KeyError, json.JSONDecodeError, SafetensorError) as error:
        raise ModelError(f"{model} is damaged or incomplete: {error!r}") from error


class Embedder:
    def __init__(self, model: str = DEFAULT_MODEL, precision: str = "f32") -> None:
        self.encoder = Encoder(load_network(model, precision))
        path = locate(model, "tokenizer.json")
        try:
            settings = json.loads(path.read_bytes())
            self.vocabulary: dict[str, int] = settings["model"]["vocab"]
            loaded: Any = Tokenizer.from_str(json.dumps(settings | {"padding": None, "truncation": None}))
        except Exception as error:  # the tokenizer raises nothing narrower
            raise ModelError(f"{path} is truncated or damaged ({error})") from None
        self._tokenizer = loaded.compile() if hasattr(loaded, "compile") else loaded  # needed from tokenizers 1.0 on

    def tokenize(self, sentence: str) -> list[int]:
        *ids, last = self._tokenizer.encode(sentence).ids
        return [*ids[: MAX_TOKENS - 1], last]

    def embed(self, sentences: Sequence[str]) -> Any:
        """A NumPy array with a unit vector for each sentence."""
        batches = [self._embed_batch(sentences[k : k + _BATCH]) for k in range(0, len(sentences), _BATCH)]
        return np.concatenate([batch.numpy() for batch in batches])

    def _embed_batch(self, sentences: Sequence[str]) -> shoal.Array:
        rows = [self.tokenize(sentence) for sentence in sentences]
        width = max(map(len, rows))
        with self.encoder.device:
            ids = shoal.asarray([row + [0] * (width - len(row)) for row in rows])
            return self.encoder(ids, shoal.asarray([len(row) for row in rows]))
