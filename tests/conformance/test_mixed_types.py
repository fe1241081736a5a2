"""Operands of two types."""

import itertools
import operator

import numpy as np
import pytest

import shoal
from shoal.dsl.ir.numpy_semantics import cast
from shoal.selftest import harness
from shoal.selftest.edges import DTYPES, INTEGERS, edges, name_of, operands


def promoted(a, b):
    """The manual's rule, or None where it asks for a cast."""
    if (a.kind == "f") != (b.kind == "f"):
        return a if a.kind == "f" else b
    a, b = (np.dtype("i4") if side.kind == "b" else side for side in (a, b))
    wider = max(a, b, key=lambda side: side.itemsize)
    return wider if a.kind == b.kind or (wider.kind == "i" and a.itemsize != b.itemsize) else None


NUMBERS = [dtype for dtype in DTYPES if dtype.kind != "b"]


@pytest.mark.parametrize("left", NUMBERS, ids=name_of)
def test_promotion(left):
    rights = [right for right in NUMBERS if promoted(left, right) is not None]
    a, b, _ = operands(left, 64)
    with shoal.device("sim"), np.errstate(all="ignore"):
        dtypes = [promoted(left, right) for right in rights]
        results = harness.evaluate([f"a * {name_of(right)}(b)" for right in rights], dtypes, [a, b, b])
        for right, of, got in zip(rights, dtypes, results, strict=True):
            np.testing.assert_array_equal(got, a.astype(of) * cast(b, right).astype(of), err_msg=name_of(right))


def test_signed_with_unsigned_asks_for_a_cast():
    for left, right in itertools.permutations(INTEGERS, 2):
        if promoted(left, right) is None:
            with shoal.device("sim"), pytest.raises(shoal.CompileError, match="cast"):
                harness.evaluate(["a + b"], [left], [edges(left)[:1], edges(right)[:1], edges(right)[:1]])


def test_signed_with_unsigned_compares_exactly(shoal_device):
    a, b, _ = operands(np.dtype("i8"), 256)
    pairs = [(x, y) for x in INTEGERS for y in INTEGERS if x.kind == "i" and y.kind == "u"]
    tests = list(itertools.product(pairs, (("<", operator.lt), ("==", operator.eq))))
    texts = [f"{name_of(x)}(a) {symbol} {name_of(y)}(b)" for (x, y), (symbol, _) in tests]
    results = harness.evaluate(texts, [np.dtype(bool)] * len(texts), [a, b, b])
    for text, ((x, y), (_, function)), got in zip(texts, tests, results, strict=True):
        assert got.tolist() == list(map(function, a.astype(x).tolist(), b.astype(y).tolist())), text
