"""A kernel's errors and printed lines, as data for `web/reports.js`."""

from dataclasses import replace
from string import Formatter
from typing import Any

from shoal.backends import error_records as reports
from shoal.backends.error_records import Field, Message, Reports

LAYOUT = {
    "bytes": reports.REPORT_BYTES,
    "failed": reports.FAILED,
    "printed": reports.PRINTED,
    "dropped": reports.DROPPED,
    "error_start": reports.ERROR_START,
    "print_start": reports.PRINT_START,
    "record_head": reports.RECORD_HEAD,
}


def describe_messages(known: Reports) -> list[dict[str, Any]]:
    return [
        {"kind": message.site.kind, "words": message.words, "pieces": _pieces(message)} for message in known.messages
    ]


def _pieces(message: Message) -> list[str | dict[str, Any]]:
    """Text, and fields to format."""
    values = iter(message.values)
    pieces: list[str | dict[str, Any]] = []
    for literal, name, spec, conversion in Formatter().parse(message.site.template):
        pieces.append(literal)
        if name is None:
            continue
        value, spec = next(values), spec or ""
        if isinstance(value, Field):
            pieces.append({"type": value.type.name, "word": value.word, "spec": spec})
        else:
            pieces.append(reports.formatted(value.type.dtype.type(value.value), spec, conversion))
    if message.site.kind != "print":
        # An export gets published, and where its author keeps files is nobody's business.
        pieces.append(replace(message, span=message.span.without_folders()).place())
    return pieces
