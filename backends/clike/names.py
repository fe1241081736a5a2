"""Turns any Python identifier into one that a shading language accepts, changing as little as it can."""

import re
import unicodedata

HELPER_PREFIX = "shoal_"

_MAX_LENGTH = 64
_FORBIDDEN_START = re.compile(rf"\d|gl_|{HELPER_PREFIX}")
_SEPARATORS = re.compile(r"[^A-Za-z0-9]+")


def _spelled_out(letter: str) -> str:
    if letter.isascii():
        return letter
    if unicodedata.combining(letter):
        return ""
    words = unicodedata.name(letter, "").split()
    if "LETTER" not in words:
        return f"_u{ord(letter):x}_"
    return f"_{words[-1].title() if 'CAPITAL' in words else words[-1].lower()}_"


def plain_identifier(hint: str) -> str:
    """ASCII letters and digits, joined by single underscores: `Δt` gives `Delta_t`."""
    if not hint.isascii():
        hint = "".join(map(_spelled_out, unicodedata.normalize("NFKD", hint)))
    return _SEPARATORS.sub("_", hint)[:_MAX_LENGTH].strip("_") or "unnamed"


def kernel_symbol(name: str) -> str:
    """What profilers call a kernel. The suffix keeps a kernel named `exp` or `class` clear of the language's own."""
    stem = plain_identifier(name)
    return f"{'v_' if _FORBIDDEN_START.match(stem + '_') else ''}{stem}_kernel"


class Reserved:
    """The names that a language keeps for itself, or that its emitter uses. None ends in an underscore."""

    def __init__(self, words: str, pattern: str) -> None:
        self.words = frozenset(words.split())
        self._pattern = pattern

    def __contains__(self, name: str) -> bool:
        return name in self.words or re.fullmatch(self._pattern, name) is not None


class Namer:
    """Gives out the names of one kernel or function, each once. Temporaries are `_1`, `_2` and so on."""

    def __init__(self, reserved: Reserved) -> None:
        self._reserved = reserved
        self._taken: set[str] = set()
        self._stems: dict[str, str] = {}
        self._repeats: dict[str, int] = {}
        self._temporaries = 0

    def fresh(self, hint: str = "") -> str:
        if not hint:
            self._temporaries += 1
            return f"_{self._temporaries}"
        name = stem = self._stems.get(hint) or self._stem(hint)
        while name in self._taken:
            count = self._repeats[stem] = self._repeats.get(stem, 1) + 1
            name = f"{stem}{count}_" if stem[-1] == "_" else f"{stem}_{count}"
        self._taken.add(name)
        return name

    def _stem(self, hint: str) -> str:
        stem = plain_identifier(hint)
        if _FORBIDDEN_START.match(stem + "_"):
            stem = f"v_{stem}"
        if stem in self._reserved:
            stem += "_"
        self._stems[hint] = stem
        return stem
