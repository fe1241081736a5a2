"""Fused subgraphs and quantised products, beside onnxruntime."""

import math
from functools import partial
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from onnxruntime.quantization import QuantFormat, QuantType, quantize_static
from support.onnx_models import assert_same, check, floats, integers, op_types, parse

import shoal
from shoal.onnx import load

NUMBERS = {"half": 0.5, "one": 1, "two": 2, "three": 3, "root2": math.sqrt(2), "eps": 1e-5, "zero": 0}
NUMBERS |= {"cubic": 0.044715, "slope": math.sqrt(2 / math.pi)}
WEIGHTS = {name: np.float32(number) for name, number in NUMBERS.items()}
WEIGHTS |= {"g": floats(8), "b": floats(8, seed=1), "w": floats(8, 8) / 3, "w2": floats(8, 8, seed=1) / 3}

NORM = "m = ReduceMean<axes = [{0}]>(x) d = Sub(x, m) s = Pow(d, two) v = ReduceMean<axes = [{0}]>(s) "
NORM += "e = Add(v, eps) r = Sqrt(e) n = Div(d, r) t = Mul(n, g) y = Add(t, b)"
ERF = "a = Div(x, {}) e = Erf(a) c = Add(e, one) "
SCORES = "k = Transpose<perm = [0, 2, 1]>(x) s = MatMul(x, k) t = Div(s, three) "
SPELLINGS = [
    (NORM.format(-1), ["shoal.Norm"]),
    (NORM.format(1), ["shoal.Norm"]),  # which declines
    (
        "s = Mul(x, x) v = ReduceMean<axes = [2]>(s) e = Add(eps, v) r = Sqrt(e) i = Reciprocal(r) n = Mul(x, i) "
        "y = Mul(g, n)",
        ["shoal.Norm"],
    ),
    (ERF.format("root2") + "p = Mul(x, c) y = Mul(p, half)", ["Gelu"]),
    (ERF.format("root2") + "p = Mul(half, c) y = Mul(x, p)", ["Gelu"]),
    (ERF.format("two") + "p = Mul(x, c) y = Mul(p, half)", ["Div", "Erf", "Add", "Mul", "Mul"]),
    (
        "p = Pow(x, three) q = Mul(p, cubic) r = Add(x, q) s = Mul(r, slope) t = Tanh(s) c = Add(t, one) "
        "h = Mul(x, half) y = Mul(h, c)",
        ["Gelu"],
    ),
    (SCORES + "p = Softmax(t) y = MatMul(p, x)", ["Transpose", "shoal.Attention"]),
    (SCORES + "p = Softmax<axis = 1>(t) y = MatMul(p, x)", ["Transpose", "shoal.Attention"]),  # which declines
    ("p = MatMul(x, w) q = Add(b, p) r = Relu(q) y = Add(x, r)", ["shoal.Linear"]),
    ("p = MatMul(x, w) q = Relu(p) y = Add(q, b)", ["shoal.Linear"]),
    ("p = MatMul(x, w) q = Add(p, b) y = Mul(p, q)", ["shoal.Linear", "Add", "Mul"]),
    ("p = MatMul(x, w) q = MatMul(x, w2) y = Mul(p, q)", ["shoal.Linear", "Split", "Mul"]),
]


@pytest.mark.parametrize(("body", "expected"), SPELLINGS)
def test_spellings(sim_device, body, expected):
    proto = parse(f"(float[2, 5, 8] x) => (float[2, 5, 8] y) {{ {body} }}", **WEIGHTS)
    assert op_types(check(proto, x=floats(2, 5, 8))) == expected


@pytest.mark.parametrize("hidden", [-np.inf, np.finfo(np.float32).min])
@pytest.mark.parametrize("guard", ["q = Identity(p)", "n = IsNaN(p) q = Where(n, zero, p)"])
def test_a_query_that_sees_no_key(sim_device, guard, hidden):
    body = SCORES + f"u = Add(t, mask) p = Softmax(u) {guard} y = MatMul(q, x)"
    proto = parse(f"(float[2, 5, 8] x, float[5, 5] mask) => (float[2, 5, 8] y) {{ {body} }}", **WEIGHTS)
    mask = np.where(np.tri(5, k=-1), 0, hidden).astype(np.float32)
    assert op_types(check(proto, x=floats(2, 5, 8), mask=mask))[-1] == "shoal.Attention"


def test_a_mask_that_only_guards_the_weights_is_not_added_to_the_scores(sim_device):
    body = SCORES + "p = Softmax(t) m = ReduceMax<axes = [-1]>(mask) n = Equal(m, lowest) q = Where(n, zero, p)"
    text = f"(float[2, 5, 8] x, float[5, 5] mask) => (float[2, 5, 8] y) {{ {body} y = MatMul(q, x) }}"
    check(parse(text, lowest=np.float32(-np.inf), **WEIGHTS), x=floats(2, 5, 8), mask=floats(5, 5))


