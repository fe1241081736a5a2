"""Finds NVIDIA's OpenCL driver where nothing registers it.

Containers and cloud images often have the library, but not the ICD file that names it to the loader.
"""

import ctypes
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

NVIDIA_LIBRARY = "libnvidia-opencl.so.1"
_VENDORS = "OCL_ICD_VENDORS"  # every loader reads this, which isn't so of OCL_ICD_FILENAMES


@contextmanager
def registering_nvidia() -> Iterator[None]:
    """Shows the loader a copy of its folder of ICD files, with one more. It reads them once, at its first call."""
    chosen = os.environ.get(_VENDORS)
    folder = Path(chosen or os.environ.get("OPENCL_VENDOR_PATH") or "/etc/OpenCL/vendors")
    names_one_driver = bool(chosen) and not folder.is_dir()
    if sys.platform != "linux" or names_one_driver or not _is_installed():
        yield
        return
    registered = [*folder.glob("*.icd")]
    if not chosen:  # conda's loader looks here instead
        registered += Path(sys.prefix, "etc/OpenCL/vendors").glob("*.icd")
    if "nvidia" in " ".join([os.environ.get("OCL_ICD_FILENAMES", ""), *(path.name for path in registered)]):
        yield
        return
    with tempfile.TemporaryDirectory(prefix="shoal-icd-") as extended:
        for path in registered:
            with suppress(OSError):  # the loader, too, passes over a file that it can't read
                shutil.copyfile(path, Path(extended, path.name))
        Path(extended, "nvidia.icd").write_text(f"{NVIDIA_LIBRARY}\n", encoding="ascii")
        os.environ[_VENDORS] = extended
        try:
            yield
        finally:
            del os.environ[_VENDORS]
            os.environ.update({} if chosen is None else {_VENDORS: chosen})


def _is_installed() -> bool:
    try:
        ctypes.CDLL(NVIDIA_LIBRARY)
    except OSError:
        return False
    return True
