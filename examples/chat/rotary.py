"""Rotary position embeddings, and the scalings that stretch them over a longer context than they were trained on."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..pretrained.files import Settings


@dataclass(frozen=True)
class Rotary:
    frequencies: tuple[float, ...]  # radians per position, for each pair of a head's features
    amplitude: float
    positions: int

    def table(self, context: int) -> np.ndarray:
        """For each position, the cosine and sine for each pair. The angles are `f32`, as they were in training."""
        angles = np.arange(context, dtype=np.float32)[:, None] * np.array(self.frequencies, np.float32)
        return np.stack([np.cos(angles), np.sin(angles)], axis=-1) * np.float32(self.amplitude)


def _unscaled(frequencies: np.ndarray, settings: Settings, positions: int) -> Rotary:
    return Rotary(tuple(frequencies.tolist()), 1.0, positions)


def _linear(frequencies: np.ndarray, settings: Settings, positions: int) -> Rotary:
    """Position interpolation: every pair turns more slowly."""
    return _unscaled(frequencies / settings.number("factor"), settings, positions)


def _slowed(frequencies: np.ndarray, share: np.ndarray, factor: float) -> tuple[float, ...]:
    """Each pair is slowed by its share, from 0 to 1, of position interpolation."""
    share = share.clip(0, 1)
    return tuple((frequencies * (1 - share) + frequencies / factor * share).tolist())


def _llama3(frequencies: np.ndarray, settings: Settings, positions: int) -> Rotary:
    """Pairs that made few turns in the original context are slowed, and those that made many are kept."""
    few, many = settings.number("low_freq_factor"), settings.number("high_freq_factor")
    if many <= few:
        raise settings.error("high_freq_factor must be above low_freq_factor")
    turns = frequencies * settings.count("original_max_position_embeddings", positions) / math.tau
    return Rotary(_slowed(frequencies, (many - turns) / (many - few), settings.number("factor")), 1.0, positions)


def _yarn(frequencies: np.ndarray, settings: Settings, positions: int) -> Rotary:
    """YaRN: the same idea with a ramp over the pairs' numbers, and larger scores to make up for flatter attention."""
    original = settings.count("original_max_position_embeddings", positions)
    factor, pairs = settings.number("factor", positions / original), len(frequencies)

    def pair_with(turns: float) -> float:
        return pairs * math.log(original / (turns * math.tau), settings.number("rope_theta"))

    def magnified(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(factor, 1))

    first, last = pair_with(settings.number("beta_fast", 32)), pair_with(settings.number("beta_slow", 1))
    if settings.get("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    amplitude = magnified(1)
    if settings.get("mscale") and settings.get("mscale_all_dim"):
        amplitude = magnified(settings.number("mscale")) / magnified(settings.number("mscale_all_dim"))
    slowed = _slowed(frequencies, (np.arange(pairs) - first) / (last - first or 1e-3), factor)
    return Rotary(slowed, settings.number("attention_factor", amplitude), max(positions, int(original * factor)))


_SCALINGS: dict[str, Callable[[np.ndarray, Settings, int], Rotary]] = {
    "default": _unscaled,
    "linear": _linear,
    "dynamic": _unscaled,  # which starts to scale only beyond `positions`
    "llama3": _llama3,
    "yarn": _yarn,
}


def parse_rotary(config: Settings, features: int, positions: int) -> Rotary:
    """Reads `rope_parameters`, or `rope_theta` and `rope_scaling` as `transformers` wrote them before version 5."""
    scaling = config.section("rope_scaling" if config.get("rope_scaling") else "rope_parameters")
    defaults = {"rope_theta": config.get("rope_theta", 10000), "rope_type": scaling.get("type")}
    settings = Settings(config.values | defaults | scaling.values, config.source)
    settings.choice("partial_rotary_factor", (1,))
    exponents = np.arange(0, features, 2, dtype=np.float32) / np.float32(features)
    frequencies = 1 / np.float32(settings.number("rope_theta")) ** exponents
    return _SCALINGS[settings.choice("rope_type", [*_SCALINGS])](frequencies, settings, positions)