def test_attention_keeps_the_range_of_values_that_are_wider_than_the_queries(sim_device):
    text = """(float16[5, 8] q, float16[8, 5] k, float[5, 8] v) => (float[5, 8] y) {
        s = MatMul(q, k) c = Cast<to = 1>(s) p = Softmax(c) y = MatMul(p, v) }"""
    q = np.rint(floats(5, 8)).astype(np.float16)  # whose products are exact
    check(parse(text), q=q, k=q.T, v=abs(floats(5, 8, seed=1)) * 1e5)


def test_a_batch_norm_is_folded_into_its_convolution(sim_device):
    text = "(float[1, 2, 5] x) => (float[1, 8, 3] y) { c = Conv(x, k) y = BatchNormalization(c, g, b, b, v) }"
    assert op_types(check(parse(text, k=floats(8, 2, 3), v=floats(8) ** 2, **WEIGHTS), x=floats(1, 2, 5))) == ["Conv"]


def test_a_batch_norm_is_not_folded_into_weights_that_would_overflow(sim_device):
    text = "(float16[1, 1, 2] x) => (float16[1, 1, 2] y) { c = Conv(x, k) y = BatchNormalization(c, g, z, z, z) }"
    weights = {"k": np.float16([[[300]]]), "g": np.float16([1]), "z": np.float16([0])}
    check(parse(text, **weights), tolerance=1e-3, x=np.float16([[[1 / 1024, -1 / 512]]]))


def test_mean_variance_normalization_keeps_its_type(sim_device):
    x = floats(2, 3, 4, 5).astype(np.float16)
    model = load(parse("(float16[] x) => (float16[] y) { y = MeanVarianceNormalization(x) }"))
    mean, deviation = (f(x, (0, 2, 3), np.float64, keepdims=True) for f in (np.mean, np.std))
    assert_same(model(x=x), {"y": ((x - mean) / deviation).astype(np.float16)}, 1e-3)


def test_f16(plain_device):
    text = "(float16[5, 8] x) => (float16[5, 8] y) { p = MatMul(x, w) q = Add(p, b) y = Sigmoid(q) }"
    weights = {name: WEIGHTS[name].astype(np.float16) for name in "wb"}
    check(parse(text, **weights), tolerance=1e-3, x=floats(5, 8).astype(np.float16))


def by_reference(proto, **inputs):
    """onnxruntime's products of bytes saturate on some processors."""
    return dict(zip([y.name for y in proto.graph.output], ReferenceEvaluator(proto).run(None, inputs), strict=True))


def test_integer_products_are_exact(shoal_device):
    text = """(uint8[2, 7, 21] a, uint8 az) => (int32[2, 7, 6] y, int32[2, 7, 4] z) {
        y = MatMulInteger(a, b, az, bz) z = MatMulInteger(a, c, az, cz) }"""
    weights = {
        "b": integers(np.int8, 21, 6),
        "bz": integers(np.int8, 6),
        "c": integers(np.int8, 21, 4),
        "cz": np.int8(3),
    }
    proto, inputs = parse(text, **weights), {"a": integers(np.uint8, 2, 7, 21), "az": np.array(9, np.uint8)}
    model = load(proto)
    with shoal.profile() as profile:
        assert_same(model(**inputs), by_reference(proto, **inputs))
    assert op_types(model) == ["MatMulInteger", "Split"]
    assert "gemm_dot4" in profile.kernels or not shoal_device._target.is_portable


@pytest.mark.parametrize(("a", "b"), [((5,), (5, 3)), ((2, 1, 3, 17), (3, 17, 5)), ((3, 0), (0, 2)), ((0, 4), (4,))])
def test_integer_products_of_two_inputs(sim_device, a, b):
    proto = parse(
        "(int8[] a, uint8[] b) => (int32[] y) { y = MatMulInteger(a, b, p, q) }", p=np.int8(-3), q=np.uint8(200)
    )
    inputs = {"a": integers(np.int8, *a), "b": integers(np.uint8, *b)}
    assert_same(load(proto)(**inputs), by_reference(proto, **inputs))


def test_integer_products_are_exact_beyond_the_digits_of_a_float(shoal_device):
    proto = parse("(int8[] a, int8[] b) => (int32[] y) { y = MatMulInteger(a, b) }")
    a = integers(np.int8, 4, 4099)
    a[0], a[1] = -128, 127
    assert_same(load(proto)(a=a, b=a.T), {"y": a.astype(np.int32) @ a.T})


