"""Real files beside onnxruntime: MiniLM from the hub, and whatever torch exports. `make test-onnx` runs them."""

import os
import warnings

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from support.onnx_models import by_onnxruntime, check, floats, op_types

from shoal.onnx import load

pytestmark = pytest.mark.skipif(not os.environ.get("SHOAL_TEST_THOROUGH"), reason="`make test-onnx` runs it")

IDS = np.random.default_rng(0).integers(0, 99, (2, 7))
TOKENS = {"input_ids": IDS, "attention_mask": (np.arange(7) < [[7], [5]]).astype(np.int64)}
SENTENCES = TOKENS | {"input_ids": IDS + 2000, "token_type_ids": 0 * IDS}
IMAGES = {"pixel_values": floats(2, 3, 32, 32)}
SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}
EXPORTED = {
    "ResNetForImageClassification": ({"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 2]}, IMAGES),
    "ViTForImageClassification": (SMALL | {"image_size": 32, "patch_size": 8}, IMAGES),
    "LlamaForCausalLM": (SMALL | {"vocab_size": 99, "num_key_value_heads": 2, "use_cache": False}, TOKENS),
}


@pytest.fixture
def real_device(shoal_device):
    if shoal_device.backend == "sim":
        pytest.skip("the simulator would take an hour")


def test_minilm(real_device):
    fused = op_types(check(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), 3, **SENTENCES))
    assert [fused.count(f"shoal.{name}") for name in ("Linear", "Norm", "Attention")] == [24, 13, 6]


def test_quantised_minilm(real_device):
    """One activation that rounds the other way changes all later ones, so the vectors agree only in direction."""
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    (found,), (expected,) = load(path)(**SENTENCES).values(), by_onnxruntime(path, SENTENCES).values()
    assert (
        (found * expected).sum(-1) / np.linalg.norm(found, axis=-1) / np.linalg.norm(expected, axis=-1)
    ).min() > 0.98


@pytest.mark.parametrize("name", EXPORTED)
def test_what_torch_exports(shoal_device, tmp_path, name):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    (settings, inputs), kind, path = EXPORTED[name], getattr(transformers, name), str(tmp_path / "model.onnx")

    class Logits(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = kind(kind.config_class(**settings))

        def forward(self, *given):
            return self.inner(**dict(zip(inputs, given, strict=True))).logits

    torch.manual_seed(0)
    examples, axes = tuple(map(torch.tensor, inputs.values())), {name: {0: "batch"} for name in inputs}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(Logits().eval(), examples, path, input_names=[*inputs], dynamic_axes=axes, dynamo=False)
    check(path, 3, **inputs)
    check(path, **{name: data[1:] for name, data in inputs.items()})
