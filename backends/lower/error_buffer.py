"""Turns reports (failed checks and `print`) into stores to the buffer that `error_records` lays out.

A thread keeps its first error in variables and stores it as it ends, because a store at each check is slow.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from shoal.backends import error_records as layout
from shoal.backends.error_records import Field, Message, Reports, word_count
from shoal.backends.lower.queries import structure
from shoal.backends.lower.rewrite import Rewriter
from shoal.backends.workarounds.runtime_checks import LOOP_CUT_SHORT
from shoal.dsl.diagnostics import UnsupportedError
from shoal.dsl.ir.builder import Builder
from shoal.dsl.ir.nodes import Atom, Const, Kernel, Memory, Report, Var
from shoal.dsl.scalars import I32, U32, unsigned

_MAX_WORDS = layout.PRINT_START - layout.ERROR_START - layout.RECORD_HEAD
_ZERO = Const(U32, 0)


def lower_reports(kernel: Kernel) -> tuple[Kernel, Reports | None]:
    """The report buffer, if one is needed, is the kernel's last."""
    statements = [statement for statement in structure(kernel.body) if isinstance(statement, Report)]
    if not statements:
        return kernel, None
    rewriter = _Reporter(statements, {*kernel.params, *(axis.thread for axis in kernel.axes)})
    kernel = rewriter.kernel(kernel)
    rewriter.builder.span = kernel.span
    rewriter.store_error()
    return replace(kernel, buffers=(*kernel.buffers, rewriter.buffer)), rewriter.reports


def _words(builder: Builder, values: Iterable[Atom]) -> list[Atom]:
    words = []
    for value in values:
        bits = builder.bitcast(value, unsigned(value.type)) if value.type.is_float else value
        words.append(builder.cast(bits, U32))
        if bits.type.size == 8:
            words.append(builder.cast(builder.with_number("shr", bits, 32), U32))
    return words


def _fields(values: Iterable[Atom], first: int) -> dict[Atom, Field]:
    """A place for each distinct variable."""
    fields: dict[Atom, Field] = {}
    for value in values:
        if isinstance(value, Var) and value not in fields:
            fields[value] = Field(value.type, first)
            first += word_count(value.type)
    return fields


def _size(fields: dict[Atom, Field]) -> int:
    return sum(word_count(field.type) for field in fields.values())


class _Reporter(Rewriter):
    def __init__(self, statements: Sequence[Report], live_at_exit: set[Var]) -> None:
        """`live_at_exit` variables can still be read when the thread ends, so errors needn't save them."""
        super().__init__()
        self.buffer = Memory("buffer", "reports")
        errors = [report for report in statements if report.site.kind != "print"]
        self._live_at_exit = _fields((arg for report in errors for arg in report.args if arg in live_at_exit), 0)
        self._plans: dict[Report, tuple[int, dict[Atom, Field]]] = {}
        numbers: dict[Message, int] = {}
        for report in statements:
            given = {} if report.site.kind == "print" else self._live_at_exit
            own = _fields((arg for arg in report.args if arg not in given), _size(given))
            values = tuple(arg if isinstance(arg, Const) else own.get(arg) or given[arg] for arg in report.args)
            self._plans[report] = numbers.setdefault(Message(report.site, report.span, values), len(numbers) + 1), own
        self.reports = Reports(list(numbers))

        saved = max((_size(self._plans[report][1]) for report in errors), default=0)
        if saved + _size(self._live_at_exit) > _MAX_WORDS:
            raise UnsupportedError(f"a kernel's error messages can show at most {_MAX_WORDS} 32-bit values")
        self._error = self.builder.variable(_ZERO, "error") if errors else None
        self._saved = [self.builder.variable(_ZERO, "error_value") for _ in range(saved)]

    def report(self, report: Report) -> None:
        builder, (number, fields) = self.builder, self._plans[report]
        failed = builder.op("not", self.atom(report.ok))
        if report.site.kind == "print":
            with builder.when(failed):
                self._print(Const(U32, number), _words(builder, self.atoms(list(fields))))
            return
        assert self._error
        if report.site is not LOOP_CUT_SHORT:  # that one may be the cause of those before it
            failed = builder.op("and", failed, builder.op("eq", self._error, _ZERO))
        with builder.when(failed):
            builder.assign(self._error, Const(U32, number))
            for variable, word in zip(self._saved, _words(builder, self.atoms(list(fields))), strict=False):
                builder.assign(variable, word)

    def _print(self, number: Atom, words: list[Atom]) -> None:
        builder, size = self.builder, layout.RECORD_HEAD + len(words)
        position = self._update("atomic_add", layout.PRINTED, size)
        fits = builder.with_number("le", position, max(0, layout.PRINT_WORDS - size))
        if size > layout.PRINT_WORDS:
            raise UnsupportedError(f"one print can show at most {layout.PRINT_WORDS} 32-bit values")
        with builder.when(fits):
            self._record(builder.cast(position, I32), layout.PRINT_START, number, words)
        with builder.when(builder.op("not", fits)):
            self._update("atomic_min", layout.PRINTED, layout.PRINT_WORDS)  # or the count could wrap
            self._update("atomic_add", layout.DROPPED, 1)

    def store_error(self) -> None:
        builder = self.builder
        if self._error:
            with builder.when(builder.op("ne", self._error, _ZERO)):
                is_first = builder.op("eq", self._update("atomic_exchange", layout.FAILED, 1), _ZERO)
                with builder.when(is_first):
                    words = [*_words(builder, self._live_at_exit), *self._saved]
                    self._record(Const(I32, 0), layout.ERROR_START, self._error, words)

    def _update(self, kind: str, word: int, value: int) -> Atom:
        return self.builder.access(kind, self.buffer, U32, Const(I32, word), Const(U32, value), stride=4)

    def _record(self, index: Atom, start: int, number: Atom, words: list[Atom]) -> None:
        head = Const(U32, self.reports.id), Const(U32, self.reports.id >> 32), number
        for position, word in enumerate([*head, *words], start):
            self.builder.access("store", self.buffer, U32, index, word, stride=4, offset=4 * position)
