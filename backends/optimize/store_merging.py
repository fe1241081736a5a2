"""Store merging: whole words in place of neighbouring bytes, for targets that need two atomics to store one byte.

A thread's stores to adjacent places form a cluster. Once coarsening has given a hardware thread four neighbouring
elements, a test at run time finds whether their clusters fill whole words between them, as an image's pixels do.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from shoal.backends.lower.queries import accesses, is_atomic, width
from shoal.backends.optimize.index_analysis import IndexAnalysis
from shoal.dsl.ir.builder import Builder
from shoal.dsl.ir.nodes import TRUE, Access, Atom, If, Op, Statement
from shoal.dsl.scalars import I32, U32
from shoal.dsl.target import Target

WORD_BYTES = 4
_MAX_CLUSTER_BYTES = 8


class Cluster(NamedTuple):
    """Stores to consecutive bytes, in order."""

    stores: tuple[Access, ...]


def gains_by_merging(body: Sequence[Statement], indices: IndexAnalysis, target: Target) -> bool:
    has_short_addresses = target.limits.max_array_bytes <= 1 << 32  # they are reckoned in a u32
    return has_short_addresses and any(_is_mergeable(access, indices) for access in accesses(body))


def _bytes(access: Access) -> int:
    return width(access) * access.element.size


def _is_mergeable(statement: Statement, indices: IndexAnalysis) -> bool:
    if not (isinstance(statement, Access) and statement.kind == "store" and statement.memory.space == "buffer"):
        return False
    is_plain = statement.guard == TRUE and not any(arg.mutable for arg in statement.args)
    return is_plain and _bytes(statement) < WORD_BYTES and indices.coarsened_id in indices.sources(statement.index)


def _distance(first: Access, other: Access, indices: IndexAnalysis) -> int | None:
    """In bytes, if it is a constant."""
    if (first.memory, first.stride) != (other.memory, other.stride) or not indices.knows(other.index):
        return None
    terms, constant = indices.affine(other.index).plus(indices.affine(first.index), -1)
    return None if terms else constant * first.stride + other.offset - first.offset


def with_clusters(body: Sequence[Statement], indices: IndexAnalysis) -> Iterator[Statement | Cluster]:
    """The block with each mergeable store in a cluster, which comes no earlier than the last store in it."""
    pending: list[Access] = []
    for statement in body:
        if isinstance(statement, Access) and _is_mergeable(statement, indices):
            if pending and not _extends(pending, statement, indices):
                yield Cluster(tuple(pending))
                pending = []
            pending.append(statement)
            continue
        if pending and not _can_pass(pending, statement, indices):
            yield Cluster(tuple(pending))
            pending = []
        yield statement
    if pending:
        yield Cluster(tuple(pending))


def _extends(pending: Sequence[Access], store: Access, indices: IndexAnalysis) -> bool:
    size = sum(map(_bytes, pending))
    is_alike = (store.element, store.args[0].type) == (pending[0].element, pending[0].args[0].type)
    return is_alike and size < _MAX_CLUSTER_BYTES and _distance(pending[0], store, indices) == size


def _can_pass(pending: Sequence[Access], statement: Statement, indices: IndexAnalysis) -> bool:
    """Whether the stores can wait until after the statement."""
    if not isinstance(statement, Access):
        return isinstance(statement, Op) and bool(statement.results)
    if is_atomic(statement) or statement.memory is not pending[0].memory:
        return not is_atomic(statement)
    distance = _distance(pending[0], statement, indices)
    return distance is not None and distance >= sum(map(_bytes, pending))


def store_merged(builder: Builder, clusters: Sequence[Sequence[Access]]) -> None:
    """Emits the same cluster of each of `WORD_BYTES` neighbouring elements."""
    stores = [store for cluster in clusters for store in cluster]
    first = stores[0]
    step, rest = divmod(sum(map(_bytes, clusters[0])), first.stride)
    if rest:  # there are gaps between them
        builder.body += stores
        return
    address = builder.with_number("mul", builder.cast(first.index, U32), first.stride)
    address = builder.with_number("add", address, first.offset % (1 << 32))
    is_whole: Atom = builder.with_number("eq", builder.with_number("and", address, WORD_BYTES - 1), 0)
    for position, cluster in enumerate(clusters[1:], 1):
        follows = builder.op("eq", cluster[0].index, builder.with_number("add", first.index, position * step))
        is_whole = builder.op("and", is_whole, follows)
    word = builder.cast(builder.with_number("shr", address, 2), I32)
    values, each = [arg for store in stores for arg in store.args], WORD_BYTES // first.element.size
    words: list[Statement] = [
        replace(first, args=tuple(values[k : k + each]), index=word, stride=WORD_BYTES, offset=k * first.element.size)
        for k in range(0, len(values), each)
    ]
    builder.body.append(If(is_whole, words, [*stores], first.span))
