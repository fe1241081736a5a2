"""Calling a model: its inputs and outputs, folding, replay, and control flow."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import helper
from support.onnx_models import assert_same, by_onnxruntime, check, floats, op_types, parse

import shoal
from shoal import UnsupportedError
from shoal.onnx import Port, backend, interpreter, load

EMBED = parse(
    """(int64[n] ids, float[n, 4] x) => (float[?, ?] y, int64[n] next, int64[2] shape) {
        rows = Gather(table, ids)
        sum = Add(rows, x)
        shape = Shape(x)
        size = ReduceProd(shape)
        half = Div(size, two)
        wanted = Concat<axis = 0>(two, half)
        y = Reshape(sum, wanted)
        next = Mul(ids, large)
    }""",
    table=floats(9, 4),
    two=[2],
    large=np.int64(1 << 40),
)


def embed_inputs(seed, n=3):
    return {"ids": np.random.default_rng(seed).integers(-9, 9, n), "x": floats(n, 4, seed=seed)}


@pytest.fixture
def nodes_run(monkeypatch):
    names, run = [], interpreter._run_node
    monkeypatch.setattr(interpreter, "_run_node", lambda node, *rest: names.append(node.op_type) or run(node, *rest))
    return names


def test_a_repeated_shape_is_replayed_on_new_data(shoal_device, nodes_run):
    model, kept = load(EMBED), []
    for seed, n in enumerate([3, 3, 5, 3, 3]):
        nodes_run.clear()
        inputs = embed_inputs(seed, n)
        given = {name: shoal.asarray(x) for name, x in inputs.items()} if seed % 2 else inputs
        kept.append((model(**given), by_onnxruntime(EMBED, inputs)))
        assert {type(x) for x in kept[-1][0].values()} == {shoal.Array if seed % 2 else np.ndarray}
        assert bool(nodes_run) == (seed < 3)
    for found, expected in kept:
        assert_same({name: np.asarray(x) for name, x in found.items()}, expected)
    with pytest.raises(shoal.BoundsError, match="indices holds 9"):
        model(ids=[0, 9, 1], x=floats(3, 4))


def test_a_replay_reuses_buffers(plain_device):
    layers = "\n".join(f"x{k + 1} = Softmax(x{k})" for k in range(12))
    model = check(parse(f"(float[16, 64] x0) => (float[16, 64] x12) {{ {layers} }}"), 3, x0=floats(16, 64))
    (run,) = model._runners[frozenset()]._runs.values()
    assert (run.recording.launches, run.recording.nbytes) == (12, 2 * 16 * 64 * 4)


@pytest.mark.usefixtures("sim_device")
class TestOnTheSimulator:
    def test_shape_arithmetic_launches_nothing(self):
        model = load(EMBED)
        with shoal.profile() as profile:
            model(**embed_inputs(0))
        assert profile.launches == 3

    def test_constants_are_folded_at_load(self):
        text = (
            "(float[2] x) => (float[2] y) { a = Transpose(w) b = ReduceMax<axes = [0], keepdims = 0>(a) y = Add(x, b) }"
        )
        assert op_types(check(parse(text, w=floats(2, 3)), x=floats(2))) == ["Add"]

    def test_outputs_share_nothing(self):
        proto = parse(
            "(float[2] x) => (float[2] same, float[2] weights) { same = Identity(x) weights = Neg(w) }", w=floats(2)
        )
        model, x = load(proto), shoal.asarray(floats(2))
        for given in (x, x.numpy()) * 3:
            outputs = model(x=given)
            assert_same(
                {name: np.asarray(y) for name, y in outputs.items()}, {"same": floats(2), "weights": -floats(2)}
            )
            for output in outputs.values():
                output[...] = 0

    def test_a_shape_that_depends_on_data_is_never_replayed(self):
        proto = parse(
            "(float[4] x) => (int64[1, ?] y) { positive = Greater(x, zero) y = NonZero(positive) }", zero=np.float32(0)
        )
        model = load(proto)
        for seed in range(5):
            assert_same(model(x=floats(4, seed=seed)), by_onnxruntime(proto, {"x": floats(4, seed=seed)}))

    @pytest.mark.parametrize("place", [np.asarray, shoal.asarray])
    def test_an_input_that_is_a_shape(self, place):
        model = load(parse("(float[6] x, int64[2] shape) => (float[?, ?] y) { y = Reshape(x, shape) }"))
        for shape in [(2, 3)] * 3 + [(3, 2)] * 3:
            assert model(x=floats(6), shape=place(np.array(shape)))["y"].shape == shape

    def test_an_initializer_that_is_an_input_can_be_given(self):
        proto = parse("(float[2] x, float[2] w) => (float[2] y) { v = Neg(w) y = Add(x, v) }", w=floats(2))
        model = check(proto, x=floats(2, seed=1))
        assert model.inputs == {"x": Port(np.dtype(np.float32), (2,))}
        proto.graph.node[1].op_type = "Sub"  # which the loaded model must not see
        assert model(x=[1, 2], w=[3, 5])["y"].tolist() == [-2, -3]

    def test_inside_a_recording_and_a_gradient(self):
        model = load(parse("(float[2] x) => (float[2] y) { z = Mul(x, w) y = Mul(z, x) }", w=np.float32([2, 3])))
        x = shoal.ones(2)
        with shoal.record() as step:
            y = model(x=x)["y"]
        x[...] = 2
        step.replay()
        assert y.tolist() == [8, 12]
        assert shoal.grad(lambda x: shoal.sum(model(x=x)["y"]))(x).tolist() == [8, 12]

    def test_threads_get_their_own_results(self):
        model, inputs = load(EMBED), [*map(embed_inputs, range(12))]
        with ThreadPoolExecutor(3) as pool:
            for given, found in zip(inputs, pool.map(lambda given: model(**given), inputs), strict=True):
                assert_same(found, by_onnxruntime(EMBED, given))

    def test_the_weights_go_with_the_model(self):
        model = check(EMBED, 3, **embed_inputs(0))
        weights = weakref.ref(
            shoal.onnx.tensors.on_device(model._runners[frozenset()].graph.nodes[0].inputs[0].constant)
        )
        del model
        gc.collect()
        assert weights() is None

    @pytest.mark.parametrize(
        ("change", "error", "message"),
        [
            ({"x": floats(3, 5)}, ValueError, r"'x' has the shape \(3, 5\), but the model takes \('n', 4\)"),
            ({"ids": floats(3)}, TypeError, "'ids' holds float32, but the model takes int64"),
            ({"idz": 0}, TypeError, "has no input 'idz'"),
            ({"x": floats(2, 4)}, (ValueError, shoal.CompileError), "in the model's Add node"),
        ],
    )
    def test_wrong_inputs_are_named(self, change, error, message):
        with pytest.raises(error, match=message):
            load(EMBED)(**embed_inputs(0) | change)
        with pytest.raises(TypeError, match=r"\['x'\] are missing"):
            load(EMBED)(ids=[1])

    def test_all_that_is_unsupported_is_named_at_once(self):
        text = """(float[2] x, bool c, string[1] s) => (float[2] y) {
            a = local.Mystery(x)
            b = Bernoulli(a)
            y = If(c)<then_branch = t () => (float[2] u) { u = Nonesuch(b) }, else_branch = e () => (float[2] v) {
                v = Relu<slope = 1>(b) }>
        }"""
        with pytest.raises(UnsupportedError, match=r"Bernoulli, Nonesuch, local\.Mystery, tensors of STRING"):
            load(parse(text))

    def test_f64_is_needed_only_if_the_file_has_it(self):
        with pytest.raises(UnsupportedError, match="has no f64"):
            load(parse("(double[2] x) => (double[2] y) { y = Neg(x) }"), device="sim+portable")
        text = "(int64[3] x) => (int64[1] mean, int64[3] y) { mean = ReduceMean(x) z = Pow(x, e) y = Div(z, mean) }"
        with shoal.device("sim+portable"):
            check(parse(text, e=np.float32(2)), x=np.array([-7, 1 << 20, 5]))

    def test_functions_take_attributes_and_nest(self):
        header = '<domain: "local", opset_import: ["" : 17, "local" : 1]>'
        text = f"""(float[5] x) => (float[5] y) {{ a = local.Twice<slope = 0.5>(x) y = local.Leak<slope = 3.0>(a) }}
            {header} Leak<slope>(x) => (y) {{ y = LeakyRelu<alpha: float = @slope>(x) }}
            {header} Twice<slope>(x) => (y) {{ a = local.Leak<slope: float = @slope>(x) y = Add(a, a) }}"""
        check(parse(text), x=floats(5))

    def test_a_loop_that_the_data_ends(self):
        text = """(float[2] x, float[2] step) => (float[2] y, float[?, 2] history) {
            go = Constant<value = bool {1}>()
            y, history = Loop("", go, x)<body = b (int64 i, bool c, float[2] s) => (bool more, float[2] t, float[2] u) {
                odd = Mod(i, two)
                is_odd = Cast<to = 9>(odd)
                t = If(is_odd)<then_branch = p () => (float[2] a) { a = Add(s, step) },
                               else_branch = q () => (float[2] m) { m = Mul(s, step) }>
                top = ReduceMax<keepdims = 0>(t)
                more = Less(top, limit)
                u = Neg(t)
            }>
        }"""
        proto = parse(text, two=np.int64(2), limit=np.float32(50))
        model = load(proto)
        for step in 2, 3, 9, 60:
            inputs = {"x": np.float32([1, 2]), "step": np.float32([1, step])}
            assert_same(model(**inputs), by_onnxruntime(proto, inputs))

    def test_sequences(self):
        text = """(float[5, 2] x) => (float[?, 2] y, seq(float[?, 2]) parts) {
            all = SplitToSequence(x, two)
            last = SequenceAt(all, two)
            rest = SequenceErase(all)
            parts = SequenceInsert(rest, last, zero)
            y = ConcatFromSequence<axis = 0>(parts)
        }"""
        found = load(parse(text, two=np.int64(2), zero=np.int64(0)))(x=floats(5, 2))
        np.testing.assert_array_equal(found["y"], np.roll(floats(5, 2), 1, 0))
        assert [len(part) for part in found["parts"]] == [1, 2, 2]

    def test_the_standard_backend(self):
        assert issubclass(backend, onnx.backend.base.Backend)
        assert backend.supports_device("CPU") and backend.supports_device("sim") and not backend.supports_device("TPU")
        assert backend.run_node(helper.make_node("Sub", ["a", "b"], ["c"]), [np.int32([5]), np.int32([7])])["c"] == -2
        assert backend.run_model(EMBED, [*embed_inputs(0).values()])[2].tolist() == [3, 4]
