"""Eigenvectors and singular vectors that leave their kernel.

An adjoint kernel moves repeated values apart (`dsl/builtins/spectral_derivatives.py`). A later kernel has used them as
they were, so the adjoints that it gives to their vectors say too little, and the gradient has to be refused.

What a kernel stores is sound only if it is the same in any basis, as `U @ diag(g(S)) @ Vh` is. That can't be so if it
has a term that is linear in the vectors, or if it depends on those of one value alone, as a projector does.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from shoal.backends.adjoint.unpacking import SHUFFLES
from shoal.backends.lower.queries import operation_names
from shoal.dsl.ir.nodes import Access, Atom, Const, For, If, Kernel, Loop, Memory, Op, Site, Statement

ARBITRARY_BASIS = Site(
    "unsupported",
    "can't differentiate the stored eigenvectors or singular vectors of a repeated value, which are arbitrary:"
    " use them in the kernel that finds them",
)
_ADDITIVE = ("copy", "opaque", "cast", "neg", "add", "sub", "select", "min", "max", *SHUFFLES)


class _Terms(NamedTuple):
    """A float as a polynomial in the results of `basis_vector` operations. The default is zero."""

    has_constant: bool = False
    linear: frozenset[Op] = frozenset()
    every: frozenset[Op] = frozenset()  # in terms of any degree

    def plus(self, other: _Terms) -> _Terms:
        return _Terms(self.has_constant or other.has_constant, self.linear | other.linear, self.every | other.every)

    def times(self, other: _Terms) -> _Terms:
        if _ZERO in (self, other):
            return _ZERO
        linear = frozenset[Op]().union(*[a.linear for a, b in ((self, other), (other, self)) if b.has_constant])
        return _Terms(self.has_constant and other.has_constant, linear, self.every | other.every)


_ZERO, _CONSTANT = _Terms(), _Terms(has_constant=True)
_State: TypeAlias = dict[Atom | Memory, _Terms]


def stored_bases(kernel: Kernel) -> set[Op]:
    """The `basis_vector` operations on whose choice of a basis a buffer's contents depend."""
    stored: set[Op] = set()
    if "basis_vector" in operation_names(kernel.body):
        _follow(kernel.body, {}, stored)
    return stored


def _follow(body: Sequence[Statement], state: _State, stored: set[Op]) -> None:
    for statement in body:
        if isinstance(statement, Op) and statement.results and statement.results[0].type.is_float:
            state[statement.results[0]] = _result_of(statement, state)
        elif isinstance(statement, Access) and statement.memory.space == "buffer":
            for arg in statement.args:
                stored |= _arbitrary_in(_terms_of(arg, state))
        elif isinstance(statement, Access):
            held = state[statement.memory] = _sum_of(statement.args, state).plus(state.get(statement.memory, _ZERO))
            state.update(dict.fromkeys(statement.results, held))
        elif isinstance(statement, If):
            other = dict(state)
            _follow(statement.then, state, stored)
            _follow(statement.otherwise, other, stored)
            _join(state, other)
        elif isinstance(statement, Loop | For):
            before = None
            while before != state:
                before = dict(state)
                _follow(statement.body, state, stored)
                _join(state, before)


def _arbitrary_in(terms: _Terms) -> frozenset[Op]:
    """The vectors of one value share the flag that says whether it is repeated."""
    flags = {op.args[1] for op in terms.every}
    return terms.every if len(flags) == 1 and not isinstance(flags.pop(), Const) else terms.linear


def _result_of(op: Op, state: _State) -> _Terms:
    if op.name == "basis_vector":
        return _Terms(False, frozenset([op]), frozenset([op]))
    if op.name == "surrogate":
        return _terms_of(op.args[1], state).plus(_ZERO if _terms_of(op.args[0], state).every else _CONSTANT)
    if op.name in ("mul", "fma"):
        return _terms_of(op.args[0], state).times(_terms_of(op.args[1], state)).plus(_sum_of(op.args[2:], state))
    if op.name == "div":
        return _terms_of(op.args[0], state).times(_CONSTANT._replace(every=_terms_of(op.args[1], state).every))
    total = _sum_of(op.args, state)
    is_additive = op.name in _ADDITIVE and any(arg.type.is_float for arg in op.args)
    return total if is_additive else _CONSTANT._replace(every=total.every)


def _terms_of(atom: Atom, state: _State) -> _Terms:
    return _ZERO if isinstance(atom, Const) and not atom.value else state.get(atom, _CONSTANT)


def _sum_of(atoms: Sequence[Atom], state: _State) -> _Terms:
    return functools.reduce(_Terms.plus, [_terms_of(atom, state) for atom in atoms if atom.type.is_float], _ZERO)


def _join(state: _State, other: _State) -> None:
    for key, terms in other.items():
        own = state.get(key, terms)
        state[key] = own if own is terms else own.plus(terms)
