"""Loads the compiled part, and tells it where NVIDIA's wheels keep their libraries."""

import os
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path


def add_nvidia_wheels() -> None:
    """Appends the wheels' library folders to the user's own in NETLAP_LIBRARY_PATH."""
    spec = find_spec("nvidia")
    roots = (spec and spec.submodule_search_locations) or []
    found = [str(folder) for root in roots for folder in sorted(Path(root).glob("*/lib"))]
    own = filter(None, os.environ.get("NETLAP_LIBRARY_PATH", "").split(":"))
    if found:
        os.environ["NETLAP_LIBRARY_PATH"] = ":".join(dict.fromkeys([*own, *found]))


add_nvidia_wheels()
native = import_module("._native", __package__)
InputError = native.InputError
DeviceError = native.DeviceError
