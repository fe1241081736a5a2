"""Small ONNX models from their text form, and their results beside onnxruntime's."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

import shoal.onnx

onnxruntime.set_default_logger_severity(3)


def parse(text, opset=17, **weights):
    """`text` is a graph without its name, and then any functions of the domain `local`."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]> model {text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(data), name) for name, data in weights.items())
    return model


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def integers(dtype, *shape, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def by_onnxruntime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source, options)
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, inputs), strict=True))


def assert_same(found, expected, tolerance=1e-5):
    assert list(found) == list(expected)
    for name, wanted in expected.items():
        allowed = tolerance if wanted.dtype.kind == "f" else 0
        np.testing.assert_allclose(found[name], wanted, allowed, allowed, err_msg=name, strict=True)


def check(proto, runs=1, tolerance=1e-5, **inputs):
    """Gives the loaded model. The third run is a replay."""
    model, expected = shoal.onnx.load(proto), by_onnxruntime(proto, inputs)
    for _ in range(runs):
        assert_same(model(**inputs), expected, tolerance)
    return model


def op_types(model):
    """The nodes that are left after folding and fusion."""
    return [node.op_type for node in model._runners[frozenset()].graph.nodes]
