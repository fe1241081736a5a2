"""Ends a user's loops after an error, since the zero that a failed load gives may never meet their conditions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from shoal.backends.error_records import is_library
from shoal.backends.lower.limits import SHARED_GRANULE, shared_bytes
from shoal.backends.lower.queries import COLLECTIVES, operation_names, structure
from shoal.backends.lower.rewrite import Rewriter
from shoal.backends.optimize.dead_code import Dependences
from shoal.dsl.ir.nodes import FALSE, TRUE, Access, Atom, Const, Kernel, Loop, Memory, Op, Report, Var
from shoal.dsl.scalars import I32, U32
from shoal.dsl.target import Target

_FIRST = Const(I32, 0)


def end_loops_after_errors(kernel: Kernel, target: Target) -> Kernel:
    statements = structure(kernel.body)
    # The library's loops end whatever the data, and its unchecked indices may rely on their finishing.
    loops = [loop for loop in statements if isinstance(loop, Loop) and not is_library(loop.span)]
    if not loops or not any(isinstance(report, Report) and report.site.kind != "print" for report in statements):
        return kernel
    room = target.limits.max_shared_bytes - sum(shared_bytes(kernel, target).values())
    return _LoopExits(kernel, loops, room >= 2 * SHARED_GRANULE).kernel(kernel)


class _LoopExits(Rewriter):
    """Adds an exit to each loop, on a flag that is chosen so that no barrier or collective becomes divergent.

    A loop that holds one takes a vote. A loop whose results decide whether one runs is left only after a failure of the
    accesses on which its exits already depend. Any other is left after any error of its own thread, or of a thread that
    may have misled it through shared memory.
    """

    def __init__(self, kernel: Kernel, loops: list[Loop], has_room: bool) -> None:
        """Without room in shared memory the group can't be told, which is better than refusing a sound kernel."""
        super().__init__(kernel.group_size)
        self._failed = self.builder.variable(FALSE, "failed")
        self._flags: dict[Loop, Var] = {}
        self._flags_of_access: dict[Access, list[Var]] = defaultdict(list)
        self._votes: dict[Loop, bool] = {}  # whether the whole group takes part
        self._reads_any_failed: set[Loop] = set()
        self._any_failed, self._verdict = Memory("shared", "any_failed", U32, 1), Memory("shared", "verdict", U32, 1)
        if operation_names(kernel.body) & COLLECTIVES:
            self._plan(Dependences(kernel.body), loops, has_room)
        else:
            self._flags = dict.fromkeys(loops, self._failed)
        if self._reads_any_failed or any(self._votes.values()):
            with self.builder.when(self._is_first_thread()):
                self.builder.access("atomic_store", self._any_failed, U32, _FIRST, Const(U32, 0))
            self.builder.effect("barrier")

    def _plan(self, graph: Dependences, loops: list[Loop], has_room: bool) -> None:
        collectives = [each for each in graph.parents if isinstance(each, Op) and each.name in COLLECTIVES]
        uniform = [each for each in graph.parents if isinstance(each, Access) and each.uniform]
        uniform_values = [each.results[0] for each in collectives if each.results]
        uniform_values += [each.results[0] for each in uniform]
        controlling, _ = graph.closure(filter(None, map(graph.parents.get, collectives)), uniform_values)

        def causes(loop: Loop, known: Sequence[Atom] = ()) -> list[Access]:
            return [each for each in graph.closure([loop], known)[0] if isinstance(each, Access)]

        for loop in loops:
            inside, found = operation_names(loop.body) & COLLECTIVES, causes(loop)
            can_fail = any(access.guard != TRUE for access in found)
            if inside:
                if can_fail and (has_room or "barrier" not in inside):
                    self._votes[loop] = "barrier" in inside
            elif loop in controlling:
                self._flags[loop] = self.builder.variable(FALSE, "misled")
                for access in causes(loop, uniform_values):
                    self._flags_of_access[access].append(self._flags[loop])
            else:
                self._flags[loop] = self._failed
                if can_fail and has_room and any(access.memory.space == "shared" for access in found):
                    self._reads_any_failed.add(loop)

    def op(self, op: Op) -> None:
        if op.name == "barrier" and self._reads_any_failed:
            self._publish_failure()
        super().op(op)

    def _publish_failure(self) -> None:
        with self.builder.when(self._failed):
            self.builder.access("atomic_store", self._any_failed, U32, _FIRST, Const(U32, 1))

    def _set_unless(self, flag: Var, ok: Atom) -> None:
        self.builder.assign(flag, self.builder.op("or", flag, self.builder.op("not", self.atom(ok))))

    def report(self, report: Report) -> None:
        super().report(report)
        if report.site.kind != "print":
            self._set_unless(self._failed, report.ok)

    def access(self, access: Access) -> None:
        super().access(access)
        for flag in self._flags_of_access.get(access, ()):
            self._set_unless(flag, access.guard)

    def loop(self, loop: Loop) -> None:
        builder = self.builder
        if loop in self._reads_any_failed:
            any_failed = builder.access("atomic_load", self._any_failed, U32, _FIRST)
            self._set_unless(self._failed, builder.with_number("eq", any_failed, 0))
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
        self._publish_failure()
        builder.effect("barrier")
        # A uniform load can't be atomic, so one thread passes the result on.
        with builder.when(self._is_first_thread()):
            any_failed = builder.access("atomic_load", self._any_failed, U32, _FIRST)
            builder.access("store", self._verdict, U32, _FIRST, any_failed)
        builder.effect("barrier")
        votes = builder.access("load", self._verdict, U32, _FIRST, uniform=True)
        builder.effect("barrier")
        return votes
