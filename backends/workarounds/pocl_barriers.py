"""Takes barriers out of conditions, for drivers whose compile time is exponential in conditional ones.

Every thread of a group agrees on the conditions round a barrier, so running it regardless changes nothing. What lay
between barriers goes under a predicate, and a loop with barriers is left only at its end.
"""

from collections.abc import Sequence
from dataclasses import replace

from shoal.backends.lower.queries import breaks, operation_names
from shoal.dsl.ir.builder import Builder
from shoal.dsl.ir.nodes import FALSE, TRUE, Atom, Break, Const, For, If, Kernel, Loop, Op, Statement, Var
from shoal.dsl.target import Target


def hoist_barriers(kernel: Kernel, target: Target) -> Kernel:
    if not target.has("slow_conditional_barriers") or "barrier" not in operation_names(kernel.body):
        return kernel
    hoister = _Hoister()
    hoister.statements(kernel.body, (), None)
    return replace(kernel, body=hoister.builder.body)


def _has_barrier(statement: Statement) -> bool:
    return statement.name == "barrier" if type(statement) is Op else "barrier" in operation_names([statement])


class _Hoister:
    """`flags` all hold where a statement should run. `running` is the one that a break from the present loop clears."""

    def __init__(self) -> None:
        self.builder = Builder()

    def _all(self, flags: Sequence[Var]) -> Atom:
        result: Atom = TRUE
        for flag in flags:
            result = self.builder.op("and", result, flag)
        return result

    def statements(self, body: Sequence[Statement], flags: tuple[Var, ...], running: Var | None) -> None:
        builder = self.builder
        stretch: list[Statement] = []
        for statement in body:
            if not _has_barrier(statement) and not (running and breaks(statement)):
                stretch.append(statement)
                continue
            self._predicated(stretch, flags)
            stretch, builder.span = [], statement.span
            if isinstance(statement, If):
                self._branch(statement, flags, running)
            elif isinstance(statement, Break):
                assert running
                self._predicated([Op("copy", (running,), (FALSE,), statement.span)], flags)
            elif isinstance(statement, Loop):
                self._loop(statement, flags)
            elif isinstance(statement, For):
                self._counted(statement, flags)
            else:
                builder.body.append(statement)
        self._predicated(stretch, flags)

    def _predicated(self, stretch: list[Statement], flags: Sequence[Var]) -> None:
        if stretch:
            with self.builder.when(self._all(flags)):
                self.builder.body += stretch

    def _branch(self, branch: If, flags: tuple[Var, ...], running: Var | None) -> None:
        builder = self.builder
        # The condition may not have been computed unless the flags hold.
        taken = builder.variable(FALSE, "taken")
        with builder.when(self._all(flags)):
            builder.assign(taken, branch.condition)
        self.statements(branch.then, (*flags, taken), running)
        if branch.otherwise:
            self.statements(branch.otherwise, (*flags, builder.variable(builder.op("not", taken), "skipped")), running)

    def _end_trip(self, running: Var | None) -> None:
        """Without a barrier here, a branch that threads take differently can lead back to the top, and PoCL hangs."""
        builder = self.builder
        last = builder.body[-1]
        if type(last) is not Op or last.name != "barrier":
            builder.effect("barrier")
        if running:
            builder.break_if(builder.op("not", running))

    def _loop(self, loop: Loop, flags: tuple[Var, ...]) -> None:
        builder = self.builder
        running = builder.variable(self._all(flags), "running")
        with builder.block() as body:
            self.statements(loop.body, (running,), running)
            self._end_trip(running)
        builder.body.append(Loop(body, loop.span))

    def _counted(self, loop: For, flags: tuple[Var, ...]) -> None:
        builder = self.builder
        is_fixed = isinstance(loop.start, Const) and isinstance(loop.stop, Const) and loop.start.low < loop.stop.low
        if is_fixed and not any(map(breaks, loop.body)):
            with builder.block() as body:
                self.statements(loop.body, flags, None)
                self._end_trip(None)
            builder.body.append(replace(loop, body=body))
            return
        running, position = builder.variable(FALSE, "running"), builder.variable(Const(loop.start.type, 0), "position")
        with builder.when(self._all(flags)):
            builder.assign(position, loop.start)
            builder.assign(running, builder.op("lt", position, loop.stop))
        with builder.block() as body:
            self.statements([Op("copy", (loop.counter,), (position,), loop.span), *loop.body], (running,), running)
            with builder.when(running):
                builder.assign(position, builder.with_number("add", position, 1))
                builder.assign(running, builder.op("lt", position, loop.stop))
            self._end_trip(running)
        builder.body.append(Loop(body, loop.span))
