"""The buffer through which kernels send errors and printed lines to the host, and how the host reads it.

A device has one, zeroed. In 32-bit words it holds a header, one error record, and printed records end to end. A record
is the two words of a `Reports.id`, the number of a message, and the message's values.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from string import Formatter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shoal.dsl.diagnostics import NOWHERE, BoundsError, DeviceError, Span, UnsupportedError
from shoal.dsl.ir.nodes import Const, Site
from shoal.dsl.scalars import Scalar

REPORT_BYTES = 1 << 20
HEADER_BYTES = 16  # all zero until something is reported

FAILED, PRINTED, DROPPED = range(3)  # the header: whether there is an error, words printed, lines that didn't fit
ERROR_START = HEADER_BYTES // 4
PRINT_START = 1024
PRINT_WORDS = REPORT_BYTES // 4 - PRINT_START
RECORD_HEAD = 3

_ERRORS: dict[str, type[Exception]] = {
    "bounds": BoundsError,
    "assert": AssertionError,
    "unsupported": UnsupportedError,
    "value": ValueError,
    "device": DeviceError,
}


class Field(NamedTuple):
    """A value in a record. `word` counts from the end of the record's head."""

    type: Scalar
    word: int


@dataclass(frozen=True)
class Message:
    site: Site
    span: Span
    values: tuple[Field | Const, ...]

    @property
    def words(self) -> int:
        fields = (value for value in self.values if isinstance(value, Field))
        return max((field.word + word_count(field.type) for field in fields), default=0)

    def text(self, words: NDArray[np.uint32]) -> str:
        values = iter(self.values)
        pieces = []
        for literal, name, spec, conversion in Formatter().parse(self.site.template):
            pieces.append(literal)
            if name is not None:
                pieces.append(formatted(_value(next(values), words), spec or "", conversion))
        return "".join(pieces)

    def place(self) -> str:
        """The user's source lines, each after a line break."""
        blamed, *callers = self.span.blamed().chain()
        if blamed.internal:
            return ""
        calls = [f"\ncalled from\n{caller.show()}" for caller in callers if not caller.internal]
        return "".join([f"\n{blamed.show()}", *calls])

    def error(self, words: NDArray[np.uint32]) -> Exception:
        return _ERRORS[self.site.kind](self.text(words) + self.place())


def word_count(scalar: Scalar) -> int:
    return max(1, scalar.size // 4)


def is_library(span: Span) -> bool:
    """Whether it is in Shoal's own source, rather than a user's or nowhere."""
    return span.internal and span != NOWHERE


class Reports:
    """The messages of one kernel. `id` is a hash of them, so a shader's text is the same in any process or folder."""

    def __init__(self, messages: Sequence[Message]) -> None:
        self.messages = tuple(messages)
        self.prints = any(message.site.kind == "print" for message in messages)
        portable = [(message.site, message.span.without_folders(), message.values) for message in messages]
        digest = hashlib.blake2b(repr(portable).encode(errors="backslashreplace"), digest_size=8).digest()
        self.id = int.from_bytes(digest, "little") | 1  # a zero word ends the printed records
        # A launch may outlive its kernel, so these are kept for good.
        _MESSAGES[self.id] = self.messages


_MESSAGES: dict[int, tuple[Message, ...]] = {}


class DecodedReports(NamedTuple):
    lines: list[str]  # without line ends
    error: Exception | None


def used_bytes(header: bytes | bytearray | memoryview) -> int:
    """How much of the buffer has to be read, decoded and cleared again: 0 if nothing was reported."""
    failed, printed, dropped = np.frombuffer(header, "<u4", 3).tolist()
    return 4 * (PRINT_START + min(int(printed), PRINT_WORDS)) if failed or printed or dropped else 0


def decode(data: bytes | bytearray | memoryview) -> DecodedReports:
    """What was reported, from at least the first `used_bytes` of the buffer."""
    words = np.frombuffer(data, "<u4")
    lines: list[str] = []
    position, end = PRINT_START, PRINT_START + min(int(words[PRINTED]), PRINT_WORDS)
    while position + RECORD_HEAD <= end and words[position]:
        message = _message_at(words, position)
        if message is None:
            return DecodedReports(lines, _damaged())
        lines.append(message.text(words[position + RECORD_HEAD :]))
        position += RECORD_HEAD + message.words
    if dropped := int(words[DROPPED]):
        lines.append(f"... and {dropped:,} more that didn't fit: print less between one read-back and the next")
    if not words[FAILED]:
        return DecodedReports(lines, None)
    message = _message_at(words, ERROR_START)
    return DecodedReports(lines, message.error(words[ERROR_START + RECORD_HEAD :]) if message else _damaged())


def _damaged() -> DeviceError:
    return DeviceError("a kernel's report is damaged; an unchecked kernel may have written outside an array")


def _message_at(words: NDArray[np.uint32], position: int) -> Message | None:
    low, high, number = words[position : position + RECORD_HEAD].tolist()
    messages = _MESSAGES.get(high << 32 | low, ())
    return messages[number - 1] if 0 < number <= len(messages) else None


def _value(value: Field | Const, words: NDArray[np.uint32]) -> Any:
    if isinstance(value, Const):
        return value.type.dtype.type(value.value)
    return words[value.word : value.word + word_count(value.type)].view(value.type.dtype)[0]


def formatted(value: Any, spec: str, conversion: str | None) -> str:
    number = value.item()
    # Unless digits are asked for, a float shows the fewest that tell it from others of its own type.
    if isinstance(number, float) and (conversion or not spec or spec[-1] not in "eEfFgGn%"):
        number = float(str(value))
    try:
        return format(str(number) if conversion else number, spec)
    except (ValueError, OverflowError):
        return f"{number} (not formatted as {spec!r})"
