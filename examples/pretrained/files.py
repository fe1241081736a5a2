"""Finding a model's files, in a folder or on the Hugging Face hub, and reading its settings."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

WEIGHTS, WEIGHTS_INDEX = "model.safetensors", "model.safetensors.index.json"

T = TypeVar("T")


class ModelError(Exception):
    """A model is missing, damaged or of a kind that the example doesn't run."""


class Settings:
    """A JSON object whose values are checked as they are read. A null counts as left out."""

    def __init__(self, values: object, source: str = "the configuration") -> None:
        if not isinstance(values, dict):
            raise ModelError(f"{source} must be a JSON object, not {values!r:.40}")
        self.values: dict[str, object] = values
        self.source = source

    @classmethod
    def read(cls, path: Path, *, optional: bool = False) -> Settings:
        if optional and not path.exists():
            return cls({}, str(path))
        try:
            return cls(json.loads(path.read_bytes()), str(path))
        except (OSError, ValueError) as error:
            raise ModelError(f"{path} can't be read: {error}") from None

    def __contains__(self, name: str) -> bool:
        return self.values.get(name) is not None

    def get(self, name: str, default: object = None) -> object:
        return self.values[name] if name in self else default

    def error(self, message: str) -> ModelError:
        return ModelError(f"{self.source}: {message}")

    def section(self, name: str) -> Settings:
        return Settings(self.get(name, {}), f"{self.source}: {name}")

    def count(self, name: str, default: int | None = None, *, low: int = 1) -> int:
        if type(value := self.get(name, default)) is not int or value < low:
            raise self.error(f"{name} must be {'a positive number' if low else 'a whole number'}, not {value!r}")
        return value

    def number(self, name: str, default: float | None = None) -> float:
        if not isinstance(value := self.get(name, default), int | float) or not 0 < value < math.inf:
            raise self.error(f"{name} must be a positive number, not {value!r}")
        return value

    def choice(self, name: str, allowed: Sequence[T]) -> T:
        """One of those values. The first is the default."""
        if (value := self.get(name, allowed[0])) not in allowed:
            raise self.error(f"{name} is {value!r}, and only {' or '.join(map(repr, allowed))} is supported")
        return allowed[allowed.index(value)]

    def token(self, name: str, vocabulary: int) -> int:
        if (token := self.count(name, low=0)) >= vocabulary:
            raise self.error(f"{name} is {token}, but the model has only {vocabulary} tokens")
        return token

    def tokens(self, name: str) -> list[int]:
        """A list of token ids, which may be written as a single one."""
        value = self.get(name, [])
        tokens = value if isinstance(value, list) else [value]
        if not all(type(token) is int for token in tokens):
            raise self.error(f"{name} must hold token ids, not {value!r:.40}")
        return tokens


def shard_names(index: Path) -> Mapping[str, str]:
    """The file that holds each tensor of a sharded checkpoint."""
    shards = Settings.read(index).section("weight_map")
    for name in shards.values.values():
        if not isinstance(name, str) or Path(name).name != name:
            raise shards.error(f"{name!r} isn't the name of a file beside it")
    return {tensor: str(name) for tensor, name in shards.values.items()}


def find_model(model: str, check: Callable[[Path], object], required: Sequence[str], optional: Sequence[str]) -> Path:
    """The folder of that name, or else the model of that name on the hub, downloaded once.

    `check` gets config.json first, to refuse a model before its weights are fetched.
    """
    folder = Path(model).expanduser()
    if not folder.is_dir():
        if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model) or folder.parent.is_dir():
            raise ModelError(f"there is no folder {model}")
        folder = _download(model, check, [*required, *optional])
    if not (folder / "config.json").is_file():
        raise ModelError(f"{model} has no config.json")
    check(folder / "config.json")
    if missing := [name for name in required if not (folder / name).is_file()]:
        raise ModelError(f"{model} has no {' or '.join(missing)}")
    if not (folder / WEIGHTS).is_file() and not (folder / WEIGHTS_INDEX).is_file():
        raise ModelError(f"{model} has no {WEIGHTS} or {WEIGHTS_INDEX}, and no other format of weights is supported")
    return folder


def _download(model: str, check: Callable[[Path], object], names: Sequence[str]) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    def fetch_if_present(name: str) -> Path | None:
        try:
            return Path(hf_hub_download(model, name))
        except EntryNotFoundError:
            return None

    try:
        check(config := Path(hf_hub_download(model, "config.json")))
        for name in names:
            fetch_if_present(name)
        if not fetch_if_present(WEIGHTS) and (index := fetch_if_present(WEIGHTS_INDEX)):
            for name in sorted(set(shard_names(index).values())):
                hf_hub_download(model, name)
    except ModelError:
        raise
    except Exception as error:  # the hub's client raises those of whichever HTTP library it uses
        reason = str(error).strip().partition("\n")[0]
        raise ModelError(f"there is no folder {model}, and it can't be downloaded: {reason}") from None
    return config.parent
