"""Text to tokens and back, by a model's tokenizer.json."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable
from pathlib import Path

import tokenizers
from tokenizers.decoders import DecodeStream

from .files import ModelError

# Two of Unicode's noncharacters, which it sets aside for a program's own use.
_ESCAPE, _ALIAS = "\ufdd0", "\ufdd1"
# `transformers` holds `tokenizers` below 1.0, which has another interface, so both are in use.
_IS_COMPILED = hasattr(tokenizers.Tokenizer, "compile")


class Tokenizer:
    """It tells the special tokens of a template from the same letters in a message, which stay text.

    The tokenizer is made to take special tokens as text, and each gets an alias that a message can't spell.
    """

    def __init__(self, path: Path, vocabulary: int) -> None:
        try:
            settings = json.loads(path.read_bytes())
            added = settings.get("added_tokens") or []
            special = [token for token in added if token["special"]]
            size = max([len(settings["model"]["vocab"]), *(token["id"] + 1 for token in added)])
            aliases = [
                token | {"id": size + k, "content": _ALIAS + token["content"], "special": False}
                for k, token in enumerate(special)
            ]
            edited = settings | {"added_tokens": added + aliases, "padding": None, "truncation": None}
            loaded = tokenizers.Tokenizer.from_str(json.dumps(edited))
            self._tokenizer = loaded.compile() if _IS_COMPILED else loaded
        except Exception as error:  # it raises nothing narrower
            raise ModelError(f"{path} is truncated or damaged ({error})") from None
        if size > vocabulary:
            raise ModelError(f"{path} has {size} tokens, but the model has only {vocabulary}")
        self._size = size
        names = sorted((token["content"] for token in special), key=len, reverse=True)
        self._special = re.compile("|".join(map(re.escape, names)) or "(?!)")
        self._originals = {self.token(_ALIAS + name): self.token(name) for name in names}

    def token(self, name: str) -> int | None:
        return self._tokenizer.token_to_id(name)

    def escape(self, text: str) -> str:
        """The text, marked so that `encode` finds no special token in it."""
        text = text.encode(errors="replace").decode().replace(_ESCAPE, "").replace(_ALIAS, "")
        while self._special.search(text):  # again, for those that overlap
            text = self._special.sub(lambda found: _ESCAPE.join(found[0]) if len(found[0]) > 1 else "", text)
        return text

    def encode(self, text: str) -> list[int]:
        text = self._special.sub(lambda found: _ALIAS + found[0], text).replace(_ESCAPE, "")
        if _IS_COMPILED:
            encoded = self._tokenizer.encode(text, add_special_tokens=False, encode_special_tokens=True)
        else:
            self._tokenizer.encode_special_tokens = True
            encoded = self._tokenizer.encode(text, add_special_tokens=False)
        return [self._originals.get(token, token) for token in encoded.ids]

    def decoder(self) -> Callable[[int], str]:
        """Takes tokens in order, and gives the text that each completes: none, if a character spans tokens."""
        if _IS_COMPILED:
            step = self._tokenizer.decode_stream(skip_special_tokens=True).step
        else:
            step = functools.partial(DecodeStream(skip_special_tokens=True).step, self._tokenizer)
        return lambda token: (step(token) or "") if token < self._size else ""  # a model may have spare rows
