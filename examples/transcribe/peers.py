"""The same model in `transformers`, for the benchmark and the tests' references. Transcribing doesn't use this."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from transformers import AutoModelForSpeechSeq2Seq, GenerationConfig, WhisperFeatureExtractor
from transformers.utils import logging

from ..pretrained.peers import DEVICE, in_transformers
from ..pretrained.tensors import Tensors
from .spectrogram import HOP, SAMPLE_RATE


class PeerWhisper:
    def __init__(
        self, settings: Mapping[str, object], generation: Mapping[str, object], tensors: Tensors, precision: str
    ) -> None:
        self.model = in_transformers(AutoModelForSpeechSeq2Seq, settings, tensors, precision)
        self.model.generation_config = GenerationConfig(**generation)
        self._extractor = WhisperFeatureExtractor(self.model.config.num_mel_bins)
        logging.set_verbosity_error()  # or `generate` warns at every call, about settings that it passes to itself

    def features(self, samples: np.ndarray) -> torch.Tensor:
        """The log-mel spectrogram, padded to a window if it is shorter."""
        length = max(len(samples), 2 * self.model.config.max_source_positions * HOP)
        features = self._extractor(samples, sampling_rate=SAMPLE_RATE, max_length=length, device=DEVICE).input_features
        return torch.as_tensor(np.array(features)).to(DEVICE, self.model.dtype)

    @torch.no_grad()
    def logits(self, samples: np.ndarray, tokens: Sequence[int]) -> np.ndarray:
        """Those of the token after these, for a recording of at most a window."""
        output = self.model(self.features(samples), decoder_input_ids=torch.tensor([tokens], device=DEVICE))
        return output.logits[0, -1].float().cpu().numpy()

    def tokens(self, samples: np.ndarray, **options: object) -> list[int]:
        """The greedy tokens after the prompt, by `generate` with those options."""
        return self.model.generate(self.features(samples), **options)[0].tolist()
