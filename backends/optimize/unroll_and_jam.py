"""Unroll-and-jam over a launch's threads: one hardware thread runs several, a statement at a time.

That is one of the orders in which they might have run anyway. It has all their loads in flight together, and merges
neighbours' accesses into vector ones.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from shoal.backends.lower.ids import ThreadRewriter
from shoal.backends.lower.queries import accesses, is_atomic, width, writes
from shoal.backends.optimize.index_analysis import IndexAnalysis
from shoal.backends.optimize.store_merging import Cluster, store_merged, with_clusters
from shoal.dsl.arguments import WIDEST_ACCESS
from shoal.dsl.ir.builder import Builder
from shoal.dsl.ir.nodes import TRUE, Access, Atom, Const, For, If, Kernel, Op, Statement, Var
from shoal.dsl.scalars import I32


def run_length(kernel: Kernel, indices: IndexAnalysis, run_bytes: int) -> int:
    """How many neighbouring elements a thread should take: 1, unless all that it streams would be wide accesses."""
    streams = [
        access
        for access in accesses(kernel.body)
        if access.memory.space == "buffer" and indices.coarsened_id in indices.sources(access.index)
    ]
    length = max(1, run_bytes // max((access.element.size for access in streams), default=run_bytes))
    return length if all(_can_vectorize(access, indices, length) for access in streams) else 1


def _can_vectorize(access: Access, indices: IndexAnalysis, length: int) -> bool:
    if not _is_dense(access):
        return False
    terms, constant = indices.affine(access.index)
    others = {var: multiple for var, multiple in terms.items() if var is not indices.coarsened_id}
    if any(indices.coarsened_id in indices.sources(var) for var in others):
        return False
    parts = [constant, *(multiple << var.zeros for var, multiple in others.items())]
    is_aligned = all(_is_aligned(access, part, length) for part in parts)
    return is_aligned and [terms[var] for var in terms if var not in others] == [1]


def _is_dense(access: Access) -> bool:
    return not is_atomic(access) and width(access) == 1 and access.stride == access.element.size


def _is_aligned(access: Access, index: int, length: int) -> bool:
    alignment = min(WIDEST_ACCESS, length * access.element.size)
    return index * access.stride % alignment == 0 and access.offset % alignment == 0


class UnrollAndJam(ThreadRewriter):
    """Interleaves copies of a body with no `Loop` or `Break`. Where their paths may diverge, they run in turn."""

    def __init__(
        self,
        kernel: Kernel,
        builder: Builder,
        elements: Sequence[dict[Atom, Atom]],
        run: int,
        merges_by: IndexAnalysis | None = None,
    ) -> None:
        """`elements` has the ids of each. Those in one `run` are neighbours. `merges_by` asks for store merging."""
        super().__init__(kernel.axes, builder.group_size)
        self.builder, self.renames = builder, True
        self._elements = [dict(ids) for ids in elements]
        self._run = run
        self._merges_by = merges_by
        self._written = {access.memory for access in accesses(kernel.body) if writes(access)}
        self._loaded: dict[tuple[object, ...], tuple[Atom, ...]] = {}

    def _each(self, elements: Sequence[dict[Atom, Atom]] = ()) -> Iterator[None]:
        for values in elements or self._elements:
            self.values = values
            yield

    def _common(self, atom: Atom) -> Atom | None:
        values = {self.atom(atom) for _ in self._each()}
        return values.pop() if len(values) == 1 else None

    def jam(self, body: Sequence[Statement]) -> None:
        builder = self.builder
        for statement in with_clusters(body, self._merges_by) if self._merges_by else body:
            if isinstance(statement, Cluster):
                store_merged(builder, [list(map(self.translated, statement.stores)) for _ in self._each()])
                continue
            builder.span = statement.span
            if isinstance(statement, If) and isinstance(condition := self._common(statement.condition), Var):
                then, otherwise = self._block(statement.then), self._block(statement.otherwise)
                builder.body.append(If(condition, then, otherwise, statement.span))
            elif (
                isinstance(statement, For)
                and (start := self._common(statement.start))
                and (stop := self._common(statement.stop))
            ):
                counter = self.define(statement.counter)
                for values in self._elements:
                    values[statement.counter] = counter
                inner = self._block(statement.body)
                builder.body.append(For(counter, start, stop, inner, statement.span))
            else:
                for first in range(0, len(self._elements), self._run):
                    run = self._elements[first : first + self._run]
                    if not (isinstance(statement, Access) and self._vectorize(statement, run)):
                        for _ in self._each(run):
                            self.statements([statement])

    def _block(self, body: Sequence[Statement]) -> list[Statement]:
        outer = dict(self._loaded)
        with self.builder.block() as rewritten:
            self.jam(body)
        self._loaded = outer
        return rewritten

    def block(self, body: Sequence[Statement]) -> list[Statement]:
        outer = dict(self._loaded)
        rewritten = super().block(body)
        self._loaded = outer
        return rewritten

    def _vectorize(self, access: Access, run: Sequence[dict[Atom, Atom]]) -> bool:
        if len(run) == 1 or not _is_dense(access) or access.guard != TRUE:
            return False
        indices = [self.atom(access.index) for _ in self._each(run)]
        base, constant = self.builder.split_constant(indices[0])
        is_run = all(self.builder.split_constant(index) == (base, constant + k) for k, index in enumerate(indices))
        if not is_run or not _is_aligned(access, 1 << indices[0].zeros, len(run)):
            return False
        args = tuple(self.atom(arg) for _ in self._each(run) for arg in access.args)
        results = tuple(self.define(result) for _ in self._each(run) for result in access.results)
        self.builder.body.append(replace(access, results=results, args=args, index=indices[0]))
        return True

    def access(self, access: Access) -> None:
        """Elements that load from one place share the load."""
        index, guard = self.atom(access.index), self.atom(access.guard)
        if access.kind != "load" or access.memory in self._written or index.mutable or guard.mutable:
            super().access(access)
            return
        types = tuple(result.type for result in access.results)
        key = access.memory, access.element, index, access.stride, access.offset, guard, types
        if key in self._loaded:
            self.values.update(zip(access.results, self._loaded[key], strict=True))
        else:
            super().access(access)
            self._loaded[key] = self.atoms(access.results)

    def rebuild(self, op: Op, args: Sequence[Atom]) -> None:
        """Moves constants to the ends of sums, where it shows that two elements are neighbours."""
        builder = self.builder
        if op.name not in ("add", "sub") or args[0].type is not I32:
            super().rebuild(op, args)
            return
        (left, a), (right, b) = (
            (Const(I32, 0), arg.value) if isinstance(arg, Const) else builder.split_constant(arg) for arg in args
        )
        constant = a + b if op.name == "add" else a - b
        self.bind(op.results[0], builder.with_number("add", builder.op(op.name, left, right), constant))
