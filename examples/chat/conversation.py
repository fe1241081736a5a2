"""The turns of a conversation, of which the oldest are dropped when the context is full."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Sequence

from .model import ContextFullError, Llama, Progress
from .template import DEFAULT_SYSTEM, ChatFormat, Message

__all__ = ["DEFAULT_SYSTEM", "ChatFormat", "Conversation"]

# After a turn is dropped the rest must be read again, so enough go at once to leave this share of the context in use.
_KEPT_SHARE = 0.75


class Conversation:
    """With no `system` prompt, the model's template supplies its own, if it has one."""

    def __init__(
        self, model: Llama, form: ChatFormat, system: str | None = None, progress: Progress | None = None
    ) -> None:
        self._model, self._format, self._progress = model, form, progress
        self._system = [] if system is None else [Message("system", system)]
        self.turns: list[tuple[str, str]] = []  # each message and its answer, while they are in the context
        self.dropped = 0  # turns, so far
        self.is_cut_short = False  # the last answer filled the context, with no turn left to drop

    def reply(self, message: str, limit: int) -> Iterator[str]:
        """Reads the message, and gives an iterator over the answer: its text, or "", for each token."""
        if not self._read(message, []):
            needed, context = len(self._prompt([], message)) + 1, self._model.context
            raise ContextFullError(f"the message needs {needed} tokens, which don't fit in the context of {context}")
        return self._answer(message, limit)

    def _answer(self, message: str, limit: int) -> Iterator[str]:
        decode, text = self._format.tokenizer.decoder(), ""
        try:
            for token in self._generate(message, limit):
                text += (piece := decode(token))
                yield piece
        finally:
            self.turns.append((message, text))

    def _generate(self, message: str, limit: int) -> Iterator[int]:
        model, answer = self._model, []
        self.is_cut_short = False
        while True:
            for token in model.generate(min(limit - len(answer), model.context - len(model.tokens))):
                if token in self._format.stop_tokens:
                    return
                answer.append(token)
                yield token
            if len(answer) >= limit:
                return
            if not self._read(message, answer):
                self.is_cut_short = True
                return

    def _read(self, message: str, answer: Sequence[int]) -> bool:
        """Has the model hold the conversation with room for another token. If it can't, nothing changes."""
        model, dropped = self._model, 0
        tokens = [*self._prompt(self.turns, message), *answer]
        if len(tokens) >= model.context:
            while len(tokens) > model.context * _KEPT_SHARE and dropped < len(self.turns):
                dropped += 1
                tokens = [*self._prompt(self.turns[dropped:], message), *answer]
        if len(tokens) >= model.context:
            return False
        del self.turns[:dropped]
        self.dropped += dropped
        # A template may rewrite earlier turns, and text may not tokenise as it was generated: keep what still agrees.
        agreed = sum(1 for _ in itertools.takewhile(bool, map(operator.eq, tokens, model.tokens)))
        model.rewind(agreed)
        model.feed(tokens[agreed:], self._progress)
        return True

    def _prompt(self, turns: Sequence[tuple[str, str]], message: str) -> list[int]:
        earlier = [Message(*said) for turn in turns for said in zip(("user", "assistant"), turn, strict=True)]
        return self._format.prompt([*self._system, *earlier, Message("user", message)])
