"""Operators beside onnxruntime, in forms that ONNX's node tests leave out."""

import numpy as np
import pytest
from support.onnx_models import check, floats, integers, parse

LARGEST = np.iinfo(np.int64).max
IMAGE = floats(2, 2, 5, 7)
RECURRENT = {"x": floats(4, 3, 2), "lengths": np.int32([4, 1, 2]), "h": floats(2, 3, 5)}


def gates(count):
    return {"w": floats(2, 5 * count, 2), "r": floats(2, 5 * count, 5), "b": floats(2, 10 * count)}


CASES = [
    (11, "Softmax(x)", {"x": IMAGE}),
    (11, "Unsqueeze<axes = [0, -1]>(x)", {"x": floats(2)}),
    (11, "ReduceSum<axes = [0, 2], keepdims = 0>(x)", {"x": IMAGE}),
    (11, 'Resize<mode = "linear">(x, e, e, n)', {"x": IMAGE, "e": floats(0), "n": [2, 2, 3, 12]}),
    (
        13,
        'Resize<nearest_mode = "floor">(x, "", s)',
        {"x": integers(np.uint8, 1, 1, 5, 7), "s": np.float32([1, 1, 2, 0.6])},
    ),
    (13, "Slice(x, a, b, c, d)", {"x": IMAGE, "a": [-1, LARGEST], "b": [-LARGEST, 1], "c": [-1, 2], "d": [-2, -1]}),
    (13, "Slice(x, a, b)", {"x": IMAGE, "a": [5], "b": [LARGEST]}),
    (13, "Div(x, d)", {"x": np.array([7, -7, 1 << 50]), "d": [-2, 2, -3]}),
    (13, "Gather<axis = 2>(x, i)", {"x": IMAGE, "i": np.int64(-2)}),
    (13, "Where(x, a, b)", {"x": floats(3) > 0, "a": np.int64(1 << 40), "b": np.int64(-1)}),
    (13, 'Pad<mode = "reflect">(x, p)', {"x": IMAGE, "p": [0, 0, -1, 2, 0, 0, 1, 3]}),
    (13, "Concat<axis = 1>(x, e, x)", {"x": IMAGE, "e": floats(2, 0, 5, 7)}),
    (13, "AveragePool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>(x)", {"x": IMAGE}),
    (13, 'Conv<auto_pad = "SAME_LOWER", strides = [2, 1], group = 2>(x, w)', {"x": IMAGE, "w": floats(4, 1, 2, 2)}),
    (13, "ConvTranspose<strides = [2, 3], pads = [1, 0, 0, 1]>(x, w)", {"x": IMAGE, "w": floats(2, 3, 2, 4)}),
    (
        14,
        'GRU<hidden_size = 5, direction = "bidirectional", linear_before_reset = 1>(x, w, r, b, lengths, h)',
        RECURRENT | gates(3),
    ),
    (
        14,
        'LSTM<hidden_size = 5, direction = "bidirectional", clip = 1.5>(x, w, r, b, lengths, h, h)',
        RECURRENT | gates(4),
    ),
]


@pytest.mark.parametrize(
    ("opset", "call", "operands"), CASES, ids=[f"{k}-{case[1][:8]}" for k, case in enumerate(CASES)]
)
def test_beside_onnxruntime(sim_device, opset, call, operands):
    x, weights = operands["x"], {name: data for name, data in operands.items() if name != "x"}
    element = "float" if x.dtype == np.float32 else x.dtype.name
    check(parse(f"({element}[] x) => (y) {{ y = {call} }}", opset, **weights), 3, x=x)
