"""The same model in torch, for the benchmark and the reference outputs. The chat itself doesn't use this."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch.nn import functional
from transformers import AutoModelForCausalLM, PreTrainedModel

from ..pretrained.peers import in_transformers
from ..pretrained.tensors import Tensors
from .checkpoint import Config

_BURST = 16


def causal_model(settings: Mapping[str, object], tensors: Tensors, precision: str) -> PreTrainedModel:
    return in_transformers(AutoModelForCausalLM, settings, tensors, precision)


@torch.no_grad()
def eager_logits(model: PreTrainedModel, tokens: Sequence[int]) -> np.ndarray:
    """The logits of the token after these."""
    return model(torch.tensor([tokens], device=model.device), logits_to_keep=1).logits[0, -1].float().cpu().numpy()


@torch.no_grad()
def eager_tokens(model: PreTrainedModel, prompt: Sequence[int]) -> Iterator[int]:
    """Greedy decoding with the model's own cache, and without the extra work of `generate`."""
    tokens, cache = torch.tensor([prompt], device=model.device), None
    name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"  # by release
    while True:
        output = model(tokens, use_cache=True, logits_to_keep=1, **{name: cache})
        tokens, cache = output.logits[:, -1:].argmax(-1), output[name]
        yield int(tokens)


class Graphed:
    """Greedy decoding as one CUDA graph for each token, with joined projections and a static cache of `context`."""

    def __init__(self, model: PreTrainedModel, config: Config, context: int) -> None:
        self._model, self._config = model, config
        like = {"device": model.device, "dtype": model.dtype}
        self._token, self._position = (torch.zeros(1, dtype=torch.long, device=model.device) for _ in range(2))
        self._places = torch.arange(context, device=model.device)
        self._caches = torch.zeros(config.layers, 2, 1, config.key_heads, context, config.features, **like)
        cos, sin = model.model.rotary_emb(torch.zeros(1, **like), self._places[None])
        self._cos, self._sin = cos[0], sin[0].clone()
        self._sin[:, : config.features // 2] *= -1
        self._joined = [
            (
                torch.cat([getattr(layer.self_attn, f"{name}_proj").weight.detach() for name in "qkv"]),
                torch.cat([layer.mlp.gate_proj.weight.detach(), layer.mlp.up_proj.weight.detach()]),
            )
            for layer in model.model.layers
        ]
        self._step()
        self._advance = self._step
        if model.device.type == "cuda":
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                self._step()
            self._advance = graph.replay

    @torch.no_grad()
    def _step(self) -> None:
        config, body, position = self._config, self._model.model, self._position
        heads, key_heads, features = config.heads, config.key_heads, config.features

        def normalized(x: torch.Tensor, norm: torch.nn.Module) -> torch.Tensor:
            return functional.rms_norm(x, (config.hidden,), norm.weight, config.eps)

        x, cos, sin = body.embed_tokens(self._token), self._cos[position], self._sin[position]
        mask = torch.where(self._places <= position, 0.0, -torch.inf).to(x.dtype).view(1, 1, 1, -1)
        for layer, (query_key_value, gate_and_up), cache in zip(body.layers, self._joined, self._caches, strict=True):
            rows = functional.linear(normalized(x, layer.input_layernorm), query_key_value).view(-1, features)
            turning = rows[: heads + key_heads]
            torch.addcmul(turning * cos, turning.roll(features // 2, -1), sin, out=turning)
            cache.index_copy_(3, position, rows[heads:].view(2, 1, key_heads, 1, features))
            queries = rows[:heads].view(1, key_heads, heads // key_heads, features)
            attended = functional.scaled_dot_product_attention(queries, cache[0], cache[1], mask)
            x.addmm_(attended.reshape(1, -1), layer.self_attn.o_proj.weight.T)
            gate, up = functional.linear(normalized(x, layer.post_attention_layernorm), gate_and_up).chunk(2, -1)
            x.addmm_(functional.silu(gate) * up, layer.mlp.down_proj.weight.T)
        self._logits = self._model.lm_head(normalized(x, body.norm))
        torch.argmax(self._logits, -1, out=self._token)
        position += 1

    def logits(self) -> np.ndarray:
        return self._logits[0].float().cpu().numpy()

    def tokens(self, prompt: Sequence[int], count: int) -> Iterator[int]:
        """Yields tokens. After the first, they are read back in bursts, as Shoal's are."""
        self._position.zero_()
        for token in prompt:
            self._token.fill_(token)
            self._advance()
        yield int(self._token)
        for done in range(1, count, _BURST):
            burst = []
            for _ in range(min(_BURST, count - done)):
                self._advance()
                burst.append(self._token.clone())
            yield from torch.cat(burst).tolist()
