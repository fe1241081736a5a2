"""The policies' fields that `shoal bench --tune` chose for a device, kept among the cache's tuning records.

A record is JSON: `version`, and `policies`, which has the fields by each policy's name.
"""

import dataclasses
import json
from typing import TypeAlias

from shoal.dsl.target import Target
from shoal.runtime.device.disk_cache import TUNING

RECORD_VERSION = 1

Tuned: TypeAlias = dict[str, dict[str, object]]


def load(target: Target) -> Tuned:
    stored = TUNING.get(_key(target))
    if not stored or (record := json.loads(stored))["version"] != RECORD_VERSION:
        return {}
    return {
        policy: {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
        for policy, fields in record["policies"].items()
    }


def store(target: Target, tuned: Tuned) -> None:
    TUNING.put(_key(target), json.dumps({"version": RECORD_VERSION, "policies": tuned}).encode())


def _key(target: Target) -> str:
    """What tells one model of card from another, and outlasts an update of its driver."""
    kind = target.language, target.kind, target.vendor, target.is_portable, target.is_integrated
    size = target.subgroup_size, target.compute_units, *dataclasses.astuple(target.limits)
    return json.dumps(["policies", *kind, *size])
