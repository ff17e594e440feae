"""Runs, trains and times ONNX models, and captures PyTorch's for `netlap replay`.

Each name is imported when it is first used: only `capture` needs PyTorch, and it alone does not
need the compiled part.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._capture import capture
    from ._library import DeviceError, InputError
    from ._sessions import DeviceTensor, Model, Trainer, evaluate

__all__ = ["DeviceError", "DeviceTensor", "InputError", "Model", "Trainer", "capture", "evaluate"]

_HOMES = {
    "capture": "._capture",
    "DeviceError": "._library",
    "DeviceTensor": "._sessions",
    "evaluate": "._sessions",
    "InputError": "._library",
    "Model": "._sessions",
    "Trainer": "._sessions",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'netlap' has no attribute {name!r}")
    try:
        return getattr(import_module(_HOMES[name], __name__), name)
    except ModuleNotFoundError as error:
        if name != "capture":
            raise
        message = (
            f"netlap.capture needs {error.name}: pip install torch onnx onnxscript safetensors"
        )
        raise ModuleNotFoundError(message, name=error.name) from error


def __dir__() -> list[str]:
    return __all__
