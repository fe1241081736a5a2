"""NumPy's rules for the shapes and types of `matmul`, and the layouts in which its kernels take operands."""

from __future__ import annotations

import functools

import numpy as np

from shoal.dsl.scalars import F32, F64, HALVES, Scalar
from shoal.dsl.types import ValueType, complex_type, is_complex_type, is_number_type, real_type, value_type
from shoal.runtime.array.layout import Layout, Shape, indexed, reshaped, transposed
from shoal.stdlib.core.hints import DTypeLike

_KIND_ORDER = {"b": 0, "i": 1, "u": 1, "f": 2}


def result_shape(a: Shape, b: Shape) -> Shape:
    for name, shape in (("a", a), ("b", b)):
        if not shape:
            raise ValueError(f"matmul needs at least one axis, and {name} has none; to scale an array, use *")
    k = b[-2] if len(b) > 1 else b[0]
    if a[-1] != k:
        axis = "its second to last" if len(b) > 1 else "its only one"
        raise ValueError(f"matmul of shapes {a} and {b}: a has {a[-1]} on its last axis, but b has {k} on {axis}")
    try:
        batch = np.broadcast_shapes(a[:-2], b[:-2])
    except ValueError:
        raise ValueError(f"matmul of shapes {a} and {b}: the batches {a[:-2]} and {b[:-2]} don't broadcast") from None
    return (*batch, *a[-2:-1], *b[1:][-1:])


@functools.cache
def common_type(a: ValueType, b: ValueType) -> Scalar:
    """NumPy's, except that `f64` comes only of `f64`: an integer with a float gives that float, as in a kernel."""
    if not isinstance(a, Scalar) or not isinstance(b, Scalar):
        name, element = ("b", b) if isinstance(a, Scalar) else ("a", a)
        raise TypeError(f"matmul takes arrays of numbers, but {name} holds {element}")
    if a.is_float != b.is_float:
        return a if a.is_float else b
    if a is not b and a in HALVES and b in HALVES:
        return F32
    common = value_type(np.promote_types(a.dtype, b.dtype))
    if common is F64 and not a.is_float:
        raise TypeError(f"{a} and {b} have no common type: pass dtype=, or convert one with astype")
    assert isinstance(common, Scalar)
    return common


def complex_result(a: ValueType, b: ValueType, requested: ValueType | None) -> ValueType:
    """The type of a product in which an operand, or the type that was asked for, is complex."""
    for name, given in (("a", a), ("b", b)):
        if not is_number_type(given):
            raise TypeError(f"matmul takes arrays of numbers, but {name} holds {given}")
    if requested is not None and not is_complex_type(requested):
        raise TypeError(f"a complex product doesn't convert to dtype={requested}; take .real")
    return requested or complex_type(common_type(real_type(a), real_type(b)))


def requested_type(dtype: DTypeLike, a: ValueType, b: ValueType) -> Scalar:
    element = value_type(dtype)
    if not isinstance(element, Scalar):
        raise TypeError(f"dtype must be a type of number, not {element}")
    for name, given in (("a", a), ("b", b)):
        if not isinstance(given, Scalar) or _KIND_ORDER[given.kind] > _KIND_ORDER[element.kind]:
            raise TypeError(f"{name} holds {given}, which doesn't convert to dtype={element}; use astype")
    return element


def canonical(a: Layout, b: Layout) -> tuple[Layout, Layout]:
    """Both with the axes (batch..., M or N, K), and the same number of batch axes, at least one."""
    if len(b.shape) > 1:
        b = _matrix_transpose(b)
    is_one_matrix = all(size == 1 for size in b.shape[:-2])  # then the batch is just more rows
    if len(a.shape) > 2 and is_one_matrix and (rows := reshaped(a, (a.size // a.shape[-1], a.shape[-1]))):
        a, b = rows, indexed(b, (0,) * (len(b.shape) - 2))
    rank = max(3, len(a.shape), len(b.shape))
    return indexed(a, (None,) * (rank - len(a.shape))), indexed(b, (None,) * (rank - len(b.shape)))


def _matrix_transpose(layout: Layout) -> Layout:
    rank = len(layout.shape)
    return transposed(layout, (*range(rank - 2), rank - 1, rank - 2))


def contiguous_last(layout: Layout) -> tuple[Layout, bool]:
    """A canonical layout with the axis of the smaller stride last, and whether that is K."""
    (outer, k), (outer_stride, k_stride) = layout.shape[-2:], map(abs, layout.strides[-2:])
    is_k_major = outer == 1 or (k > 1 and k_stride <= outer_stride)
    return layout if is_k_major else _matrix_transpose(layout), is_k_major


def is_aligned(layout: Layout, width: int) -> bool:
    """Whether the last axis consists of whole, aligned vectors of that width."""
    size = layout.element.size
    steps = [stride for stride, count in zip(layout.strides[:-1], layout.shape, strict=False) if count > 1]
    is_whole = layout.strides[-1] == size and layout.shape[-1] % width == 0
    return is_whole and not any(step % (width * size) for step in (layout.offset, *steps))