@pytest.mark.parametrize(
    ("call", "x", "w", "axis", "fused"),
    [
        ("MatMul(a, b)", (3, 20), (20, 4), 1, "MatMul"),
        ("MatMul(a, b)", (3, 4), (4, 5), 0, "MatMul"),  # which declines
        (
            "Conv<pads = [1, 0, 2, 1], strides = [2, 1], dilations = [1, 2]>(a, b, c)",
            (2, 3, 6, 7),
            (4, 3, 3, 2),
            0,
            "Conv",
        ),
        ("Conv<group = 2, pads = [1, 1]>(a, b)", (1, 4, 6), (4, 2, 3), 0, "Conv"),
    ],
)
def test_qdq_products(sim_device, call, x, w, axis, fused):
    text = f"""(float[] x) => (float[] y) {{
        q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z)
        b = DequantizeLinear<axis = {axis}>(w, ws, wz) y = {call} }}"""
    weights = {"w": integers(np.int8, *w), "ws": abs(floats(4)) / 100, "wz": integers(np.int8, 4), "c": floats(4)}
    model = check(parse(text, s=np.float32(1 / 64), z=np.uint8(100), **weights), 3, x=floats(*x))
    assert op_types(model) == ["QuantizeLinear", f"shoal.Dequantized{fused}"]


@pytest.mark.parametrize(
    ("call", "x", "w"), [("MatMul", (1, 40_000), (40_000, 1)), ("Conv", (1, 200, 200), (1, 200, 200))]
)
def test_qdq_products_whose_sums_are_too_large_for_i32(sim_device, call, x, w):
    text = f"""(uint8[] x) => (float[] y) {{
        a = DequantizeLinear(x, s, z) b = DequantizeLinear(w, s, z) y = {call}(a, b) }}"""
    model = load(parse(text, s=np.float32(1 / 256), z=np.uint8(0), w=np.full(w, 240, np.uint8)))
    assert model(x=np.full(x, 240, np.uint8))["y"].item() == pytest.approx(40_000 * (240 / 256) ** 2, rel=1e-5)


@pytest.mark.parametrize("form", [QuantFormat.QOperator, QuantFormat.QDQ])
def test_what_onnxruntimes_quantiser_writes(sim_device, tmp_path, form):
    """The pools have odd counts, as a mean that lies halfway between two codes may round either way."""
    text = """(float[2, 2, 7, 7] x) => (float[2, 8] y, float[2, 8] z) {
        c = Conv<pads = [1, 1, 1, 1]>(x, k) s = Sigmoid(c) m = Mul(c, s) a = Add(m, c) l = LeakyRelu<alpha = 0.25>(a)
        j = Concat<axis = 1>(l, s) p = AveragePool<kernel_shape = [3, 3]>(j) t = GlobalAveragePool(p) f = Flatten(t)
        y = Gemm<transB = 1>(f, w, b) z = Softmax(y) }"""
    proto, x = parse(text, k=floats(4, 2, 3, 3), w=WEIGHTS["w"], b=WEIGHTS["b"]), floats(2, 2, 7, 7)
    del proto.opset_import[1]
    reader, path = SimpleNamespace(get_next=partial(next, iter([{"x": x}]), None)), str(tmp_path / "model.onnx")
    quantize_static(proto, path, reader, form, per_channel=True, reduce_range=True, activation_type=QuantType.QUInt8)
    model = check(path, x=x)
    assert ("com.microsoft.QGemm" in op_types(model)) == (form is QuantFormat.QOperator)


def test_four_bit_weights_in_blocks(sim_device):
    text = (
        "(float[2, 8] x) => (float[2, 3] y) { b = DequantizeLinear<axis = 0, block_size = 4>(w, s) y = MatMul(x, b) }"
    )
    check(parse(text, 21, w=(integers(np.int8, 8, 3) >> 4).astype(ml_dtypes.int4), s=floats(2, 3)), x=floats(2, 8))


@pytest.mark.parametrize("name", ["FLOAT8E4M3FN", "FLOAT8E5M2", "FLOAT8E4M3FNUZ", "FLOAT4E2M1"])
def test_every_f16_rounds_to_a_narrow_float(sim_device, name):
    code, x = TensorProto.DataType.Value(name), np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    proto = parse(f"(float16[] x) => (float[] y) {{ n = Cast<to = {code}, saturate = 0>(x) y = Cast<to = 1>(n) }}", 23)
    with np.errstate(all="ignore"):
        expected = x.astype(np.float32).astype(helper.tensor_dtype_to_np_dtype(code)).astype(np.float32)
    np.testing.assert_array_equal(load(proto)(x=x)["y"], expected)
