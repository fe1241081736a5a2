"""Comments that cite Python lines."""

import re

from shoal.dsl.diagnostics import Span

_MAX_LENGTH = 140


def comment(text: str) -> str:
    """One line that stays a comment: nothing in it breaks the line, splices the next one on, or makes a trigraph."""
    if not text.isprintable():
        text = "".join(letter if letter.isprintable() else " " for letter in text)
    if len(text) > _MAX_LENGTH:
        text = f"{text[:_MAX_LENGTH]}..."
    return "// " + re.sub(r"\?(?=\?)", "? ", text).rstrip("\\ ")


class Citations:
    def __init__(self) -> None:
        self._comments: dict[tuple[str, int, str], str] = {}
        self._span: Span | None = None
        self._last = ""

    def cite(self, span: Span) -> str:
        """A comment for the user's line behind `span`; empty if there is none, or it was the last one cited."""
        if span is self._span:
            return ""
        self._span = span
        blamed: Span | None = span
        while blamed and blamed.internal:
            blamed = blamed.caller
        blamed = blamed or span
        if blamed.lineno <= 0:
            return ""
        key = blamed.filename, blamed.lineno, blamed.line
        text = self._comments.get(key)
        if text is None:
            # Without its folder, so that a kernel gives the same text wherever it is installed.
            filename = re.split(r"[/\\]", blamed.filename)[-1]
            text = self._comments[key] = comment(f"{filename}:{blamed.lineno}: {blamed.line.strip()}")
        if text is self._last:
            return ""
        self._last = text
        return text
