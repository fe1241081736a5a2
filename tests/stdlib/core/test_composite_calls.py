"""A function that is written with operators and other calls is replayed too, and fuses as it did when planned."""

import weakref

import numpy as np
import pytest

import shoal
import shoal.numpy as xp
from shoal import f32, nn
from shoal.backends.sim.program import SimProgram
from shoal.runtime.device.api import simulator
from shoal.stdlib.core import composite_calls
from shoal.stdlib.core.composite_calls import composite_call

pytestmark = pytest.mark.usefixtures("on_sim")
TURNS = 5


def counted(function):
    """The function as a composite call, and a list that grows whenever its Python runs."""
    runs = []
    return composite_call(lambda *args, **named: runs.append(1) or function(*args, **named)), runs


def data(turn):
    return np.random.default_rng(turn).integers(1, 9, (3, 4)).astype(f32)


REPLAYED = {
    "stored": lambda x: np.cumsum(x * 2, 1),
    "deferred": lambda x: x / 4 - x.max(axis=0),
    "view": lambda x: (x + 1).T[1:],
    "several": lambda x: [x.sum(1), (-x, np.sort(x))],
    "table": lambda x: x[:, [3, 0]] * 2,
    "median": lambda x: np.median(x, 1),
}


@pytest.mark.parametrize("is_deferred", [False, True])
@pytest.mark.parametrize("name", REPLAYED)
def test_a_repeated_call_runs_no_python(name, is_deferred):
    call, runs = counted(lambda x: REPLAYED[name](x * 1))
    results = [
        call(shoal.asarray(data(turn)) * 1 if is_deferred else shoal.asarray(data(turn))) for turn in range(TURNS)
    ]
    assert len(runs) == 2
    for turn, found in enumerate(results):
        assert repr(to_lists(found)) == repr(to_lists(REPLAYED[name](data(turn))))


def to_lists(value):
    return type(value)(map(to_lists, value)) if isinstance(value, tuple | list) else value.tolist()


def test_a_replay_fuses_with_its_input_and_its_reader(monkeypatch):
    x, launches, launch = shoal.asarray(data(0)), [], SimProgram.launch
    monkeypatch.setattr(SimProgram, "launch", lambda *args: launches.append(1) or launch(*args))
    for turn in range(TURNS):
        assert np.round(x / 3, 1).max() == np.round(data(0) / 3, 1).max()
        assert len(launches) == turn + 1


def test_a_call_that_stores_its_deferred_input_is_replayed_after_that():
    call, runs = counted(shoal.sort)
    for turn in range(2 * TURNS):
        assert call(-shoal.asarray(data(turn))).tolist() == np.sort(-data(turn)).tolist()
    assert len(runs) == 4


def test_a_setting_is_part_of_the_signature():
    call = composite_call(lambda x: x * factor, lambda: factor)
    for factor in (2, 2, 2, 3):
        assert call(shoal.ones(1))[0] == factor


def test_a_deferred_result_has_the_values_of_its_line():
    for turn in range(TURNS):
        x = shoal.asarray(data(turn))
        rounded = np.round(x / 3)
        x[...] = 0
        assert rounded.tolist() == np.round(data(turn) / 3).tolist()


def test_the_numbers_of_a_deferred_input_count():
    x = shoal.asarray(data(0))
    for factor in (2, 2, 2, 3, 2, 0.5):
        assert np.diff(x * factor).tolist() == np.diff(data(0) * factor).tolist()


@pytest.mark.parametrize(
    "write", [lambda x: np.flip(x).fill(0), lambda x: np.copyto(x, 0), lambda x: np.copyto(x, x * 0)]
)
def test_a_write_reaches_a_deferred_argument(write):
    for turn in range(TURNS):
        write(x := shoal.asarray(data(turn)) + 1)
        assert not x.numpy().any()


def test_results_are_the_callers_to_change():
    call, _ = counted(lambda x: (x.sum(0), shoal.asarray([1, 2])))
    for _ in range(TURNS):
        sums, table = call(shoal.ones((2, 2)))
        assert (sums.tolist(), table.tolist()) == ([2, 2], [1, 2])
        sums[...] = table[...] = 9


