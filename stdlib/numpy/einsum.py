"""`einsum`, as pairwise contractions: greedily the pair with the smallest result, each a batched matmul."""

from __future__ import annotations

import itertools
import math
import string
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from shoal.stdlib.core.hints import DTypeLike
from shoal.stdlib.numpy.functions import Out, asarray, implements, into, scalar
from shoal.stdlib.numpy.matrices import diagonal
from shoal.stdlib.numpy.ndarray import ndarray
from shoal.stdlib.numpy.products import matmul
from shoal.stdlib.numpy.promotion import as_dtype, result_type

_LETTERS = string.ascii_uppercase + string.ascii_lowercase  # in the order of an implicit result's axes
_Label = int  # a letter's position; or for an axis of an ellipsis, its negative position from the ellipsis's end


class _Term(NamedTuple):
    array: ndarray
    labels: tuple[_Label, ...]

    def arranged(self, *groups: Sequence[_Label]) -> ndarray:
        """The array with an axis for each group of its labels."""
        moved = self.array.transpose([self.labels.index(label) for group in groups for label in group])
        return moved.reshape([math.prod(self.array.shape[self.labels.index(x)] for x in group) for group in groups])


@implements("einsum")
def einsum(
    *operands: Any,
    out: Out = None,
    dtype: DTypeLike | None = None,
    order: str = "K",
    casting: Any = "safe",
    optimize: object = False,
) -> ndarray:
    subscripts, given = _subscripts_and_arrays(operands)
    arrays = [asarray(each) for each in given]
    common = result_type(*arrays) if dtype is None else as_dtype(dtype)
    if dtype is not None and not all(np.can_cast(x.dtype, common, casting) for x in arrays):
        raise TypeError(f"the operands can't all be cast to {common} under the rule {casting!r}")
    inputs, result = _parsed(subscripts, [x.ndim for x in arrays])
    terms = [_without_repeats(_Term(asarray(x, common), labels)) for x, labels in zip(arrays, inputs, strict=True)]
    sizes = _sizes(terms)
    terms = [_without_broadcast_axes(term, sizes) for term in terms]

    def needed_without(*done: int) -> set[_Label]:
        return {*result, *(label for k, term in enumerate(terms) if k not in done for label in term.labels)}

    def size_after(pair: tuple[int, int]) -> int:
        return math.prod(sizes[x] for x in {*terms[pair[0]].labels, *terms[pair[1]].labels} & needed_without(*pair))

    terms = [_summed(term, needed_without(k)) for k, term in enumerate(terms)]
    while len(terms) > 1:
        first, second = min(itertools.combinations(range(len(terms)), 2), key=size_after)
        product = _contracted(terms[first], terms[second], needed_without(first, second), sizes)
        terms = [*(term for k, term in enumerate(terms) if k not in (first, second)), product]
    return into(out, scalar(terms[0].array.transpose([terms[0].labels.index(label) for label in result])))


@implements("einsum_path")
def einsum_path(*operands: Any, optimize: Any = "greedy") -> tuple[list[object], str]:
    """NumPy's plan for arrays of these shapes. `einsum` accepts it, but makes its own."""
    subscripts, given = _subscripts_and_arrays(operands)
    return np.einsum_path(subscripts, *(np.broadcast_to(0, asarray(x).shape) for x in given), optimize=optimize)


def _subscripts_and_arrays(operands: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """From either form of the arguments: a string and then the arrays, or each array followed by a list of labels."""
    if isinstance(operands[0], str):
        return operands[0], operands[1:]

    def spelled(sublist: Sequence[Any]) -> str:
        return "".join("..." if item is Ellipsis else _LETTERS[item] for item in sublist)

    result = f"->{spelled(operands[-1])}" if len(operands) % 2 else ""
    return ",".join(map(spelled, operands[1::2])) + result, operands[: len(operands) // 2 * 2 : 2]


def _parsed(subscripts: str, ranks: Sequence[int]) -> tuple[list[tuple[_Label, ...]], tuple[_Label, ...]]:
    """The labels of each operand's axes, and of the result's."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")

    def labels_of(text: str, rank: int) -> tuple[_Label, ...]:
        before, ellipsis, after = text.partition("...")
        spare = rank - len(before + after)
        if not set(before + after) <= set(_LETTERS) or spare < 0 or (spare and not ellipsis):
            raise ValueError(f"{text!r} in {subscripts!r} doesn't name {rank} axes with letters and at most one ...")
        return (*map(_LETTERS.index, before), *range(-spare, 0), *map(_LETTERS.index, after))

    if len(texts := inputs.split(",")) != len(ranks):
        raise ValueError(f"{subscripts!r} names {len(texts)} operands, but there are {len(ranks)}")
    operands = [labels_of(text, rank) for text, rank in zip(texts, ranks, strict=True)]
    used = [label for labels in operands for label in labels]
    if not arrow:
        return operands, tuple(sorted({label for label in used if label < 0 or used.count(label) == 1}))
    result = labels_of(output, len(output.replace("...", "")) + len({label for label in used if label < 0}))
    if len(set(result)) < len(result) or not set(result) <= set(used):
        raise ValueError(f"each letter of the result in {subscripts!r} must be an operand's, and appear once")
    return operands, result


def _without_repeats(term: _Term) -> _Term:
    """A label that an operand has twice selects a diagonal."""
    for first, second in itertools.combinations(range(len(term.labels)), 2):
        if term.labels[first] == term.labels[second]:
            if term.array.shape[first] != term.array.shape[second]:
                raise ValueError(f"axes {first} and {second} of shape {term.array.shape} have one label, but differ")
            rest = tuple(label for k, label in enumerate(term.labels) if k not in (first, second))
            return _without_repeats(_Term(diagonal(term.array, 0, first, second), (*rest, term.labels[first])))
    return term


def _sizes(terms: Sequence[_Term]) -> dict[_Label, int]:
    sizes: dict[_Label, int] = {}
    for term in terms:
        for label, size in zip(term.labels, term.array.shape, strict=True):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                name = _LETTERS[label] if label >= 0 else "..."
                raise ValueError(f"the axes labelled {name} have different lengths, {sizes[label]} and {size}")
    return sizes


def _without_broadcast_axes(term: _Term, sizes: dict[_Label, int]) -> _Term:
    kept = tuple(label for label, size in zip(term.labels, term.array.shape, strict=True) if size == sizes[label])
    return _Term(term.array.reshape([sizes[label] for label in kept]), kept)


def _summed(term: _Term, needed: Collection[_Label]) -> _Term:
    axes = tuple(k for k, label in enumerate(term.labels) if label not in needed)
    kept = tuple(label for label in term.labels if label in needed)
    return _Term(term.array.sum(axes, term.array.dtype), kept) if axes else term


def _contracted(a: _Term, b: _Term, needed: Collection[_Label], sizes: dict[_Label, int]) -> _Term:
    """The product of two terms, summed over the labels that they share and nothing else needs."""
    batch = [label for label in a.labels if label in b.labels and label in needed]
    summed = [label for label in a.labels if label in b.labels and label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    left, right = a.arranged(batch, rows, summed), b.arranged(batch, summed, columns)
    if not summed:
        product = left * right
    elif not rows and not columns:
        product = (left[:, 0] * right[..., 0]).sum(1, left.dtype)
    else:
        product = matmul(left, right)
    labels = (*batch, *rows, *columns)
    return _Term(product.reshape([sizes[label] for label in labels]), labels)
