"""Liveness for the emitter, in one pass: which temporaries fold into expressions, and where the rest are declared."""

from __future__ import annotations

from collections.abc import Sequence

from shoal.dsl.ir.nodes import Access, Atom, Break, Call, For, If, Loop, Op, Statement, Var
from shoal.dsl.ir.operations import OPERATIONS
from shoal.dsl.scalars import BOOL

SIMPLE = (Op, Access, Call)

_MAX_FOLDED = 10  # operations in an expression that is folded into another
_MAX_SKIPPABLE = 3  # the same, where the language would branch round it
_MAX_LOAD_DISTANCE = 16  # statements; a load that comes earlier than that may be meant to
_PURE = frozenset(name for name, operation in OPERATIONS.items() if operation.reference) | {
    "local_index",
    "dispatch_id",
    "subgroup_uniform",
}


class _Block:
    __slots__ = ("assigned", "is_open", "outermost_loop", "parent", "position")

    def __init__(self, parent: _Block | None, position: int, is_loop: bool = False) -> None:
        self.parent = parent or self
        self.position = position  # of the statement that holds it
        self.outermost_loop: int = (parent.outermost_loop if parent else 0) or (position if is_loop else 0)
        self.is_open = True
        self.assigned: list[_Lifetime] = []  # on every path through it so far, and not before it


class _Lifetime:
    """What is known of one variable."""

    __slots__ = ("anchor", "assigned_at", "assigned_in", "inputs", "is_heavy", "may_be_stale", "scope", "size", "uses")

    def __init__(self, scope: _Block, position: int) -> None:
        self.scope = scope  # the innermost block that holds every mention
        self.anchor = position  # of the statement to declare it before, or 0 if its first assignment does that
        self.assigned_in = _NEVER  # while this block is open, the variable has been assigned
        self.assigned_at = 0
        self.may_be_stale = False  # it may be read unassigned, or as an earlier iteration left it
        self.uses = 0
        self.size = 0  # of its expression, or 0 if that can't be folded
        self.inputs: tuple[_Lifetime, ...] = ()  # the mutable variables, and the memory, that its expression reads
        self.is_heavy = False  # its expression loads or calls


_NEVER = _Block(None, 0)
_NEVER.is_open = False


class _Exits:
    """The variables that are assigned at every `break` of one loop."""

    def __init__(self, body: _Block) -> None:
        self._body = body
        self._early: list[_Lifetime] | None = None  # by the loop's own statements, before the first
        self._branched: list[_Lifetime] = []

    def add(self, block: _Block) -> None:
        if self._early is not None:
            self._branched = [life for life in self._branched if life.assigned_in.is_open]
            return
        self._early = list(self._body.assigned)
        while block is not self._body:
            self._branched += block.assigned
            block = block.parent

    def assigned(self) -> list[_Lifetime]:
        return (self._early or []) + self._branched