def test_a_table_that_the_call_changes_is_uploaded_anew():
    def bumped(x):
        table = shoal.asarray([1, 2])
        table += 1
        return x + table

    call, _ = counted(bumped)
    assert [call(shoal.ones(2)).tolist() for _ in range(TURNS)] == [[3, 4]] * TURNS


def test_arguments_keep_their_identity_and_class():
    for turn in range(TURNS):
        x, out = xp.asarray(data(turn)), xp.empty(4, f32)
        assert xp.sum(x, 0, out=out) is out and out.tolist() == data(turn).sum(0).tolist()
        total = alias = xp.sum(x)
        total += 1  # a scalar, so this makes a new one
        assert type(alias) is xp.ndarray and alias == data(turn).sum()
        assert np.cumprod(x[0].astype(np.int32)).dtype == np.int64
        assert type(np.flip(shoal.asarray(x))) is shoal.Array


def test_a_returned_argument_is_the_one_that_was_given():
    x = xp.arange(3.0)
    for _ in range(TURNS):
        xp.broadcast_arrays(same := x + 1, same)
    first, second = xp.broadcast_arrays(a := x + 1, b := x + 1)
    first[0] = 99
    assert (a[0], b[0], second[0]) == (99, 1, 1)


def test_a_view_is_checked_against_each_calls_memory():
    as_strided = xp.lib.stride_tricks.as_strided
    for _ in range(TURNS):
        assert as_strided(xp.arange(640, dtype=f32)[:4], (160,), (4,))[159] == 159
    with pytest.raises(ValueError, match="outside"):
        as_strided(xp.arange(4, dtype=f32), (160,), (4,))


def test_a_graph_keeps_little_scratch():
    device = simulator(sanitize=False)
    call, x = (
        composite_call(lambda x: [shoal.sum(x.copy()[None], 1) for _ in range(20)]),
        shoal.ones(4096, device=device),
    )
    for _ in range(TURNS):
        assert [total[0] for total in call(x)] == [4096] * 20
    device._context.pool.collect()
    assert device._context.pool.used_bytes < 100 << 10


def test_what_depends_on_the_values_is_never_replayed():
    for turn in range(TURNS):
        assert xp.flatnonzero(xp.arange(TURNS) < turn).tolist() == [*range(turn)]
        with pytest.raises(np.linalg.LinAlgError):
            xp.linalg.inv(xp.zeros((2, 2)))
        with pytest.warns(np.exceptions.ComplexWarning):
            xp.astype(xp.ones(2, complex), float)


def test_a_users_function_is_called_each_time():
    calls = []
    for _ in range(TURNS):
        xp.apply_along_axis(lambda row: calls.append(1) or row * 2, 1, xp.ones((1, 2)))
    assert len(calls) == TURNS


def test_a_graph_keeps_no_argument_or_result_alive():
    for turn in range(TURNS):
        x = shoal.asarray(data(turn))
        result = np.cross(x[:, :3], x[:, 1:])
        storages = [weakref.ref(array._storage) for array in (x, result)]
        del x, result
        assert [storage() for storage in storages] == [None, None]


def test_a_call_with_large_temporaries_is_not_cached(monkeypatch):
    monkeypatch.setattr(composite_calls, "_MAX_ALLOCATED_BYTES", 100)

    def sorted_twice(x):
        first = weakref.ref((part := shoal.sort(x))._storage)
        part = shoal.sort(shoal.sort(part))
        assert first() is None
        return part

    call, runs = counted(sorted_twice)
    assert [call(shoal.asarray(data(0))).tolist() for _ in range(TURNS)] == [np.sort(data(0)).tolist()] * TURNS
    assert len(runs) == TURNS


def test_batch_norm_moves_its_statistics_on_every_call():
    mean, variance, x = shoal.zeros(1), shoal.ones(1), shoal.asarray([[1.0], [3.0]])
    for turn in range(TURNS):
        np.testing.assert_allclose(nn.batch_norm(x, mean, variance, training=True, momentum=0.5), [[-1], [1]], 1e-4)
        assert (mean[0], variance[0]) == (2 - 2 / 2 ** (turn + 1), 2 - 1 / 2 ** (turn + 1))
