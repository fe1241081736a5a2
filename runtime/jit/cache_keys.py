"""What every key of a stored kernel starts with: all that a compilation depends on, and no guard watches."""

import functools
import os
import sys

import numpy as np

from shoal.dsl.front.fingerprints import fingerprint
from shoal.dsl.target import Target
from shoal.runtime.device.source_stamp import source_stamp

FORMAT_VERSION = 1


def key_prefix(target: Target) -> str | None:
    """The start of every key, or None if this target's kernels aren't stored: the simulator needs the IR's body."""
    if target.kind == "sim" or target.has("interprets_ir") or os.environ.get("SHOAL_KERNEL_CACHE") == "0":
        return None
    return _prefix(target)


@functools.cache
def _prefix(target: Target) -> str | None:
    stamp = source_stamp()
    return stamp and fingerprint(FORMAT_VERSION, stamp, sys.version, sys.flags.optimize, np.__version__, target)
