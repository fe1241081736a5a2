"""Eigenvectors and singular vectors that leave their kernel.

An adjoint kernel moves repeated values apart (`dsl/builtins/spectral_derivatives.py`). A later kernel has used them as
they were, so the adjoints that it gives to their vectors say too little, and the gradient has to be refused.
"""

from __future__ import annotations

from collections import defaultdict

from shoal.dsl.ir.nodes import Access, Atom, Kernel, Memory, Op, Site
from shoal.dsl.ir.walk import walk

ARBITRARY_BASIS = Site(
    "unsupported",
    "can't differentiate the stored eigenvectors or singular vectors of a repeated value, which are arbitrary:"
    " use them in the kernel that finds them",
)
_MOVES = ("copy", "neg", "select", "cast")


def stored_bases(kernel: Kernel) -> set[Op]:
    """The `basis_vector` operations whose results reach a buffer as they are, but for their signs and order."""
    sources: dict[Atom | Memory, list[Atom | Memory]] = defaultdict(list)
    bases: list[Op] = []
    for statement in walk(kernel.body):
        if isinstance(statement, Op) and statement.name == "basis_vector":
            bases.append(statement)
        elif isinstance(statement, Op) and statement.name in _MOVES:
            sources[statement.results[0]] += statement.args
        elif isinstance(statement, Access):
            sources[statement.memory] += statement.args
            for result in statement.results:
                sources[result].append(statement.memory)
    pending: list[Atom | Memory] = list(kernel.buffers)
    stored = set(pending)
    while pending:
        found = set(sources[pending.pop()]) - stored
        stored |= found
        pending += found
    return {op for op in bases if op.results[0] in stored}
