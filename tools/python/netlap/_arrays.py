"""NumPy arrays and PyTorch tensors on their way in and out. PyTorch is never imported here."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ._library import InputError

TYPE_NAMES = {"bool": "bool", "bf16": "bfloat16"} | {
    f"{kind[0]}{bits}": f"{kind}{bits}"
    for kind in ("float", "int", "uint")
    for bits in (8, 16, 32, 64)
}

Empty = Callable[[list[int], str], Any]


def is_torch(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def to_array(value: Any, dtype: str | None, on_gpu: bool) -> Any:
    """Converts to a row-major array of the type, if it is not one. Never rounds floats to ints."""
    wants_float = dtype is not None and "f" in dtype
    if is_torch(value):
        torch = sys.modules["torch"]
        tensor = value.detach() if on_gpu and value.is_cuda else value.detach().cpu()
        if dtype and (wants_float or not tensor.is_floating_point()):
            tensor = tensor.to(getattr(torch, TYPE_NAMES[dtype]))
        tensor = tensor.resolve_neg().contiguous()
        if tensor.is_cuda:
            torch.cuda.current_stream(tensor.device).synchronize()  # netlap has its own stream
        return tensor
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise InputError(f"expected an array of real numbers, found {array.dtype}")
    fits = dtype != "bf16" and (wants_float or array.dtype.kind != "f")
    kind = TYPE_NAMES[dtype] if dtype and fits else array.dtype.newbyteorder("=")
    return np.require(array, kind, ["C_CONTIGUOUS", "ALIGNED"])


def empty_numpy(shape: list[int], dtype: str) -> Any:
    if dtype == "bf16":
        raise InputError("an output is bf16, which NumPy lacks; pass PyTorch tensors")
    return np.empty(shape, TYPE_NAMES[dtype])


def empty_like(arrays: Iterable[Any]) -> Empty:
    """Makes tensors where the PyTorch tensors among `arrays` are, or else NumPy arrays."""
    tensors = sorted(filter(is_torch, arrays), key=lambda tensor: not tensor.is_cuda)
    if not tensors:
        return empty_numpy
    torch = sys.modules["torch"]
    return lambda shape, dtype: tensors[0].new_empty(shape, dtype=getattr(torch, TYPE_NAMES[dtype]))
