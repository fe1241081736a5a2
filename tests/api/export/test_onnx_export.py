"""ONNX models in the browser."""

import json

import numpy as np
import pytest
from support.onnx_models import by_onnxruntime, floats, integers, parse

from shoal import UnsupportedError
from shoal.onnx import load

ODD_NAME = 'ids */ "</script>\n'


def test_a_model_runs_in_the_browser(site):
    text = """(int64[n] ids, float[2] unused) => (float[n, 5] y, int64[1] shape) {
        rows = Gather(table, ids)
        q, scale, zero = DynamicQuantizeLinear(rows)
        sums = MatMulInteger(q, w, zero)
        real = Cast<to = 1>(sums)
        y = Mul(real, scale)
        shape = Shape(ids)
    }"""
    proto = parse(text, table=floats(9, 16), w=integers(np.int8, 16, 5) // 2)
    proto.graph.input[0].name = proto.graph.node[0].input[1] = proto.graph.node[-1].input[0] = ODD_NAME
    proto.graph.node[0].name, folder = ODD_NAME, site.new_folder()
    load(proto, device="sim").export(folder, **{ODD_NAME: [0, 1, 2], "unused": floats(2)})
    shaders = "".join(path.read_text() for path in folder.glob("*.wgsl"))
    assert "dot4I8Packed" in shaders and "</script>" not in shaders
    site.load(folder)
    inputs = {ODD_NAME: np.array([8, -2, 3]), "unused": floats(2)}
    found = site.run(inputs)
    for name, expected in by_onnxruntime(proto, inputs).items():
        np.testing.assert_allclose(found[name], expected.reshape(-1), rtol=1e-5)


def test_temporaries_share_buffers(site):
    layers = "\n".join(f"p{k} = MatMul(x{k}, w)  x{k + 1} = Softmax(p{k})" for k in range(8))
    proto = parse(f"(float[8, 16] x0) => (float[8, 16] y) {{ {layers}  y = Add(x8, p0) }}", w=floats(16, 16))
    folder = site.new_folder()
    load(proto, device="sim").export(folder, x0=floats(8, 16))
    commands = json.loads((folder / "manifest.json").read_text())["commands"]
    assert len({number for command in commands for number in command["buffers"]}) < 9 <= len(commands)
    site.load(folder)
    for scale in (1, -3):
        inputs = {"x0": floats(8, 16) * scale}
        wanted = by_onnxruntime(proto, inputs)["y"].reshape(-1)
        np.testing.assert_allclose(site.run(inputs)["y"], wanted, rtol=1e-5, atol=1e-5)


def test_a_shape_that_depends_on_data_is_refused(tmp_path):
    model = load(parse("(float[2] x) => (int64[1, ?] y) { y = NonZero(x) }"), device="sim")
    with pytest.raises(UnsupportedError, match=r"(?s)depends on the data.*NonZero"):
        model.export(tmp_path, x=floats(2))
    assert not any(tmp_path.iterdir())
