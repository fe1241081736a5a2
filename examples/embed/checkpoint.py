"""Finds the model's files, and turns sentences into vectors with them."""

from __future__ import annotations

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

from .model import Encoder

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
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


class Embedder:
    def __init__(self, model: str = DEFAULT_MODEL, precision: str = "f32") -> None:
        try:
            config = json.loads(locate(model, "config.json").read_bytes())
            if (config["model_type"], config["hidden_act"]) != ("bert", "gelu"):
                raise ModelError(f"{model} isn't a BERT with GELU, which is all that this example runs")
            self.encoder = Encoder(config, load_file(locate(model, "model.safetensors")), precision)
        except (KeyError, json.JSONDecodeError, SafetensorError) as error:
            raise ModelError(f"{model} is damaged or incomplete: {error!r}") from error
        settings = json.loads(locate(model, "tokenizer.json").read_bytes())
        self.vocabulary: dict[str, int] = settings["model"]["vocab"]
        loaded: Any = Tokenizer.from_str(json.dumps(settings | {"padding": None, "truncation": None}))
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
