"""The rule for each library function that has one."""

from __future__ import annotations

import functools
import inspect

from shoal.stdlib.algorithms.fft.api import fourier_transform
from shoal.stdlib.algorithms.histogram.api import bincount
from shoal.stdlib.algorithms.linalg import jacobi, lu
from shoal.stdlib.algorithms.matmul.api import matmul
from shoal.stdlib.algorithms.reduce import numpy_api
from shoal.stdlib.algorithms.reduce.api import inner_product
from shoal.stdlib.algorithms.search.top_k_api import top_k
from shoal.stdlib.algorithms.sort.api import argsort, segmented_sort, sort, sort_by_key
from shoal.stdlib.autodiff.rules import attention, layers, linear, permutations, spectral
from shoal.stdlib.autodiff.rules.common import Function, constant
from shoal.stdlib.nn import attention_api
from shoal.stdlib.nn.convolution_dispatch import convolve, convolve_transposed
from shoal.stdlib.nn.gathers import embedding

_BY_PUBLIC_FUNCTION: dict[Function, Function] = {
    argsort: constant,
    attention_api.attention: attention.attention,
    fourier_transform: spectral.fourier,
    jacobi.eigh: spectral.eigh,
    jacobi.svd: spectral.svd,
    lu.determinants: spectral.determinants,
    lu.solve: spectral.solve,
    bincount: linear.bincount,
    convolve: layers.convolution,
    convolve_transposed: layers.convolution,
    embedding: layers.embedding,
    inner_product: linear.inner_product,
    matmul: linear.matmul,
    numpy_api.mean: functools.partial(linear.total, is_mean=True),
    numpy_api.sum: linear.total,
    segmented_sort: permutations.segmented_sort,
    sort: permutations.sort,
    sort_by_key: permutations.sort_by_key,
    top_k: permutations.top_k,
}
RULES = {inspect.unwrap(function): rule for function, rule in _BY_PUBLIC_FUNCTION.items()}
