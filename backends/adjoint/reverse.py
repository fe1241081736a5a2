"""The reverse sweep.

Adjoints are tracked symbolically, as immutable atoms, and one that is known to be zero has no entry. Mutable variables
appear only where the branches of an `if` disagree, or a loop changes an adjoint.

| Forward | Reverse, on the memory's shadow |
|---|---|
| `v = m[i]` | Adds the adjoint of `v` to `m[i]`, atomically |
| `m[i] = v` | Takes the adjoint of `v` from `m[i]`, and leaves zero |
| `atomic.add(m, i, v)` | Reads the adjoint of `v` from `m[i]` |
| `barrier()` | `barrier()` |
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from shoal.backends.adjoint.activity import Activity, refuse
from shoal.backends.adjoint.bases import ARBITRARY_BASIS, stored_bases
from shoal.backends.adjoint.normal_form import NormalForm
from shoal.backends.adjoint.partials import LINEAR, MASKING, PRODUCTS, RULES, Term, adjoint_type
from shoal.backends.adjoint.restoring import Recomputable, is_pure
from shoal.backends.adjoint.scopes import Scope, Scopes, common_scope
from shoal.backends.adjoint.summing_loops import SummingLoop, commutes
from shoal.backends.adjoint.unpacking import SHUFFLES, shuffled
from shoal.backends.lower.rewrite import Rewriter, like, zero_of
from shoal.dsl.diagnostics import Span
from shoal.dsl.ir.nodes import TRUE, Access, Atom, Const, For, If, Loop, Memory, Op, Report, Statement, Var
from shoal.dsl.ir.walk import defined, walk
from shoal.dsl.scalars import I32


class ReverseSweep(Rewriter):
    """`values` maps the forward kernel's variables to their restored copies."""

    def __init__(self, form: NormalForm, scopes: Scopes, activity: Activity) -> None:
        super().__init__(form.kernel.group_size)
        self.renames = True
        self.shadows: dict[Memory, Memory] = {}
        self.pops: dict[Statement, Var] = {}  # placeholders, each for a stored variable of the forward kernel
        self.summing_loops: dict[Var, SummingLoop] = {}  # by their counters
        self._form, self._scopes, self._activity = form, scopes, activity
        self._adjoints: dict[Atom, Atom] = {}
        self._masked: set[Atom] = set()  # adjoints that are zero where their value didn't count, and may be infinite
        self._carried: dict[Statement, dict[Atom, None]] = defaultdict(dict)
        self._recomputable: dict[Scope, Recomputable] = {}
        # Loads of one input element share a sum, which is added to the shadow once, outside any loop that allows it.
        self._sums: dict[Var, Var] = {}
        self._flushes: dict[Statement, list[tuple[Var, Access]]] = defaultdict(list)
        self._stored_bases = stored_bases(form.kernel)
        self._plan_sums()
        self._reverse(scopes.root)

    def _plan_sums(self) -> None:
        by_address: dict[tuple[Memory, Atom, int, int], list[tuple[Access, Var]]] = defaultdict(list)
        for load in walk(self._form.kernel.body):
            if isinstance(load, Access) and load in self._activity.first and self._activity.touches(load):
                for k, result in enumerate(load.results):
                    offset = load.offset + k * load.element.size
                    by_address[load.memory, load.index, load.stride, offset].append((load, result))
        levels: dict[Atom, Scope] = {}
        for (_, index, _, offset), loads in by_address.items():
            first = loads[0][0]
            scope = self._scopes.of[first]
            for load, _ in loads:
                scope = common_scope(scope, self._scopes.of[load])
            level = self._level(index, levels)
            for outer in list(scope.outward()):
                if outer.is_loop and outer.depth > level.depth and outer.parent:
                    scope = outer.parent
            total = Var(first.element)
            self._sums.update((result, total) for _, result in loads)
            around = [inner.owner for inner in self._scopes.of[first].outward() if inner.parent is scope]
            self._flushes[(around and around[0]) or first].append((total, replace(first, offset=offset)))

    def _level(self, atom: Atom, levels: dict[Atom, Scope]) -> Scope:
        """The outermost scope in which the atom could be computed."""
        if atom not in levels:
            if op := self._pure_definition(atom):
                found = [self._level(arg, levels) for arg in op.args]
                levels[atom] = max(found, key=lambda scope: scope.depth, default=self._scopes.root)
            else:
                levels[atom] = self._scopes.scope_of(atom)
        return levels[atom]

    def _pure_definition(self, atom: Atom) -> Op | None:
        """A copy doesn't count, since it reads a phi or makes an assumption that holds only where it stands."""
        op = self._scopes.definitions.get(atom)
        return op if isinstance(op, Op) and is_pure(op) and op.name != "copy" else None

    def _hoisted(self, atom: Atom, scope: Scope, known: dict[Atom, Atom]) -> Atom:
        """The atom's value in a scope outside the one that defines it."""
        if self._scopes.scope_of(atom).encloses(scope):
            return self.atom(atom)
        if atom not in known:
            op = self._pure_definition(atom)
            assert op
            known[atom] = self.builder.op(op.name, *[self._hoisted(a, scope, known) for a in op.args], to=atom.type)
        return known[atom]

    # Restoring the forward values

    def _restore(self, scope: Scope) -> None:
        if scope not in self._recomputable:
            self._recomputable[scope] = Recomputable(self._scopes, scope, self._activity.first)
        recomputable = self._recomputable[scope]
        for statement in scope.body:
            if statement in recomputable:
                self.statements(_only([statement], recomputable))
            elif not isinstance(statement, For):
                for var in defined(statement):
                    if not var.mutable:
                        pop = Op("opaque", (self.define(var),), (zero_of(var.type),), statement.span)
                        self.builder.body.append(pop)
                        self.pops[pop] = var
        for statement in walk(scope.body):
            for var in defined(statement):
                if var.mutable:  # so that the next copy of it is another variable
                    self.values.pop(var, None)

    # Adjoints

    def _add(self, value: Atom, share: Atom, is_masked: bool = False) -> None:
        builder = self.builder
        is_masked = is_masked or share in self._masked
        share = builder.cast(share, adjoint_type(value.type))
        if known := self._adjoints.get(value):
            is_masked = is_masked or known in self._masked
            share = builder.op("add", known, share)
        self._adjoints[value] = share
        if is_masked:
            self._masked.add(share)

    def _reverse(self, scope: Scope) -> None:
        self._restore(scope)
        for statement in reversed(scope.body):
            self.builder.span = statement.span
            if isinstance(statement, Op):
                self._reverse_op(statement, scope)
            elif isinstance(statement, Access):
                self._reverse_access(statement)
            elif isinstance(statement, If):
                self._reverse_branch(statement)
            elif isinstance(statement, Loop | For):
                self._reverse_loop(statement)
            for total, load in self._flushes.get(statement, ()):
                if adjoint := self._adjoints.pop(total, None):
                    self.builder.span = load.span
                    # An adjoint that isn't zero shows that a load took place, so the index is in bounds.
                    guard = self.builder.op("ne", adjoint, zero_of(adjoint.type))
                    index = self._hoisted(load.index, scope, {})
                    self._on_shadow("atomic_add", replace(load, index=index, guard=guard), adjoint)

    def _reverse_op(self, op: Op, scope: Scope) -> None:
        builder, active = self.builder, self._activity.active
        if op.name.endswith("barrier"):
            builder.effect(op.name)
        adjoint = self._adjoints.pop(op.results[0], None) if op.results else None
        if adjoint is None or active.isdisjoint(op.args):
            return
        if op.name in SHUFFLES:
            self._add(op.args[0], self._unshuffled(op.name, adjoint, self.atom(op.args[1])), is_masked=True)
            return
        if op.name == "copy":  # its operand or result may be a phi, which has no restored value
            self._add(op.args[0], adjoint)
            return
        if op in self._stored_bases:
            is_unused = builder.op("eq", adjoint, zero_of(adjoint.type))
            ok = builder.op("or", is_unused, builder.op("not", self.atom(op.args[1])))
            builder.body.append(Report(ok, ARBITRARY_BASIS, (), op.span))
        restored = [self.atom(atom) for atom in (*op.results, *op.args)]
        terms = [Term(builder, builder.cast(atom, adjoint_type(atom.type))) for atom in restored]
        g, is_masked = Term(builder, adjoint), adjoint in self._masked
        # Zero times an infinite partial derivative has to be zero: a value that was selected away must not spoil the
        # result. Products in loops are the hot spots, so they pay for the test only below a selection.
        is_guarded = op.name not in LINEAR and (is_masked or op.name not in PRODUCTS or not scope.is_in_loop)
        for arg, share in zip(op.args, RULES[op.name](g, *terms), strict=True):
            if share and arg in active:
                share = share.where(g.call("ne", 0)) if is_guarded else share
                self._add(arg, share.atom, is_masked or op.name in MASKING)

    def _unshuffled(self, name: str, adjoint: Atom, operand: Atom) -> Atom:
        """The sum of the adjoints of the lanes that read this one."""
        builder, width, zero = self.builder, self._form.kernel.subgroup_size, zero_of(adjoint.type)
        lane = builder.with_number("mod", builder.op("local_index"), width)
        if name == "shuffle_xor":
            return shuffled(builder, name, adjoint, operand)
        if name == "shuffle_up":
            exists = builder.with_number("lt", builder.op("add", lane, operand), width)
            return builder.op("select", exists, shuffled(builder, "shuffle_down", adjoint, operand), zero)
        if name == "shuffle_down":
            exists = builder.op("ge", lane, operand)
            return builder.op("select", exists, shuffled(builder, "shuffle_up", adjoint, operand), zero)
        if isinstance(operand, Const):  # a broadcast, whose adjoint is a butterfly sum
            for bit in range(width.bit_length() - 1):
                adjoint = builder.op("add", adjoint, shuffled(builder, "shuffle_xor", adjoint, Const(I32, 1 << bit)))
            return builder.op("select", builder.op("eq", lane, operand), adjoint, zero)
        total, reader = builder.variable(zero), Var(I32, "reader")
        with builder.block() as body:
            reads_this = builder.op("eq", builder.op("shuffle", operand, reader), lane)
            share = builder.op("select", reads_this, shuffled(builder, "shuffle", adjoint, reader), zero)
            builder.assign(total, builder.op("add", total, share))
        builder.body.append(For(reader, Const(I32, 0), Const(I32, width), body, builder.span))
        return builder.snapshot(total)

    def _reverse_access(self, access: Access) -> None:
        activity, builder = self._activity, self.builder
        if not activity.touches(access):
            return
        guard = self.atom(access.guard)
        for k, value in enumerate(access.args or access.results):
            place = self._scalar_place(access, k)
            if access.kind == "load":
                if not (adjoint := self._adjoints.pop(value, None)):
                    continue
                if isinstance(value, Var) and value in self._sums:
                    self._add(self._sums[value], builder.op("select", guard, adjoint, zero_of(adjoint.type)))
                else:
                    nonzero = builder.op("ne", adjoint, zero_of(adjoint.type))
                    self._on_shadow("atomic_add", replace(place, guard=builder.op("and", guard, nonzero)), adjoint)
                continue
            if access.results and access.results[0] in self._adjoints:
                refuse("the result of atomic.add on floats, which depends on the order of the threads", access.span)
            if access.kind == "store":
                adjoint = self._on_shadow("atomic_exchange", place, zero_of(access.element))
            else:
                adjoint = self._on_shadow("load", place)
            if value in activity.active:
                self._add(value, adjoint, is_masked=access.memory.space != "buffer")

    def _scalar_place(self, access: Access, k: int) -> Access:
        """The restored address of one scalar of an access. Shadows have no vectors."""
        builder, index, guard = self.builder, self.atom(access.index), self.atom(access.guard)
        if access.memory.space == "buffer":
            return replace(access, index=index, guard=guard, offset=access.offset + k * access.element.size)
        index = builder.with_number("add", builder.with_number("mul", index, access.memory.width), k)
        return replace(access, index=index, guard=guard)

    def _on_shadow(self, kind: str, place: Access, *args: Atom) -> Atom:
        """Every update is written as an atomic. `shadows.py` relaxes those that need not or cannot be."""
        builder, memory = self.builder, place.memory
        if memory not in self.shadows:
            stored = memory.element and adjoint_type(memory.element)
            self.shadows[memory] = Memory(memory.space, f"{memory.name}_adjoint", stored, memory.length)
        shadow = self.shadows[memory]
        element = shadow.element or place.element
        address = {"stride": place.stride, "offset": place.offset, "guard": place.guard}
        return builder.access(kind, shadow, element, place.index, *[builder.cast(a, element) for a in args], **address)

    # Control flow

    def _reverse_branch(self, branch: If) -> None:
        builder, before = self.builder, self._adjoints
        bodies, ends = [], []
        for scope in self._scopes.inside[branch]:
            self._adjoints = dict(before)
            with builder.block() as body:
                self._reverse(scope)
            bodies.append(body)
            ends.append(self._adjoints)
        self._adjoints = ends[0] | ends[1]
        phis = {value: self._phi(value) for value in self._adjoints if ends[0].get(value) != ends[1].get(value)}
        for body, end in zip(bodies, ends, strict=True):
            body += _copies(phis, end, branch.span)
        builder.body += _copies(phis, {}, branch.span)
        builder.body.append(If(self.atom(branch.condition), bodies[0], bodies[1], branch.span))
        self._read(phis)

    def _reverse_loop(self, loop: Loop | For) -> None:
        """Guesses that the loop changes no adjoint, and tries again with those that it does change."""
        builder, before, carried = self.builder, self._adjoints, self._carried[loop]
        (header, counter), (scope,) = self._backward_range(loop), self._scopes.inside[loop]
        while True:
            phis = {value: self._phi(value) for value in carried}
            self._adjoints = dict(before)
            with builder.block() as body:
                restore = counter()
                self._read(phis)
                self._reverse(scope)
            end = self._adjoints
            changed = [value for value in before | end if value not in carried and before.get(value) != end.get(value)]
            if not changed:
                break
            carried.update(dict.fromkeys(changed))
        # The adjoint of a value that was fixed before the loop is only ever added to.
        are_sums = not any(value.mutable or scope.encloses(self._scopes.scope_of(value)) for value in carried)
        if restore and are_sums and commutes(body):
            self.summing_loops[header.counter] = SummingLoop(tuple(phis.values()), restore)
        builder.body += _copies(phis, before, loop.span)
        builder.body.append(replace(header, body=body + _copies(phis, end, loop.span)))
        self._read(phis)

    def _backward_range(self, loop: Loop | For) -> tuple[For, Callable[[], Statement | None]]:
        """A loop with as many trips as the forward one made, and a function that restores that one's counter."""
        builder = self.builder
        if isinstance(loop, Loop):
            return For(Var(I32), Const(I32, 0), self.atom(self._form.trips[loop]), [], loop.span), lambda: None
        start, step = self.atom(loop.start), like(loop.counter)
        trips = self._form.trips.get(loop)
        stop = self.atom(loop.stop) if trips is None else builder.op("add", start, self.atom(trips))

        def restore_counter() -> Statement:
            mirrored = builder.op("sub", builder.with_number("sub", stop, 1), builder.op("sub", step, start))
            builder.assign(self.define(loop.counter), mirrored)
            return builder.body[-1]

        return For(step, start, stop, [], loop.span), restore_counter

    def _phi(self, value: Atom) -> Var:
        return Var(adjoint_type(value.type), "adjoint", mutable=True)

    def _read(self, phis: dict[Atom, Var]) -> None:
        for value, phi in phis.items():
            self._adjoints[value] = adjoint = self.builder.snapshot(phi)
            self._masked.add(adjoint)

    def cleared_shadows(self) -> list[Statement]:
        """The statements that zero the shadows of shared and local arrays."""
        builder, threads = self.builder, self._form.kernel.group_size
        arrays = [shadow for shadow in self.shadows.values() if shadow.space != "buffer"]
        with builder.elsewhere(prologue := list[Statement]()):
            for shadow in arrays:
                assert shadow.element
                step, is_shared = Var(I32), shadow.space == "shared"
                count = -(-shadow.length // threads) if is_shared else shadow.length
                step.low, step.high = 0, count - 1
                with builder.block() as body:
                    index: Atom = step
                    if is_shared:
                        index = builder.op("add", builder.with_number("mul", step, threads), builder.op("local_index"))
                    guard = builder.with_number("lt", index, shadow.length) if is_shared else TRUE
                    builder.access("store", shadow, shadow.element, index, zero_of(shadow.element), guard=guard)
                builder.body.append(For(step, Const(I32, 0), Const(I32, count), body, builder.span))
            if any(shadow.space == "shared" for shadow in arrays):
                builder.effect("barrier")
        return prologue


def _copies(phis: dict[Atom, Var], adjoints: dict[Atom, Atom], span: Span) -> list[Statement]:
    return [Op("copy", (phi,), (adjoints.get(value, zero_of(phi.type)),), span) for value, phi in phis.items()]


def _only(body: Sequence[Statement], kept: Recomputable) -> list[Statement]:
    result: list[Statement] = []
    for statement in body:
        if statement not in kept:
            continue
        if isinstance(statement, If):
            statement = replace(statement, then=_only(statement.then, kept), otherwise=_only(statement.otherwise, kept))
        elif isinstance(statement, Loop | For):
            statement = replace(statement, body=_only(statement.body, kept))
        result.append(statement)
    return result
