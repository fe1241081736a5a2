"""Polynomials as arrays of coefficients, the highest power first."""

from __future__ import annotations

from typing import Any

from shoal.dsl.scalars import float_info
from shoal.stdlib.core.hints import ArrayLike
from shoal.stdlib.numpy.creation import arange, zeros
from shoal.stdlib.numpy.decompositions import eigvals
from shoal.stdlib.numpy.functions import FUNCTIONS, asarray, implements, inexact, promoted, scalar
from shoal.stdlib.numpy.joining import concatenate
from shoal.stdlib.numpy.manipulation import trim_zeros, with_rank
from shoal.stdlib.numpy.matrices import eye, vander
from shoal.stdlib.numpy.ndarray import ndarray
from shoal.stdlib.numpy.searching import sort
from shoal.stdlib.numpy.signals import convolve


def trimmed(p: ArrayLike) -> ndarray:
    """Without leading zeros, but with at least one coefficient."""
    given = with_rank(p, 1)
    if given.ndim > 1:
        raise ValueError(f"a polynomial's coefficients have one axis, not shape {given.shape}")
    kept = trim_zeros(given, "f")
    return kept if kept.size else zeros(1, given.dtype, device=given.device)


@implements("roots")
def roots(p: ArrayLike) -> ndarray:
    """As `numpy.roots`: the eigenvalues of the companion matrix, though they may be in another order."""
    coefficients = inexact(trimmed(p))
    factor = trim_zeros(coefficients, "b")  # each trailing zero is a root of exactly 0
    if len(factor) < 2:
        return zeros(len(coefficients) - 1)
    companion = eye(len(factor) - 1, k=-1, dtype=factor.dtype)
    companion[0] = -factor[1:] / factor[0]
    found = eigvals(companion)
    return concatenate([found, zeros(len(coefficients) - len(factor), found.dtype)])


@implements("poly")
def poly(seq_of_zeros: ArrayLike) -> ndarray:
    """As `numpy.poly`: the monic polynomial that has these roots, or this matrix's eigenvalues."""
    given = inexact(with_rank(seq_of_zeros, 1))
    if given.ndim > 2:
        raise ValueError(f"poly takes roots on one axis or a square matrix, not shape {given.shape}")
    points = eigvals(given) if given.ndim == 2 else given
    result = zeros(len(points) + 1, points.dtype)
    result[0] = 1
    for point in points:
        result[1:] = result[1:] - point * result[:-1]
    is_real = points.dtype.kind == "c" and (sort(points) == sort(points.conj())).all()
    return result.real.copy() if is_real else result


@implements("polyval")
def polyval(p: ArrayLike, x: ArrayLike) -> ndarray:
    """As `numpy.polyval`, by Horner's rule."""
    points, coefficients = asarray(x), asarray(p)
    result = scalar(zeros(points.shape, points.dtype))
    for k in range(len(coefficients)):
        result = result * points + coefficients[k, ...]
    return result


@implements("polyadd")
def polyadd(a1: ArrayLike, a2: ArrayLike) -> ndarray:
    short, long = sorted((with_rank(a1, 1), with_rank(a2, 1)), key=len)
    return concatenate([zeros(len(long) - len(short), short.dtype), short]) + long


@implements("polysub")
def polysub(a1: ArrayLike, a2: ArrayLike) -> ndarray:
    return polyadd(a1, -asarray(a2))


@implements("polymul")
def polymul(a1: ArrayLike, a2: ArrayLike) -> ndarray:
    return convolve(trimmed(a1), trimmed(a2))


@implements("polydiv")
def polydiv(u: ArrayLike, v: ArrayLike) -> tuple[ndarray, ndarray]:
    remainder, divisor = promoted(inexact(with_rank(u, 1)), inexact(with_rank(v, 1)))
    steps, remainder = len(remainder) - len(divisor) + 1, remainder.copy()
    quotient = zeros(max(steps, 1), remainder.dtype)
    for k in range(steps):
        quotient[k] = remainder[k] / divisor[0]
        remainder[k : k + len(divisor)] -= quotient[k] * divisor
    while len(remainder) > 1 and abs(remainder[0]) <= 1e-8:
        remainder = remainder[1:]
    return quotient, remainder


@implements("polyder")
def polyder(p: ArrayLike, m: int = 1) -> ndarray:
    if m < 0:
        raise ValueError(f"m must not be negative, but is {m}")
    result = asarray(p)
    for _ in range(m):
        result = result[:-1] * arange(len(result) - 1, 0, -1)
    return result


@implements("polyint")
def polyint(p: ArrayLike, m: int = 1, k: Any = 0) -> ndarray:
    if m < 0:
        raise ValueError(f"m must not be negative, but is {m}")
    result, constants = asarray(p), with_rank(0.0 if k is None else k, 1)
    for step in range(m):
        constant = constants if len(constants) == 1 else constants[step, None]
        result = concatenate([result / arange(len(result), 0, -1), constant])
    return result


@implements("polyfit")
def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: ArrayLike | None = None,
    cov: bool | str = False,
) -> Any:
    """As `numpy.polyfit`: least squares, with the Vandermonde matrix's columns scaled to one length."""
    points, values = inexact(x), inexact(y)
    if deg < 0 or points.ndim != 1 or not points.size or values.ndim not in (1, 2) or len(values) != len(points):
        raise TypeError(f"polyfit can't fit degree {deg} to x of shape {points.shape} and y of shape {values.shape}")
    rcond = len(points) * float(float_info(points.dtype).eps) if rcond is None else rcond
    design = vander(points, deg + 1)
    if w is not None:
        design, values = (design.T * inexact(w)).T, (values.T * inexact(w)).T
    scale = (abs(design) ** 2).sum(0) ** 0.5
    design = design / scale
    solution, residuals, rank, singular_values = FUNCTIONS["linalg.lstsq"](design, values, rcond)
    coefficients = (solution.T / scale).T
    if full:
        return coefficients, residuals, rank, singular_values, rcond
    if not cov:
        return coefficients
    if cov != "unscaled" and len(points) <= deg + 1:
        raise ValueError(f"to scale the covariance, there must be more than {deg + 1} points")
    spread = FUNCTIONS["linalg.inv"](design.T @ design) / (scale[:, None] * scale)
    factor = 1 if cov == "unscaled" else residuals / (len(points) - deg - 1)
    return coefficients, (spread if values.ndim == 1 else spread[..., None]) * factor
