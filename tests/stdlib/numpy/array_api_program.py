"""Run by test_array_api.py, since SciPy reads its array API switch when it is imported."""

import numpy as np
import scipy.special
import scipy.stats
import sklearn
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge

import shoal.numpy as xp

rng = np.random.default_rng(0)
DATA, TARGET = rng.normal(size=(20, 4)), rng.normal(size=20)
JOBS = {
    "zscore": lambda x, y: scipy.stats.zscore(x, axis=0),
    "softmax": lambda x, y: scipy.special.softmax(x, axis=1),
    "PCA": lambda x, y: PCA(2, svd_solver="full").fit_transform(x),
    "Ridge": lambda x, y: Ridge(solver="svd").fit(x, y).predict(x),
}

for name, job in JOBS.items():
    with sklearn.config_context(array_api_dispatch=True):
        found = job(xp.asarray(DATA), xp.asarray(TARGET))
    assert type(found) is xp.ndarray, name
    np.testing.assert_allclose(found.numpy(), job(DATA, TARGET), atol=1e-10, err_msg=name)
    print(name)
