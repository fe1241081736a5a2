"""The browsers' GPUs that an export is built for, and the optional features that its shaders may use."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from shoal.backends.workarounds.detection import BROWSER_QUIRKS
from shoal.dsl.target import Target

# Most browsers run on an integrated GPU, whose tiles also suit a large one tolerably.
PLAIN = Target("wgsl", traits=BROWSER_QUIRKS, is_integrated=True).portable()
# Widest first. 32 is the least on NVIDIA's, AMD's and Apple's GPUs, and 4 is the least that WebGPU allows.
WITH_SUBGROUPS = tuple(
    replace(
        PLAIN,
        features=frozenset({"subgroups"}),
        traits=PLAIN.traits | {"unpinned_subgroups", "wider_subgroups"},
        subgroup_size=width,
    )
    for width in (32, 4)
)

GPUS = (*WITH_SUBGROUPS, PLAIN)
# A browser without a GPU may emulate one on the CPU, which runs a GPU's large tiles several times too slowly.
SOFTWARE = replace(WITH_SUBGROUPS[-1], kind="software")


class Option(NamedTuple):
    """A feature that changes only a shader's text."""

    features: frozenset[str]
    traits: frozenset[str]
    marker: str  # in the text of a shader that uses it


OPTIONS = {
    "dot": Option(frozenset({"int8_dot"}), frozenset(), "dot4I8Packed("),
    "f16": Option(frozenset({"f16"}), frozenset({"exact_half_conversions"}), "enable f16;"),
}


def with_options(target: Target, names: Iterable[str]) -> Target:
    for features, traits, _ in map(OPTIONS.__getitem__, names):
        target = replace(target, features=target.features | features, traits=target.traits | traits)
    return target
