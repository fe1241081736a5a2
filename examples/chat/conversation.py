"""Turns of a conversation, in the ChatML format."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from .checkpoint import Config, ModelError
from .model import Llama

DEFAULT_SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"  # the one it was tuned with


class ChatFormat:
    def __init__(self, path: Path, config: Config) -> None:
        # `transformers` holds `tokenizers` below 1.0, which has another interface, so both are in use.
        self._is_compiled = hasattr(Tokenizer, "compile")
        try:
            loaded: Any = Tokenizer.from_file(str(path))
            self._tokenizer = loaded.compile() if self._is_compiled else loaded
        except Exception as error:  # it raises nothing narrower
            raise ModelError(f"{path} is truncated or damaged ({error})") from None
        self.start, self.end = map(self._tokenizer.token_to_id, ("<|im_start|>", "<|im_end|>"))
        if self.start is None or self.end is None:
            raise ModelError(f"{path} has no <|im_start|> and <|im_end|>, and only the ChatML format is supported")
        if (size := self._tokenizer.get_vocab_size()) > config.vocabulary:
            raise ModelError(f"{path} has {size} tokens, but the model has only {config.vocabulary}")

    def text(self, text: str) -> list[int]:
        """Special tokens that are spelled out stay text, so that a message can't end its own turn."""
        text = text.encode(errors="replace").decode()
        if self._is_compiled:
            return list(self._tokenizer.encode(text, add_special_tokens=False, encode_special_tokens=True).ids)
        self._tokenizer.encode_special_tokens = True
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def decoder(self) -> Callable[[int], str | None]:
        """Takes tokens in order, and gives the text that each completes."""
        if self._is_compiled:
            return self._tokenizer.decode_stream(skip_special_tokens=True).step
        return functools.partial(DecodeStream(skip_special_tokens=True).step, self._tokenizer)

    def opening(self, role: str, text: str = "") -> list[int]:
        return [self.start, *self.text(f"{role}\n{text}")]

    def closing(self) -> list[int]:
        return [self.end, *self.text("\n")]

    def turn(self, role: str, text: str) -> list[int]:
        return self.opening(role, text) + self.closing()


class Conversation:
    def __init__(self, model: Llama, form: ChatFormat, system: str = DEFAULT_SYSTEM) -> None:
        self._model, self._format = model, form
        self._unsent = form.turn("system", system) if system else []

    def reply(self, message: str, limit: int) -> Iterator[str]:
        """Reads the message, and gives an iterator over the answer: its text, or "", for each token."""
        form = self._format
        self._model.feed(self._unsent + form.turn("user", message) + form.opening("assistant"))
        self._unsent = form.closing()
        return self._answer(limit)

    def _answer(self, limit: int) -> Iterator[str]:
        form, decode = self._format, self._format.decoder()
        for token in self._model.generate(limit):
            if token == form.end:
                self._unsent = form.closing()[1:]
                return
            yield decode(token) or ""  # a character can span tokens
