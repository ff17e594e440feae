"""Model and Trainer."""

import json
import math
import os
import threading
from collections.abc import Mapping
from typing import Any

from ._arrays import empty_like, empty_numpy, to_array
from ._library import InputError, native

Path = str | os.PathLike[str]


class Session:
    def __init__(self, kind: Any, model: Path, options: dict[str, Any]) -> None:
        settings = {name.replace("_", "-"): to_words(value) for name, value in options.items()}
        self._native = kind(os.fsencode(model), settings)
        self._lock = threading.Lock()

    @property
    def device(self) -> str:
        """The name of the GPU or processor."""
        return self._native.device

    @property
    def inputs(self) -> list[str]:
        return [name for name, _ in self._native.inputs]

    @property
    def outputs(self) -> list[str]:
        return [name for name, _ in self._native.outputs]

    def _bind(self, given: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
        if len(given) == 1 and isinstance(given[0], Mapping):
            return self._bind((), {**given[0], **named})
        if len(given) > len(self.inputs) or not named.keys().isdisjoint(self.inputs[: len(given)]):
            raise InputError(f"expected one value for each of {', '.join(self.inputs)}")
        types = dict(self._native.inputs)
        return {
            name: to_array(value, types.get(name), self._native.on_gpu)
            for name, value in (dict(zip(self.inputs, given)) | named).items()
        }


def to_words(value: Any) -> list[bytes]:
    """A keyword argument's values as text, which is what every option is parsed from."""
    if value is None:
        return []
    if isinstance(value, list):
        return [word for item in value for word in to_words(item)]
    if isinstance(value, bool):
        return [b"on" if value else b"off"]
    return [os.fsencode(value if isinstance(value, os.PathLike) else str(value))]


class Model(Session):
    """An .onnx file or a built-in network on a device, for inference.

    The options are those of `netlap run`, as in `device="cuda", precision="fp16", tune=False`.
    Inputs go by position, by name or in a dict.
    """

    def __init__(self, model: Path, **options: Any) -> None:
        super().__init__(native.Inference, model, options)

    def run(self, /, *inputs: Any, **named: Any) -> dict[str, Any]:
        """The outputs by name: PyTorch tensors if an input is one, and else NumPy arrays."""
        arrays = self._bind(inputs, named)
        with self._lock:
            return self._native.run(arrays, empty_like(arrays.values()))

    def profile(
        self, /, *inputs: Any, warmup: float = 0.5, duration: float = 1.0, **named: Any
    ) -> dict[str, Any]:
        """What `netlap profile --json` writes."""
        if not (0 <= warmup < math.inf and 0 <= duration < math.inf):
            raise InputError("warmup and duration must be seconds, at least 0")
        with self._lock:
            return json.loads(self._native.profile(self._bind(inputs, named), warmup, duration))


class Trainer(Session):
    """An .onnx file or a built-in network on a device, for training.

    The options are those of `netlap train`, as in `loss="mse", optimizer="adam", lr=1e-3`.
    """

    def __init__(self, model: Path, **options: Any) -> None:
        super().__init__(native.Training, model, options)

    def step(self, /, *inputs: Any, **named: Any) -> float:
        """Trains on the model's inputs and `target=`, and returns the loss before the update."""
        with self._lock:
            return self._native.step(self._bind(inputs, named))

    def set_learning_rate(self, rate: float) -> None:
        with self._lock:
            self._native.set_learning_rate(rate)

    def parameters(self) -> dict[str, Any]:
        """NumPy copies of the weights and running statistics."""
        with self._lock:
            return self._native.parameters(empty_numpy)

    def gradients(self) -> dict[str, Any]:
        """NumPy copies, from the last step."""
        with self._lock:
            return self._native.gradients(empty_numpy)

    def save(self, path: Path, *, keep_mode: bool = False) -> None:
        """Writes the ONNX model with its current weights, ready for inference.

        With `keep_mode`, a model that came in training mode stays in it.
        """
        with self._lock:
            self._native.save(os.fsencode(path), bool(keep_mode))
