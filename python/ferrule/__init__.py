"""Ferrule compiles an ONNX model into an engine for a GPU or a CPU.

    engine = ferrule.build("model.onnx", precision="fp16")
    outputs = engine.run({"input": array})

Failures raise `Error`. Notices go to the logger "ferrule".
"""

import importlib.util
import os

from ferrule import _core
from ferrule._context import Context
from ferrule._core import Error
from ferrule._engine import Engine, Input, Output, build, load
from ferrule._profiles import Comparison, Profile, Report, compare, load_profile, profile, report
from ferrule._scope import super_kernel

__all__ = [
    "Comparison",
    "Context",
    "Engine",
    "Error",
    "Input",
    "Output",
    "Profile",
    "Report",
    "build",
    "compare",
    "load",
    "load_profile",
    "profile",
    "report",
    "super_kernel",
]
__version__ = _core.version


def _add_nvrtc_folders() -> None:
    """NVIDIA's wheels keep their libraries off the loader's path."""
    wheels = importlib.util.find_spec("nvidia")
    for root in (wheels and wheels.submodule_search_locations) or ():
        _core.add_library_folder(os.path.join(root, "cu13", "lib"))


_add_nvrtc_folders()
