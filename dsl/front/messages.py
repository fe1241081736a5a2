"""Text for `print` and `assert`. The device sends numbers, and the host formats them."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from shoal.dsl.diagnostics import CompileError
from shoal.dsl.front.context import Context, evaluates
from shoal.dsl.front.guards import Static
from shoal.dsl.front.size_limits import bounded_text, check_format
from shoal.dsl.front.values import Composite, FormatString, Value, compile_time, describe, is_atom
from shoal.dsl.ir.nodes import TRUE, Atom, Report, Site

MAX_VALUES = 32


def escaped(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def join_text(parts: Iterable[FormatString], separator: str = "", before: str = "", after: str = "") -> FormatString:
    texts = list(parts)
    template = escaped(before) + escaped(separator).join(text.template for text in texts) + escaped(after)
    return FormatString(bounded_text(template), tuple(arg for text in texts for arg in text.args))


def _formatted(value: object, spec: str) -> str:
    check_format(spec)
    try:
        return format(value, spec)
    except (TypeError, ValueError) as error:
        raise CompileError(f"this can't be formatted: {error}") from None


def as_text(value: Value, spec: str = "") -> FormatString:
    if isinstance(value, FormatString) and not spec:
        return value
    if isinstance(value, Static):
        return FormatString(escaped(_formatted(value.value, spec)))
    if is_atom(value):
        if "{" in spec or "}" in spec:
            raise CompileError("a format can't fill with braces")
        _formatted(value.type.dtype.type(0).item(), spec)
        return FormatString(f"{{:{spec}}}" if spec else "{}", (value,))
    if isinstance(value, tuple):
        return join_text((as_text(item, spec) for item in value), ", ", "(", ",)" if len(value) == 1 else ")")
    if isinstance(value, Composite) and value.type.kind == "complex":
        real, imag = as_text(value.items[0], spec), as_text(value.items[1], "+" + spec.lstrip("+"))
        return join_text((real, imag), "", *(("", "j") if spec else ("(", "j)")))
    if isinstance(value, Composite):
        labels = [f"{field}=" for field in value.type.fields] or [""] * len(value.items)
        items = (
            join_text([as_text(item, spec)], before=label) for label, item in zip(labels, value.items, strict=True)
        )
        return join_text(items, ", ", f"{value.type}(", ")")
    raise CompileError(f"{describe(value)} can't be printed from a kernel", hint="print numbers, such as x[i]")


def report(context: Context, ok: Atom, kind: str, text: FormatString) -> None:
    """Emits a message to the error buffer, for the threads in which `ok` is false."""
    if len(text.args) > MAX_VALUES:
        raise CompileError(f"a message is limited to {MAX_VALUES} numbers, and this has {len(text.args)}")
    if ok != TRUE:
        context.builder.body.append(Report(ok, Site(kind, text.template), text.args, context.builder.span))


@evaluates(ast.JoinedStr)
def _joined_string(context: Context, node: ast.JoinedStr) -> Value:
    text = join_text(as_text(context.evaluate(part)) for part in node.values)
    return text if text.args else Static(text.template.format())


@evaluates(ast.FormattedValue)
def _formatted_value(context: Context, node: ast.FormattedValue) -> Value:
    value = context.evaluate(node.value)
    if isinstance(value, Static) and node.conversion != -1:
        value = Static({"r": repr, "s": str, "a": ascii}[chr(node.conversion)](value.value))
    return as_text(value, compile_time(context.evaluate(node.format_spec), "a format") if node.format_spec else "")
