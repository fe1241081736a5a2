"""`Generator` and `RandomState`. The distributions are NumPy's, but the numbers for a seed are Shoal's own.

A generator's state is a key and a count of draws, both on the host. A few samplers are kernels, and the other
distributions are fused expressions of those.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeAlias, TypeVar, cast

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from shoal.dsl.scalars import float_info, kind_of
from shoal.runtime.array.arrays import Array
from shoal.runtime.array.layout import as_shape
from shoal.runtime.device.api import device as find_device
from shoal.runtime.device.error_ownership import any_on_device
from shoal.runtime.device.hooks import is_recording
from shoal.runtime.serialization.formats import VERSION, require_version
from shoal.stdlib.algorithms.indexing.random_permutation import shuffled
from shoal.stdlib.core.hints import ArrayLike, DTypeLike, NumPyArray, Shape, ShapeLike
from shoal.stdlib.core.user_warnings import warn
from shoal.stdlib.numpy import samplers
from shoal.stdlib.numpy.creation import arange, empty
from shoal.stdlib.numpy.functions import (
    FUNCTIONS,
    Out,
    asarray,
    flat_or_along,
    host_number,
    into,
    on_own_device,
    scalar,
)
from shoal.stdlib.numpy.indexing import take_along_axis
from shoal.stdlib.numpy.ndarray import ndarray, wrap, writable
from shoal.stdlib.numpy.promotion import FLOAT32, FLOAT64, INT64, UINT64, DType, as_dtype, default_float
from shoal.stdlib.numpy.searching import searchsorted, where

Size: TypeAlias = ShapeLike | None
Parameter: TypeAlias = Any  # a number, or an array that broadcasts to the result's shape
_Method = TypeVar("_Method", bound=Callable[..., Any])

_RULES: dict[str, Callable[[Any], Any]] = {
    "at least 0": lambda x: x >= 0,
    "above 0": lambda x: x > 0,
    "above 1": lambda x: x > 1,
    "from 0 to 1": lambda x: (x >= 0) & (x <= 1),
}


def _checked(rule: str, name: str, value: Parameter) -> float | ndarray:
    """The parameter, as a Python number or an array of the default float."""
    result = _real(value)
    if not (holds.all() if isinstance(holds := _RULES[rule](result), ndarray) else holds):
        raise ValueError(f"{name} must be {rule}")
    return result


def _real(value: Parameter) -> float | ndarray:
    return float(value) if isinstance(value, int | float | np.number) else asarray(value, default_float())


def _shape(size: Size, *parameters: Parameter) -> Shape:
    common = np.broadcast_shapes(*(np.shape(each) for each in parameters))
    if size is not None and np.broadcast_shapes(common, as_shape(size)) != as_shape(size):
        raise ValueError(f"the parameters have shape {common}, which doesn't broadcast to size {size}")
    return common if size is None else as_shape(size)


def _float_type(dtype: DTypeLike | None) -> DType:
    if (wanted := as_dtype(dtype)) not in (FLOAT32, FLOAT64):
        raise TypeError(f"dtype must be float32 or float64, not {wanted}")
    return wanted


def _distribution(method: _Method) -> _Method:
    """With no `size`, one draw is a Python number, as in NumPy, and so takes the type of the array that it meets.

    So a distribution that is made from others gives each of them a shape, which keeps their draws on the device.
    """
    place, draw = list(inspect.signature(method).parameters).index("size"), on_own_device(method)

    @functools.wraps(method)
    def call(*args: object, **named: object) -> object:
        result, size = draw(*args, **named), args[place] if len(args) > place else named.get("size")
        return result.item() if size is None and result._is_scalar and not is_recording() else result

    return cast(_Method, call)


class Generator:
    """Random arrays on the default device. `seed` is anything that NumPy's `default_rng` takes."""

    _key: int
    _draws: Iterator[int]

    def __init__(self, seed: Any = None) -> None:
        seed = seed.tolist() if isinstance(seed, Array) else seed
        self.__setstate__((VERSION, int(np.random.default_rng(seed).integers(2**64, dtype=np.uint64)), 0))

    def __getstate__(self) -> tuple[int, int, int]:
        self._draws = itertools.count(drawn := next(self._draws))
        return VERSION, self._key, drawn

    def __setstate__(self, state: tuple[int, int, int]) -> None:
        require_version(state[0])
        self._key, self._draws = state[1], itertools.count(state[2])

    def __getattr__(self, name: str) -> Any:
        is_numpys = not name.startswith("_") and (hasattr(np.random.Generator, name) or hasattr(np.random, name))
        hint = ": draw on the host with numpy.random, and pass the result to asarray" * is_numpys
        raise AttributeError(f"shoal.numpy's {type(self).__name__} has no {name}{hint}")

    def spawn(self, n_children: int) -> list[Self]:
        return [type(self)(self._next_seed()) for _ in range(n_children)]

    def _next_seed(self) -> int:
        return int(np.random.SeedSequence([self._key, next(self._draws)]).generate_state(1, np.uint64)[0])

    def _draw(
        self, sampler: Callable[..., object], shape: Shape, dtype: DType | None = None, *parameters: Parameter
    ) -> ndarray:
        """Parameters are converted to the type that the sampler computes in, unless they are integers."""
        dtype = default_float() if dtype is None else dtype
        real = dtype if kind_of(dtype) == "f" else FLOAT64 if "f64" in find_device().features else FLOAT32
        working = UINT64 if sampler is samplers.integer else real
        given = [
            asarray(x, working)._broadcast(shape).reshape(-1)._array if isinstance(x, Array) else (working.type(x),)
            for x in parameters
        ]
        out = empty(math.prod(shape), dtype)._array
        samplers.draw[out.size](sampler, real.type, out, self._key, next(self._draws), *given)
        return scalar(out.reshape(shape))

    def _standard(self, sampler: Callable[..., object], size: Size, dtype: DTypeLike | None, out: Out) -> ndarray:
        shape = out.shape if size is None and out is not None else _shape(size)
        return into(out, self._draw(sampler, shape, _float_type(dtype)))

    @_distribution
    def random(self, size: Size = None, dtype: DTypeLike | None = None, out: Out = None) -> ndarray:
        return self._standard(samplers.uniform, size, dtype, out)

    @_distribution
    def standard_normal(self, size: Size = None, dtype: DTypeLike | None = None, out: Out = None) -> ndarray:
        return self._standard(samplers.normal, size, dtype, out)

    @_distribution
    def standard_exponential(
        self, size: Size = None, dtype: DTypeLike | None = None, method: str = "zig", out: Out = None
    ) -> ndarray:
        return self._standard(samplers.exponential, size, dtype, out)

    @_distribution
    def standard_gamma(
        self, shape: Parameter, size: Size = None, dtype: DTypeLike | None = None, out: Out = None
    ) -> ndarray:
        shape, size = _checked("at least 0", "shape", shape), out.shape if size is None and out is not None else size
        return into(out, _exp(self._draw(samplers.log_gamma, _shape(size, shape), _float_type(dtype), shape)))

    @on_own_device
    def integers(
        self, low: Any, high: Any = None, size: Size = None, dtype: DTypeLike = int, endpoint: bool = False
    ) -> ndarray:
        wanted, bounds = as_dtype(dtype), (0, low) if high is None else (low, high)
        if wanted.kind not in "biu":
            raise TypeError(f"dtype must be a type of integer, not {wanted}")
        low, high = (int(x) if isinstance(x, int | float | np.number) else asarray(x, INT64) for x in bounds)
        high = high - (not endpoint)
        limits = (0, 1) if wanted.kind == "b" else (np.iinfo(wanted).min, np.iinfo(wanted).max)
        shape = _shape(size, low, high)
        if math.prod(shape) and np.any((low < limits[0]) | (high < low) | (high > limits[1])):
            raise ValueError(f"low must be below high, and both within the range of {wanted}")
        lowest, span = (x % 2**64 if isinstance(x, int) else x for x in (low, high - low))
        return self._draw(samplers.integer, shape, wanted, lowest, span)

    @_distribution
    def uniform(self, low: Parameter = 0.0, high: Parameter = 1.0, size: Size = None) -> ndarray:
        start, stop = _real(low), _real(high)
        return self.random(_shape(size, start, stop)) * (stop - start) + start

    @_distribution
    def normal(self, loc: Parameter = 0.0, scale: Parameter = 1.0, size: Size = None) -> ndarray:
        return self.standard_normal(_shape(size, loc, scale)) * _checked("at least 0", "scale", scale) + _real(loc)

    @_distribution
    def lognormal(self, mean: Parameter = 0.0, sigma: Parameter = 1.0, size: Size = None) -> ndarray:
        return _exp(self.normal(mean, sigma, _shape(size, mean, sigma)))

    @_distribution
    def exponential(self, scale: Parameter = 1.0, size: Size = None) -> ndarray:
        return self.standard_exponential(_shape(size, scale)) * _checked("at least 0", "scale", scale)

    @_distribution
    def gamma(self, shape: Parameter, scale: Parameter = 1.0, size: Size = None) -> ndarray:
        return self.standard_gamma(shape, _shape(size, shape, scale)) * _checked("at least 0", "scale", scale)

    @_distribution
    def beta(self, a: Parameter, b: Parameter, size: Size = None) -> ndarray:
        shapes = _checked("above 0", "a", a), _checked("above 0", "b", b)
        x, y = (self._draw(samplers.log_gamma, _shape(size, a, b), None, shape) for shape in shapes)
        return 1 / (1 + _exp(y - x))

    @on_own_device
    def dirichlet(self, alpha: ArrayLike, size: Size = None) -> ndarray:
        shapes = asarray(_checked("at least 0", "alpha", alpha))
        logarithms = self._draw(samplers.log_gamma, (*_shape(size), len(shapes)), None, shapes)
        weights = _exp(logarithms - logarithms.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True)

    @_distribution
    def chisquare(self, df: Parameter, size: Size = None) -> ndarray:
        return self.gamma(_checked("above 0", "df", df) / 2, 2.0, _shape(size, df))

    @_distribution
    def noncentral_chisquare(self, df: Parameter, nonc: Parameter, size: Size = None) -> ndarray:
        extra = self.poisson(_checked("at least 0", "nonc", nonc) / 2, _shape(size, df, nonc))
        return self.chisquare(extra * 2.0 + _checked("above 0", "df", df), extra.shape)

    @_distribution
    def wald(self, mean: Parameter, scale: Parameter, size: Size = None) -> ndarray:
        """One of the two roots that give a chi-squared variate (Michael, Schucany and Haas, 1976)."""
        centre, shape = _checked("above 0", "mean", mean), _shape(size, mean, scale)
        y = self.standard_normal(shape) ** 2 * (centre / 2 / _checked("above 0", "scale", scale))
        ratio = 1 + y + (y * (y + 2)) ** 0.5
        return where(self.random(shape) * (1 + ratio) <= ratio, 1 / ratio, ratio) * centre

    @_distribution
    def vonmises(self, mu: Parameter, kappa: Parameter, size: Size = None) -> ndarray:
        angles = self._draw(samplers.von_mises, _shape(size, mu, kappa), None, _checked("at least 0", "kappa", kappa))
        return (angles + _real(mu) + math.pi) % math.tau - math.pi

    @_distribution
    def zipf(self, a: Parameter, size: Size = None) -> ndarray:
        return self._draw(samplers.zipf, _shape(size, a), INT64, _checked("above 1", "a", a))

    @_distribution
    def f(self, dfnum: Parameter, dfden: Parameter, size: Size = None) -> ndarray:
        shape = _shape(size, dfnum, dfden)
        return self.chisquare(dfnum, shape) / self.chisquare(dfden, shape) * (_real(dfden) / _real(dfnum))

    @_distribution
    def standard_t(self, df: Parameter, size: Size = None) -> ndarray:
        shape = _shape(size, df)
        return self.standard_normal(shape) / (self.chisquare(df, shape) / _real(df)) ** 0.5

    @_distribution
    def standard_cauchy(self, size: Size = None) -> ndarray:
        return self.standard_normal(_shape(size)) / self.standard_normal(_shape(size))

    @_distribution
    def laplace(self, loc: Parameter = 0.0, scale: Parameter = 1.0, size: Size = None) -> ndarray:
        shape = _shape(size, loc, scale)
        return self.exponential(scale, shape) - self.exponential(scale, shape) + _real(loc)

    @_distribution
    def gumbel(self, loc: Parameter = 0.0, scale: Parameter = 1.0, size: Size = None) -> ndarray:
        waits = self.standard_exponential(_shape(size, loc, scale))
        return asarray(np.log(waits.clip(min=float_info(waits.dtype).eps / 8))) * -_checked(
            "at least 0", "scale", scale
        ) + _real(loc)

    @_distribution
    def logistic(self, loc: Parameter = 0.0, scale: Parameter = 1.0, size: Size = None) -> ndarray:
        return self.gumbel(loc, scale, size) - self.gumbel(0.0, scale, _shape(size, loc, scale))

    @_distribution
    def rayleigh(self, scale: Parameter = 1.0, size: Size = None) -> ndarray:
        return self.exponential(2.0, _shape(size, scale)) ** 0.5 * _checked("at least 0", "scale", scale)

    @_distribution
    def weibull(self, a: Parameter, size: Size = None) -> ndarray:
        return self.standard_exponential(_shape(size, a)) ** (1 / _checked("above 0", "a", a))

    @_distribution
    def pareto(self, a: Parameter, size: Size = None) -> ndarray:
        return asarray(np.expm1(self.exponential(1 / _checked("above 0", "a", a), _shape(size, a))))

    @_distribution
    def power(self, a: Parameter, size: Size = None) -> ndarray:
        return self.random(_shape(size, a)) ** (1 / _checked("above 0", "a", a))

    @_distribution
    def triangular(self, left: Parameter, mode: Parameter, right: Parameter, size: Size = None) -> ndarray:
        left, mode, right = _real(left), _real(mode), _real(right)
        rise, fall = (
            _checked("at least 0", "mode - left", mode - left),
            _checked("at least 0", "right - mode", right - mode),
        )
        width = _checked("above 0", "right - left", right - left)
        point = self.random(_shape(size, left, mode, right)) * width
        return where(point < rise, (point * rise) ** 0.5 + left, -(((width - point) * fall) ** 0.5) + right)

    @_distribution
    def poisson(self, lam: Parameter = 1.0, size: Size = None) -> ndarray:
        return self._draw(samplers.poisson, _shape(size, lam), INT64, _checked("at least 0", "lam", lam))

    @_distribution
    def binomial(self, n: Parameter, p: Parameter, size: Size = None) -> ndarray:
        parameters = _checked("at least 0", "n", n), _checked("from 0 to 1", "p", p)
        return self._draw(samplers.binomial, _shape(size, n, p), INT64, *parameters)

    @_distribution
    def negative_binomial(self, n: Parameter, p: Parameter, size: Size = None) -> ndarray:
        p = _checked("from 0 to 1", "p", _checked("above 0", "p", p))
        rates = self.gamma(_checked("above 0", "n", n), (1 - p) / p, _shape(size, n, p))
        return self.poisson(rates, rates.shape)

    @_distribution
    def geometric(self, p: Parameter, size: Size = None) -> ndarray:
        p = asarray(_checked("from 0 to 1", "p", _checked("above 0", "p", p)))
        return (self.standard_exponential(_shape(size, p)) / -asarray(np.log1p(-p))).astype(INT64) + 1

    @on_own_device
    def multinomial(self, n: Parameter, pvals: ArrayLike, size: Size = None) -> ndarray:
        """Each count is binomial among the trials that the earlier ones have left."""
        chances = asarray(_checked("from 0 to 1", "pvals", pvals))
        earlier = chances.cumsum(-1) - chances
        if (earlier > 1 + 8 * float_info(earlier.dtype).eps).any():
            raise ValueError("all but the last of pvals must add up to at most 1")
        conditional = where(chances < 1 - earlier, chances / (1 - earlier), 1)
        shape, left = _shape(size, _checked("at least 0", "n", n), chances[..., 0]), asarray(n, INT64)
        counts = empty((*shape, chances.shape[-1]), INT64)
        for k in range(chances.shape[-1] - 1):
            counts[..., k] = self._draw(samplers.binomial, shape, INT64, left, conditional[..., k])
            left = left - counts[..., k]
        counts[..., -1] = left
        return counts

    @on_own_device
    def multivariate_normal(
        self,
        mean: ArrayLike,
        cov: ArrayLike,
        size: Size = None,
        check_valid: str = "warn",
        tol: float = 1e-8,
        *,
        method: str = "svd",
    ) -> ndarray:
        """Whatever `method` says, the covariance is factored by its eigenvectors."""
        centre, covariance = asarray(mean, default_float()), asarray(cov, default_float())
        if centre.ndim != 1 or covariance.shape != centre.shape * 2:
            raise ValueError(
                f"mean must be a vector and cov a square matrix, not {centre.shape} and {covariance.shape}"
            )
        variances, directions = FUNCTIONS["linalg.eigh"](covariance)
        slack = max(tol, 16 * float(float_info(variances.dtype).eps)) * (1 + abs(variances).max())
        if check_valid != "ignore" and ((variances < -slack).any() or (abs(covariance - covariance.T) > slack).any()):
            if check_valid == "raise":
                raise ValueError("cov is not symmetric and positive semidefinite")
            warn("cov is not symmetric and positive semidefinite", RuntimeWarning)
        factor: ndarray = directions * abs(variances) ** 0.5
        return self.standard_normal((*_shape(size), len(centre))) @ factor.T + centre

    @on_own_device
    def permutation(self, x: Any, axis: int = 0) -> Any:
        if _is_host_only(x):
            return np.take(x, self.permutation(np.shape(x)[axis]).numpy(), axis)
        array = asarray(x) if np.ndim(x) else arange(operator.index(x))
        axis = normalize_axis_index(axis, array.ndim)
        return wrap(shuffled(array.swapaxes(0, axis)._array, self._next_seed(), None)).swapaxes(0, axis)

    def shuffle(self, x: Any, axis: int = 0) -> None:
        if isinstance(x, list):
            x[:] = [x[k] for k in self.permutation(len(x)).tolist()]
        elif isinstance(x, np.ndarray):
            x[...] = x.take(self.permutation(x.shape[axis]).numpy(), axis)
        else:
            writable(x)[...] = self.permutation(x, axis)

    @on_own_device
    def permuted(self, x: ArrayLike, *, axis: int | None = None, out: Out = None) -> ndarray:
        array, along = flat_or_along(x, axis)
        order = self.integers(2**63, size=array.shape).argsort(along)
        return into(out, take_along_axis(array, order, along).reshape(asarray(x).shape))

    @on_own_device
    def choice(
        self, a: Any, size: Size = None, replace: bool = True, p: Any = None, axis: int = 0, shuffle: bool = True
    ) -> ndarray | NumPyArray:
        """Text and objects, which no device can hold, are picked on the host, by indices drawn on the device."""
        if _is_host_only(a):
            items = np.asarray(a)
            picked: NumPyArray = items.take(np.asarray(self.choice(items.shape[axis], size, replace, p)), axis)
            return picked
        population = asarray(a) if np.ndim(a) else None
        n, shape = operator.index(a) if population is None else population.shape[axis], _shape(size)
        count, chances = math.prod(shape), None if p is None else asarray(_checked("at least 0", "p", p))
        if chances is not None and (chances.shape != (n,) or not abs(host_number(chances.sum()) - 1) < 1e-4):
            raise ValueError(f"p must be {n} probabilities that add up to 1")
        available = n if chances is None or replace else int((chances > 0).sum())
        if count and (available <= 0 or (count > available and not replace)):
            raise ValueError(f"can't choose {count} from {available}{'' if replace else ' without replacement'}")
        if chances is None:
            chosen = self.integers(n, size=shape) if replace else self.permutation(n)[:count].reshape(shape)
        elif replace:
            totals = chances.cumsum()
            chosen = searchsorted(totals / totals[-1, ...], self.random(shape), "right").clip(max=n - 1)
        else:  # the earliest arrivals of exponential clocks (Efraimidis and Spirakis, 2006)
            chosen = (self.standard_exponential(n) / chances).argsort()[:count].reshape(shape)
        return scalar(chosen) if population is None else population.take(chosen, axis)


def _is_host_only(items: object) -> bool:
    return (
        isinstance(items, list | tuple | np.ndarray)
        and not any_on_device([items])
        and np.asarray(items).dtype.kind in "OSU"
    )


def _exp(x: ndarray) -> ndarray:
    return asarray(np.exp(x))


class RandomState(Generator):
    """A generator with NumPy's older names too."""

    def seed(self, seed: Any = None) -> None:
        Generator.__init__(self, seed)

    def get_state(self) -> tuple[int, int, int]:
        return self.__getstate__()

    def set_state(self, state: tuple[int, int, int]) -> None:
        self.__setstate__(state)

    def rand(self, *shape: int) -> ndarray:
        return self.random(shape or None)

    def randn(self, *shape: int) -> ndarray:
        return self.standard_normal(shape or None)

    @_distribution
    def randint(self, low: Any, high: Any = None, size: Size = None, dtype: DTypeLike = int) -> ndarray:
        return self.integers(low, high, size, dtype)

    def random_sample(self, size: Size = None) -> ndarray:
        return self.random(size)

    ranf = sample = random_sample


def default_rng(seed: Any = None) -> Generator:
    """A new generator, or the one that is given."""
    return seed if isinstance(seed, Generator) else Generator(seed)
