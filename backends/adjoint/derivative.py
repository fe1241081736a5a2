"""A kernel's derivative: the kernels that take the adjoints of what a launch wrote back to those of what it read."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from shoal.backends.adjoint.activity import Activity
from shoal.backends.adjoint.affine import AffineAnalysis, definitions_in
from shoal.backends.adjoint.interchange import Interchange, Transposed, plan_interchanges
from shoal.backends.adjoint.normal_form import normal_form
from shoal.backends.adjoint.reverse import ReverseSweep
from shoal.backends.adjoint.scopes import Scopes
from shoal.backends.adjoint.shadows import relax_atomics, spill_shared
from shoal.backends.adjoint.slices import Slicer
from shoal.backends.adjoint.stack import Popper, Pusher, Stack, words_of
from shoal.backends.adjoint.stencils import Gathered, Stencil, find_stencil
from shoal.backends.adjoint.summing_loops import Split, SplitKernel, in_forward_order, plan_splits
from shoal.backends.lower.queries import accesses, is_atomic, writes
from shoal.backends.optimize.dead_code import Dependences, sweep
from shoal.dsl.gc_pause import gc_paused
from shoal.dsl.ir.nodes import Access, For, Kernel, Loop, Memory, Report, Statement, Var
from shoal.dsl.ir.walk import memories, operands, walk, written
from shoal.dsl.target import Target

Move: TypeAlias = Interchange | Split  # of work from the reverse sweep, to a kernel with other threads


def depends_on_thread_order(kernel: Kernel) -> bool:
    """Whether two runs may differ by more than rounding: it uses an atomic's result, or one of several stores wins."""
    atomics = [access for access in accesses(kernel.body) if is_atomic(access)]
    if not atomics:
        return False
    used = {atom for statement in walk(kernel.body) for atom in operands(statement)}
    is_contest = ("atomic_store", "atomic_exchange", "atomic_cas")
    return any(access.kind in is_contest or not used.isdisjoint(access.results) for access in atomics)


def prints(kernel: Kernel) -> bool:
    return any(isinstance(statement, Report) and statement.site.kind == "print" for statement in walk(kernel.body))


class LaunchFacts(NamedTuple):
    """What the values of one launch's parameters show."""

    private: frozenset[Memory]  # the buffers of which no two threads reach the same float
    max_depth: int | None  # of the stack, in words for each thread, if the loops have bounds
    moves: Mapping[Move, Sequence[int]]  # each with its kernel's threads, and the values of the parameters that it adds
    stencil: Stencil


class Sweep(NamedTuple):
    """The kernel of a reverse sweep."""

    kernel: Kernel
    scratch: Mapping[Memory, int]  # buffers that take the place of shared arrays, with their bytes for each group


