"""Small programs that users of similar tools have seen go wrong, through the public names alone."""

import numpy as np

import shoal
from shoal import add, global_id, group, i8, i32, kernel, local_id, subgroup, u32, vec3


def test_a_reversed_range_of_numpys_default_integers_sorts(shoal_device):
    result = shoal.sort(np.arange(9)[::-1])
    assert (result.dtype, result.tolist()) == (np.int64, list(range(9)))


def test_selecting_nothing_and_sorting_it(sim_device):
    nothing = shoal.copy_if(shoal.arange(5), lambda v: v < 0)
    keys, values = shoal.sort_by_key(nothing, nothing)
    assert [array.numpy().shape for array in (nothing, shoal.sort(nothing), keys, values)] == [(0,)] * 4


def test_a_scan_of_one_element_never_calls_its_operator(plain_device):
    def never(a, b):
        assert a != a, "called"
        return b

    assert shoal.inclusive_scan([5], never).tolist() == [5]


@shoal.struct
class Triangle:
    a: vec3
    b: vec3
    c: vec3
    tag: u32


@kernel
def everyday(triangles, small, trips, step):
    i = global_id()
    triangles[i].c, triangles[i].tag = triangles[i].a + triangles[i].b, triangles[i].tag + 1
    small[i] = -i
    for _ in range(88, -1, step):
        trips[i] += 1


def test_padding_neighbouring_bytes_and_a_run_time_step(shoal_device):
    triangles, small, trips = np.zeros(7, Triangle), np.full(8, 99, i8), np.zeros(7, i32)
    triangles["a"], triangles["b"], triangles["tag"] = np.arange(21).reshape(7, 3), 0.5, np.arange(7)
    expected = triangles.copy()
    expected["c"], expected["tag"] = expected["a"] + 0.5, np.arange(1, 8)
    everyday[7](triangles, small, trips, -8)
    assert (triangles.itemsize, triangles.tobytes()) == (40, expected.tobytes())
    assert (small.tolist(), trips.tolist()) == ([0, -1, -2, -3, -4, -5, -6, 99], [12] * 7)


def test_collectives_count_booleans(sim_device):
    @kernel(group_size=64)
    def count(out):
        t = local_id()
        odd = t % 2 == 1
        out[0, t], out[1, t], out[2, t] = group.reduce(odd, add), group.inclusive_scan(odd), group.exclusive_scan(odd)
        out[3, t] = subgroup.reduce(t >= 0, add) - subgroup.size()
        out[4, t] = subgroup.inclusive_scan(True) + subgroup.exclusive_scan(True, add, 1) - 2 * subgroup.lane()

    count[64](out := np.zeros((5, 64), i32))
    t = np.arange(64)
    assert out.tolist() == [[32] * 64, list((t + 1) // 2), list(t // 2), [0] * 64, [2] * 64]


def test_a_repeated_call_may_give_out_by_position(sim_device):
    x = shoal.arange(6).reshape(2, 3)
    assert [shoal.max(x, 1, None, True).tolist() for _ in range(3)] == [[[2], [5]]] * 3


def test_the_library_has_elementwise():
    from shoal.stdlib import elementwise

    assert elementwise is shoal.elementwise


def test_two_results_that_are_tuples_fit_the_fewest_bindings():
    with shoal.device("sim+portable"):
        pair = shoal.asarray([1, 1, 2]), shoal.asarray([5, 5, 6])
        results = shoal.partition_if(pair, lambda a, b: a > 1), shoal.reduce_by_key(pair, pair)
    found = [[column.tolist() for part in result for column in part] for result in results]
    assert found == [[[2], [6], [1, 1], [5, 5]], [[1, 2], [5, 6], [2, 2], [10, 6]]]
