"""Each distribution against NumPy's own samples of it, and the rules of seeds, shapes and shuffles."""

import pickle

import numpy as np
import pytest

import shoal.numpy as xp

COUNT = 20_000
DISTRIBUTIONS = [
    *("random()", "uniform(-2, 5)", "normal(3, 2)", "lognormal(0, 0.5)", "exponential(3)", "integers(-3, 8)"),
    *("gamma(0.3, 2)", "gamma(40)", "beta(0.5, 3)", "chisquare(3)", "f(4, 9)", "standard_t(3)", "standard_cauchy()"),
    *("laplace(1, 2)", "gumbel(1, 2)", "logistic(1, 2)", "rayleigh(2)", "weibull(1.5)", "pareto(3)", "power(4)"),
    *(
        "triangular(0, 1, 4)",
        "poisson(0.7)",
        "poisson(12)",
        "poisson(1e5)",
        "geometric(0.2)",
        "choice(3, p=[0.2, 0, 0.8])",
    ),
    *("vonmises(3, 2)", "vonmises(0, 0)", "vonmises(-1, 1e4)", "zipf(1.3)", "zipf(3)", "wald(2, 3)"),
    "noncentral_chisquare(0.5, 4)",
    *("binomial(20, 0.2)", "binomial(45, 0.7)", "binomial(10**6, 0.4)", "negative_binomial(3, 0.4)"),
    *("multinomial(30, [0.1, 0.6, 0.3])", "dirichlet([0.2, 1, 3])", "integers(2**64 - 2**40, 2**64, dtype='u8')"),
]


def check_distribution(call):
    """The two-sample Kolmogorov-Smirnov test, at a level of 1e-6."""
    text = f"rng.{call[:-1]}{', ' * (call[-2] != '(')}size={COUNT})"
    found, wanted = (np.asarray(eval(text, {"rng": module.random.default_rng(1)})) for module in (xp, np))
    assert (found.shape, found.dtype.kind) == (wanted.shape, wanted.dtype.kind)
    for ours, theirs in zip(np.sort(found.reshape(COUNT, -1).T), np.sort(wanted.reshape(COUNT, -1).T), strict=True):
        gap = np.searchsorted(ours, theirs, "right") - np.searchsorted(theirs, theirs, "right")
        assert abs(gap).max() / COUNT < 2.7 * (2 / COUNT) ** 0.5


@pytest.mark.parametrize("call", DISTRIBUTIONS)
def test_distributions(on_sim, call):
    check_distribution(call)


@pytest.mark.filterwarnings("ignore:.*has no f64")
@pytest.mark.parametrize("call", ["normal(3, 2)", "binomial(10**6, 0.4)"])
def test_on_every_device(shoal_device, call):
    check_distribution(call)


def test_multivariate_normal_has_its_covariance(on_sim):
    covariance = [[2, -1], [-1, 3]]
    points = xp.random.default_rng(0).multivariate_normal([1, 5], covariance, COUNT).numpy()
    assert np.allclose(points.mean(0), [1, 5], atol=0.06) and np.allclose(np.cov(points.T), covariance, atol=0.15)


def test_a_seed_and_a_pickle_repeat_the_numbers(on_sim):
    rng = xp.random.default_rng(5)
    first, copy = rng.random(3).tolist(), pickle.loads(pickle.dumps(rng))
    assert first == xp.random.default_rng(5).random(3).tolist() != rng.random(3).tolist()
    assert (copy.random(3).tolist(), copy.random(3).tolist())[1] == rng.random(3).tolist()
    xp.random.seed(5)
    assert xp.random.rand(3).tolist() == first
    assert len({child.random() for child in rng.spawn(3)}) == 3


def test_parameters_broadcast(on_sim):
    rng = xp.random.default_rng(0)
    assert rng.normal([1, 2], 0, (3, 2)).tolist() == [[1, 2]] * 3
    assert rng.integers([[3], [-7]], [[4], [-6]], (2, 2), xp.int8).tolist() == [[3, 3], [-7, -7]]
    assert rng.binomial([5, 5, 0], [0, 1, 0.5]).tolist() == [0, 5, 0]
    assert (rng.random(2, xp.float32).dtype, rng.poisson(0, 2).tolist()) == (np.float32, [0, 0])


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        *[(name, ()) for name in ("lognormal", "standard_cauchy", "laplace", "logistic", "gumbel", "rayleigh")],
        *[(name, (2.0,)) for name in ("chisquare", "standard_t", "pareto", "gamma", "weibull", "power")],
        *[(name, (2.0, 0.5)) for name in ("noncentral_chisquare", "negative_binomial", "f", "wald")],
    ],
)
def test_a_distribution_made_from_others_gives_a_single_draw(on_sim, name, parameters):
    def draw(module, **options):
        return getattr(module.random.default_rng(0), name)(*parameters, **options)

    assert type(draw(xp)) is type(draw(np))
    assert [draw(xp)] == draw(xp, size=1).tolist()


def test_a_single_draw_has_numpys_type(on_sim):
    draws = (
        lambda r: r.rand(),
        lambda r: r.randint(5),
        lambda r: r.normal(1, 2),
        lambda r: r.default_rng(0).poisson(3.0),
        lambda r: r.default_rng(0).uniform(size=None),
    )
    assert [type(draw(xp.random)) for draw in draws] == [type(draw(np.random)) for draw in draws]
    assert xp.random.default_rng(0).random(()).shape == ()


def test_a_choice_among_words(on_sim):
    rng = xp.random.default_rng(xp.asarray(3))
    assert rng.choice(["heads", "tails"], p=[0, 1]) == "tails"
    assert sorted(rng.choice(np.array(["a", "b", "c"]), 3, replace=False)) == ["a", "b", "c"]


def test_shuffles_and_choices_keep_the_elements(on_sim):
    rng, grid = xp.random.default_rng(0), xp.arange(40).reshape(2, 20)
    for result in (rng.permutation(grid, 1), rng.permuted(grid, axis=1), rng.choice(grid, 20, False, axis=1)):
        assert (result != grid).any() and (xp.sort(result) == grid).all()
    rng.shuffle(grid[1])
    assert sorted(grid[1].tolist()) == list(range(20, 40)) != grid[1].tolist()
    assert sorted(rng.choice(4, 2, False, [0.5, 0, 0.5, 0]).tolist()) == [0, 2]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        ("normal(0, [1, -1])", ValueError, "scale must be at least 0"),
        ("normal([0, 1], 1, 3)", ValueError, "broadcast"),
        ("integers(5, 5)", ValueError, "low must be below high"),
        ("choice(3, 4, replace=False)", ValueError, "can't choose 4 from 3"),
        ("choice(2, p=[0.5, 0.6])", ValueError, "add up to 1"),
        ("zipf(1)", ValueError, "a must be above 1"),
        ("logseries(0.5)", AttributeError, "no logseries: draw on the host"),
    ],
)
def test_refusals(on_sim, call, error, words):
    with pytest.raises(error, match=words):
        eval(f"xp.random.default_rng().{call}")