class Derivative:
    """The derivative with respect to what the buffers `inputs` hold when the launch begins.

    `outputs` are the buffers whose adjoints it reads; if there are none, nothing else is set. The reverse sweep
    accesses `shadows`, and loads what the buffers `needed` began with.

    If there is a `stack`, then `forward` fills it first. That kernel writes only to `twins`, copies of the buffers. But
    where a second run could differ from the first, `replaces_launch` is set, and it has to run in the launch's place.
    """

    @gc_paused()
    def __init__(self, kernel: Kernel, inputs: Collection[Memory], target: Target) -> None:
        form = normal_form(kernel)
        activity = Activity(form.kernel, inputs)
        self.outputs = activity.outputs
        if not self.outputs:
            return
        self._kernel, self._scopes = form.kernel, Scopes(form.kernel.body)
        self._definitions = definitions_in(form.kernel)
        self._touches = [access for access in accesses(form.kernel.body) if activity.touches(access)]
        self._written_once = {m for m in self.outputs if m not in inputs and self._is_written_once(m, activity)}

        reverse = ReverseSweep(form, self._scopes, activity)
        self._all_shadows = set(reverse.shadows.values())
        shadows = {memory: shadow for memory, shadow in reverse.shadows.items() if memory.space == "buffer"}
        buffers = (*kernel.buffers, *shadows.values())
        body = reverse.cleared_shadows() + reverse.builder.body
        adjoint = _pruned(replace(form.kernel, name=f"{kernel.name}_adjoint", buffers=buffers, body=body))
        self.shadows = {memory: shadow for memory, shadow in shadows.items() if shadow in adjoint.buffers}
        self.needed = [memory for memory in kernel.buffers if memory in adjoint.buffers]

        self.stack: Stack | None = None
        self.twins: dict[Memory, Memory] = {}
        self.replaces_launch = False
        if pops := {pop: reverse.pops[pop] for pop in walk(adjoint.body) if pop in reverse.pops}:
            self.stack = Stack(self._scopes, list(pops.values()))
            adjoint = Popper(adjoint, self.stack, pops, not target.has("loose_uniformity")).result
            self._write_forward(self.stack, activity)
        self._slicer, self._summing_loops = None, reverse.summing_loops
        if not pops and not kernel.cooperative:
            adjoint = in_forward_order(adjoint, reverse.summing_loops) if reverse.summing_loops else adjoint
            self._slicer = Slicer(adjoint)
        self._adjoint, self._target = adjoint, target
        self.sweep, self.moved = functools.cache(self._sweep), functools.cache(self._moved)
        self.gathered = functools.cache(self._gathered)

    def _write_forward(self, stack: Stack, activity: Activity) -> None:
        changed = written(self._kernel.body)
        twins = {memory: Memory("buffer", memory.name) for memory in self._kernel.buffers if memory in changed}
        self.forward = _pruned(Pusher(self._kernel, stack, twins, activity.first).result, unread=twins.values())
        if depends_on_thread_order(replace(self.forward, body=_without(self.forward.body, stack.memory))):
            self.forward, self.replaces_launch = _pruned(Pusher(self._kernel, stack, {}, ()).result), True
            return
        self.twins = {memory: twin for memory, twin in twins.items() if twin in self.forward.buffers}
        used = {*self.needed, *self.twins, *self.forward.buffers}
        self.needed = [memory for memory in self._kernel.buffers if memory in used]

    def _is_written_once(self, memory: Memory, activity: Activity) -> bool:
        """Whether each thread stores to an element at most once, and never reads it back."""
        own = [access for access in self._touches if access.memory is memory]
        later = [access for access in own if access not in activity.first]
        is_plain = all(access.kind == "store" and not self._scopes.of[access].is_in_loop for access in own)
        fields = len({(access.index, access.stride) for access in own}) == 1 and len({a.offset for a in own}) == len(
            own
        )
        return is_plain and (not later or fields)

    def facts(self, shape: Sequence[int], params: Mapping[Var, int]) -> LaunchFacts:
        analysis = AffineAnalysis(self._kernel, self._definitions, shape, params)
        private = [m for m in self.shadows if analysis.are_private([a for a in self._touches if a.memory is m])]
        moves: dict[Move, Sequence[int]] = {}
        stencil: Stencil = ()
        if (slicer := self._slicer) and len(private) < len(self.shadows):
            own = AffineAnalysis(self._adjoint, slicer.definitions, shape, params)
            interchanges = plan_interchanges(slicer, own, shape)
            moved = {addition for interchange in interchanges for addition in interchange.additions}
            plain = {self.shadows[memory] for memory in private}
            contended = [access for access in slicer.additions if access not in moved and access.memory not in plain]
            stencil = find_stencil(slicer, contended, shape, params)
            moved.update(tap.addition for tap in stencil)
            moves.update([*interchanges.items(), *plan_splits(slicer, own, shape, self._summing_loops, moved).items()])
        return LaunchFacts(frozenset(private), self._max_depth(analysis) if self.stack else 0, moves, stencil)

    def _max_depth(self, analysis: AffineAnalysis) -> int | None:
        assert self.stack
        total = 0
        for scope, variables in self.stack.stored.items():
            words = sum(map(words_of, variables))
            for loop in [outer.owner for outer in scope.outward()]:
                if isinstance(loop, Loop):
                    return None
                words *= analysis.max_trips(loop) if isinstance(loop, For) else 1
            total += words
        return total

    def _sweep(self, private: frozenset[Memory], moves: tuple[Move, ...], stencil: Stencil) -> Sweep:
        """The reverse sweep for launches with these facts. The moves' and the stencil's kernels run first."""
        kernel, shadows = self._adjoint, self.shadows
        moved: set[Statement] = {tap.addition for tap in stencil}
        for move in moves:
            moved.update(move.additions if isinstance(move, Interchange) else [move.loop])
        if moved:
            kernel = _pruned(replace(kernel, body=sweep(kernel.body, set(walk(kernel.body)) - moved)))
        kernel, spilled = spill_shared(kernel, self._target)
        dropped = [shadows[memory] for memory in self._written_once if memory in shadows]
        own = [shadows[memory] for memory in private]
        return Sweep(_pruned(relax_atomics(kernel, {*self._all_shadows, *spilled}, own, dropped)), spilled)

    def _moved(self, move: Move) -> tuple[Kernel, Sequence[Var]]:
        """Its kernel, and the parameters that the kernel adds."""
        assert self._slicer
        made = Transposed(self._slicer, move) if isinstance(move, Interchange) else SplitKernel(self._slicer, move)
        return _pruned(relax_atomics(made.result, self._all_shadows, (), ())), made.params

    def _gathered(self, stencil: Stencil) -> Kernel:
        assert self._slicer
        return relax_atomics(Gathered(self._slicer, stencil).result, self._all_shadows, (), ())


def _without(body: Sequence[Statement], memory: Memory) -> list[Statement]:
    """The body without its atomics on one memory."""
    return sweep(body, {s for s in walk(body) if not (isinstance(s, Access) and s.memory is memory and is_atomic(s))})


def _pruned(kernel: Kernel, unread: Collection[Memory] = ()) -> Kernel:
    """Without dead code. The loops are known to end, and nobody reads the buffers `unread` afterwards."""
    graph = Dependences(kernel.body)

    def matters(statement: Statement) -> bool:
        if isinstance(statement, Access):
            return writes(statement) and statement.memory.space == "buffer" and statement.memory not in unread
        return not isinstance(statement, Loop)

    body = sweep(kernel.body, graph.closure(filter(matters, graph.effects))[0])
    used = set(memories(body, "buffer"))
    return replace(kernel, body=body, buffers=tuple(memory for memory in kernel.buffers if memory in used))