class Variables:
    """A statement's position is its number in program order, from 1. What follows a `break` in its block has none."""

    def __init__(self, params: Sequence[Var], body: Sequence[Statement], results: Sequence[Atom] = ()) -> None:
        self.folded: dict[Atom, Op | Access | Call] = {}
        self.unread: set[Var] = set()
        self.definitions: dict[Atom, Op] = {}  # of immutable variables
        self.declarations: dict[int, list[tuple[Var, bool]]] = {}  # by position, with whether each starts at zero
        self._position = 0
        self._block = root = _Block(None, 0)
        self._lives: dict[Var, _Lifetime] = {}
        self._memory = _Lifetime(root, 0)
        self._exits: list[_Exits] = []
        self._candidates: dict[Var, Op | Access | Call] = {}
        for param in params:
            self._define(param)
        self._statements(body)
        self._position += 1
        self._use(results)
        for variable, life in self._lives.items():
            if life.uses == 1 and life.size:
                self.folded[variable] = self._candidates[variable]
            elif not life.uses and not life.anchor:
                self.unread.add(variable)
            elif life.anchor:
                position = (life.may_be_stale and life.scope.outermost_loop) or life.anchor
                self.declarations.setdefault(position, []).append((variable, life.may_be_stale))

    def _use(self, atoms: Sequence[Atom], skippable_from: int = 1 << 30) -> tuple[int, tuple[_Lifetime, ...], bool]:
        """Notes reads. Gives the `size`, `inputs` and `is_heavy` of an expression of these operands."""
        block, size, is_heavy = self._block, 1, False
        inputs: tuple[_Lifetime, ...] = ()
        for atom in atoms:
            skippable_from -= 1
            if type(atom) is not Var:
                continue
            life = self._lives.get(atom)
            if life is None:
                life = self._lives[atom] = _Lifetime(block, self._position)
            life.uses += 1
            if life.assigned_in is not block or life.scope is not block:
                life.size = 0
                life.may_be_stale |= not life.assigned_in.is_open
                if not life.scope.is_open:
                    _widen(life)
            if atom.mutable:
                inputs += (life,)
            elif life.size:
                if life.uses == 1 and self._can_move(life, skippable_from < 0):
                    size += life.size
                    inputs += life.inputs
                    is_heavy |= life.is_heavy
                else:
                    life.size = 0
        return size, inputs, is_heavy

    def _can_move(self, life: _Lifetime, is_skippable: bool) -> bool:
        if is_skippable and (life.is_heavy or life.size > _MAX_SKIPPABLE):
            return False
        for source in life.inputs:
            if source.assigned_at > life.assigned_at:
                return False
        return not life.is_heavy or self._position - life.assigned_at <= _MAX_LOAD_DISTANCE

    def _define(self, variable: Var) -> _Lifetime:
        block = self._block
        life = self._lives.get(variable)
        if life is None:
            life = self._lives[variable] = _Lifetime(block, 0)
        elif not life.scope.is_open:
            _widen(life)
        if not life.assigned_in.is_open:
            life.assigned_in = block
            block.assigned.append(life)
        life.assigned_at = self._position
        return life

    def _statements(self, body: Sequence[Statement]) -> bool:
        """Whether control can reach the end."""
        goes_on = True
        for statement in body:
            self._position += 1
            if isinstance(statement, SIMPLE):
                self._simple(statement)
            elif isinstance(statement, If):
                goes_on &= self._branch(statement)
            elif isinstance(statement, Loop | For):
                self._loop(statement)
            elif isinstance(statement, Break):
                self._exits[-1].add(self._block)
                return False
        return goes_on

    def _simple(self, statement: Op | Access | Call) -> None:
        results, args = statement.results, statement.args
        if type(statement) is Op:
            name = statement.name
            if name == "select" or (name in ("and", "or") and args[0].type is BOOL):
                size, inputs, is_heavy = self._use(args, skippable_from=1)
            else:
                size, inputs, is_heavy = self._use(args)
            is_pure = name in _PURE
            if results and not results[0].mutable:
                self.definitions[results[0]] = statement
            if args and type(args[0]) is not Var and name != "dispatch_id" and Var not in map(type, args):
                size = 0  # folded, it would make a constant expression, whose overflow WGSL refuses
        elif type(statement) is Access:
            size, inputs, _ = self._use((statement.index, *args))
            is_pure, is_heavy = statement.kind == "load" and not statement.uniform, True
            inputs += (self._memory,)
        else:
            size, inputs, _ = self._use(args)
            is_pure = is_heavy = True
        if not is_pure:
            self._memory.assigned_at = self._position
        for result in results:
            life = self._define(result)
            if is_pure and size <= _MAX_FOLDED and len(results) == 1 and not (result.name or result.mutable):
                life.size, life.inputs, life.is_heavy = size, inputs, is_heavy
                self._candidates[result] = statement

    def _branch(self, branch: If) -> bool:
        self._use((branch.condition,))
        outer, position = self._block, self._position
        arms = []
        for body in (branch.then, branch.otherwise):
            self._block = block = _Block(outer, position)
            if self._statements(body):
                arms.append(block)
            block.is_open = False
        self._block = outer
        if arms:
            last = arms[-1]
            self._promote([life for life in arms[0].assigned if last is arms[0] or life.assigned_in is last])
        return bool(arms)

    def _loop(self, loop: Loop | For) -> None:
        if isinstance(loop, For):
            self._use((loop.start, loop.stop, loop.stop))  # twice, as it is read on every trip
        outer = self._block
        self._block = body = _Block(outer, self._position, is_loop=True)
        self._exits.append(_Exits(body))
        if isinstance(loop, For):
            self._define(loop.counter)
        self._statements(loop.body)
        body.is_open, self._block = False, outer
        exits = self._exits.pop()
        if isinstance(loop, Loop):
            self._promote(exits.assigned())

    def _promote(self, lives: list[_Lifetime]) -> None:
        for life in lives:
            life.assigned_in = self._block
        self._block.assigned += lives


def _widen(life: _Lifetime) -> None:
    while not life.scope.is_open:
        life.anchor, life.scope = life.scope.position, life.scope.parent
