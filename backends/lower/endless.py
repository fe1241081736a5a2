"""Ends a user's loops after an error, since the zero that a failed load gives may never meet their conditions."""

from __future__ import annotations

from collections import defaultdict

from shoal.backends.lower.dead import Dependences
from shoal.backends.lower.rewrite import Rewriter
from shoal.backends.lower.survey import MEETINGS, operation_names, structure
from shoal.backends.reports import is_library
from shoal.dsl.ir.nodes import FALSE, TRUE, Access, Atom, Const, Kernel, Loop, Memory, Op, Report, Var
from shoal.dsl.scalars import I32, U32

_FIRST = Const(I32, 0)


def end_loops_after_errors(kernel: Kernel) -> Kernel:
    statements = structure(kernel.body)
    # The library's loops end whatever the data, and its unchecked indices may rely on their finishing.
    loops = [loop for loop in statements if isinstance(loop, Loop) and not is_library(loop.span)]
    if not loops or not any(isinstance(report, Report) and report.site.kind != "print" for report in statements):
        return kernel
    return _Escapes(kernel, loops).kernel(kernel)


class _Escapes(Rewriter):
    """Leaving a loop early must not make anything non-uniform, so the flag for it depends on who meets where.

    With no barriers or collectives in the kernel, any error of the thread's own will do. A loop that has some takes a
    vote. Any other looks only at the accesses on which its exits already depend.
    """

    def __init__(self, kernel: Kernel, loops: list[Loop]) -> None:
        super().__init__(kernel.group_size)
        self._failed = self.builder.variable(FALSE, "failed")
        self._flags: dict[Loop, Var] = {}
        self._watchers: dict[Access, list[Var]] = defaultdict(list)
        self._votes: dict[Loop, bool] = {}  # whether the whole group takes part
        self._ballot, self._verdict = Memory("shared", "any_failed", U32, 1), Memory("shared", "verdict", U32, 1)
        if operation_names(kernel.body) & MEETINGS:
            self._plan(Dependences(kernel.body), loops)
        else:
            self._flags = dict.fromkeys(loops, self._failed)
        if any(self._votes.values()):
            with self.builder.when(self._is_first_thread()):
                self.builder.access("atomic_store", self._ballot, U32, _FIRST, Const(U32, 0))
            self.builder.effect("barrier")

    def _plan(self, graph: Dependences, loops: list[Loop]) -> None:
        agreed = [
            result
            for statement in graph.parents
            if (isinstance(statement, Op) and statement.name in MEETINGS)
            or (isinstance(statement, Access) and statement.uniform)
            for result in statement.results
        ]
        for loop in loops:
            meetings = operation_names(loop.body) & MEETINGS
            needed, _ = graph.closure([loop], known=() if meetings else agreed)
            checked = [access for access in needed if isinstance(access, Access) and access.guard != TRUE]
            if checked and meetings:
                self._votes[loop] = "barrier" in meetings
            elif checked:
                self._flags[loop] = self.builder.variable(FALSE, "misled")
                for access in checked:
                    self._watchers[access].append(self._flags[loop])

    def _raise(self, flag: Var, ok: Atom) -> None:
        self.builder.assign(flag, self.builder.op("or", flag, self.builder.op("not", self.atom(ok))))

    def report(self, report: Report) -> None:
        super().report(report)
        if report.site.kind != "print":
            self._raise(self._failed, report.ok)

    def access(self, access: Access) -> None:
        super().access(access)
        for flag in self._watchers.get(access, ()):
            self._raise(flag, access.guard)

    def loop(self, loop: Loop) -> None:
        builder = self.builder
        with builder.block() as body:
            self.statements(loop.body)
            if loop in self._flags:
                builder.break_if(self._flags[loop])
            elif loop in self._votes:
                votes = self._group_votes() if self._votes[loop] else builder.op("ballot", self._failed)
                builder.break_if(builder.with_number("ne", votes, 0))
        builder.body.append(Loop(body, loop.span))

    def _is_first_thread(self) -> Atom:
        return self.builder.op("eq", self.builder.op("local_index"), _FIRST)

    def _group_votes(self) -> Atom:
        builder = self.builder
        with builder.when(self._failed):
            builder.access("atomic_store", self._ballot, U32, _FIRST, Const(U32, 1))
        builder.effect("barrier")
        # A uniform load can't be atomic, so one thread passes the result on.
        with builder.when(self._is_first_thread()):
            builder.access(
                "store", self._verdict, U32, _FIRST, builder.access("atomic_load", self._ballot, U32, _FIRST)
            )
        builder.effect("barrier")
        votes = builder.access("load", self._verdict, U32, _FIRST, uniform=True)
        builder.effect("barrier")
        return votes
