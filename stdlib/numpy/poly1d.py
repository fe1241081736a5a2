"""`poly1d`: a polynomial as an object, over the functions of `polynomials`."""

from __future__ import annotations

import operator
from collections.abc import Iterator

import numpy as np

from shoal.stdlib.core.hints import ArrayLike, NumPyArray
from shoal.stdlib.numpy import polynomials
from shoal.stdlib.numpy.functions import asarray
from shoal.stdlib.numpy.ndarray import ndarray


class poly1d:
    """As `numpy.poly1d`, with its coefficients on a device. With `r`, the first argument is its roots."""

    __array_ufunc__ = None  # so that NumPy's scalars and arrays leave an operator to this class

    def __init__(self, c_or_r: ArrayLike, r: bool = False, variable: str = "x") -> None:
        self.coeffs = polynomials.trimmed(polynomials.poly(c_or_r) if r else c_or_r)
        self.c = self.coef = self.coefficients = self.coeffs
        self.order = self.o = len(self.coeffs) - 1
        self.variable = variable

    @property
    def roots(self) -> ndarray:
        return polynomials.roots(self.coeffs)

    r = roots

    def __call__(self, val: ArrayLike) -> ndarray | poly1d:
        if not isinstance(val, poly1d):
            return polynomials.polyval(self.coeffs, val)
        composition = poly1d(0)
        for coefficient in self.coeffs:
            composition = composition * val + coefficient
        return composition

    def deriv(self, m: int = 1) -> poly1d:
        return poly1d(polynomials.polyder(self.coeffs, m))

    def integ(self, m: int = 1, k: ArrayLike = 0) -> poly1d:
        return poly1d(polynomials.polyint(self.coeffs, m, k))

    def __add__(self, other: ArrayLike) -> poly1d:
        return poly1d(polynomials.polyadd(self.coeffs, _coefficients(other)))

    def __sub__(self, other: ArrayLike) -> poly1d:
        return poly1d(polynomials.polysub(self.coeffs, _coefficients(other)))

    def __rsub__(self, other: ArrayLike) -> poly1d:
        return -self + other

    def __mul__(self, other: ArrayLike) -> poly1d:
        return poly1d(polynomials.polymul(self.coeffs, _coefficients(other)))

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: ArrayLike) -> poly1d | tuple[poly1d, ...]:
        """By a polynomial, it gives the quotient and the remainder."""
        if isinstance(other, poly1d) or asarray(other).ndim:
            return tuple(map(poly1d, polynomials.polydiv(self.coeffs, _coefficients(other))))
        return poly1d(self.coeffs / other)

    def __pow__(self, exponent: int) -> poly1d:
        if operator.index(exponent) < 0:
            raise ValueError(f"a polynomial's exponent must not be negative, but is {exponent}")
        power = poly1d(asarray(1, device=self.coeffs.device))
        for _ in range(exponent):
            power = power * self
        return power

    def __neg__(self) -> poly1d:
        return poly1d(-self.coeffs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, poly1d) and self.coeffs.tolist() == other.coeffs.tolist()

    def __len__(self) -> int:
        return self.order

    def __iter__(self) -> Iterator[ndarray]:
        return iter(self.coeffs)

    def __getitem__(self, power: int) -> ndarray:
        return self.coeffs[self.order - power] if 0 <= power <= self.order else self.coeffs[:0].sum(dtype=self.c.dtype)

    def __array__(self, dtype: None = None, copy: bool | None = None) -> NumPyArray:
        return self.coeffs.numpy()

    def __repr__(self) -> str:
        return repr(np.poly1d(self.coeffs.numpy()))

    def __str__(self) -> str:
        return str(np.poly1d(self.coeffs.numpy(), variable=self.variable))


def _coefficients(p: ArrayLike) -> ArrayLike:
    return p.coeffs if isinstance(p, poly1d) else p
