"""A subcommand's result, as text and as JSON, and its exit status."""

from __future__ import annotations

from typing import Any, NamedTuple

FAILED, USAGE_ERROR = 1, 2


class UsageError(Exception):
    """The command line asks for something that isn't there, or leaves something out."""


class Result(NamedTuple):
    kind: str  # names the JSON's format
    data: dict[str, Any]
    text: str
    status: int = 0
    stderr: str = ""
