"""Model, Trainer, DeviceTensor and evaluate."""

import json
import math
import os
import threading
from collections.abc import Iterable, Mapping
from typing import Any

from ._arrays import empty_like, empty_numpy, to_array
from ._library import InputError, native

Path = str | os.PathLike[str]


class Session:
    def __init__(self, kind: Any, model: Path, options: dict[str, Any], *further: Any) -> None:
        self._native = kind(os.fsencode(model), to_settings(options), *further)
        self._lock = threading.Lock()
        self._types = dict(self._native.inputs)

    @property
    def device(self) -> str:
        """The name of the GPU or processor."""
        return self._native.device

    @property
    def inputs(self) -> list[str]:
        return list(self._types)

    @property
    def outputs(self) -> list[str]:
        return [name for name, _ in self._native.outputs]

    @property
    def classes(self) -> list[str]:
        """The names that the model holds for its classes, by number; empty if it has none."""
        return self._native.classes

    def _bind(self, given: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
        if len(given) == 1 and isinstance(given[0], Mapping):
            return self._bind((), {**given[0], **named})
        if len(given) > len(self.inputs) or not named.keys().isdisjoint(self.inputs[: len(given)]):
            raise InputError(f"expected one value for each of {', '.join(self.inputs)}")
        return {
            name: to_array(value, self._types.get(name), self._native.on_gpu)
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


def to_settings(options: dict[str, Any]) -> dict[str, list[bytes]]:
    return {name.replace("_", "-"): to_words(value) for name, value in options.items()}


def evaluate(model: Path, data: Path, **options: Any) -> dict[str, Any]:
    """What `netlap eval --json` writes, with its options, as in `precision="fp16", batch=256`."""
    return json.loads(native.evaluate(os.fsencode(model), to_settings({"data": data, **options})))


class DeviceTensor:
    """A tensor in a device's memory, which a Model can hold. It never changes."""

    def __init__(self, tensor: Any, lock: threading.Lock) -> None:
        self._native = tensor
        self._lock = lock

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._native.shape)

    def numpy(self) -> Any:
        """A copy on the host."""
        with self._lock:
            return self._native.download(empty_numpy)


def listed(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


class Model(Session):
    """An .onnx file or a built-in network on a device, for inference.

    The options are those of `netlap run`, as in `device="cuda", precision="fp16", tune=False`.
    `device` may also be another Model, whose DeviceTensors then reach this one on the device.
    `lengths` is "auto", "varying" to plan for any length from the first call on, or "exact".
    Inputs go by position, by name or in a dict.
    """

    def __init__(self, model: Path, *, lengths: str = "auto", **options: Any) -> None:
        beside = options.pop("device") if isinstance(options.get("device"), Model) else None
        super().__init__(native.Inference, model, options, lengths, beside and beside._native)
        self._outputs = self.outputs
        if beside:
            self._lock = beside._lock

    @property
    def plans_made(self) -> int:
        return self._native.plans_made

    @property
    def planning_seconds(self) -> float:
        """The time that making those plans took, tuning included."""
        return self._native.planning_seconds

    def run(self, /, *inputs: Any, **named: Any) -> dict[str, Any]:
        """The outputs by name: PyTorch tensors if an input is one, and else NumPy arrays."""
        return self._step(self._bind(inputs, named), self._outputs, [])

    def step(
        self,
        inputs: Mapping[str, Any],
        outputs: str | Iterable[str] = (),
        keep: str | Iterable[str] = (),
    ) -> dict[str, Any]:
        """Like `run`, but gives only `outputs`, and those in `keep` as DeviceTensors."""
        return self._step(self._bind((inputs,), {}), listed(outputs), listed(keep))

    def _step(self, arrays: dict[str, Any], outputs: list[str], keep: list[str]) -> dict[str, Any]:
        with self._lock:
            results = self._native.step(arrays, outputs, keep, empty_like(arrays.values()))
        return results | {name: DeviceTensor(results[name], self._lock) for name in keep}

    def hold(self, name: str, value: Any) -> None:
        """Keeps an input on the device, for every later call that does not give it."""
        if isinstance(value, DeviceTensor):
            if value._lock is self._lock:
                with self._lock:
                    return self._native.hold_kept(name, value._native)
            value = value.numpy()
        with self._lock:
            self._native.hold(name, self._bind((), {name: value})[name])

    def carry(self, output: str, name: str) -> None:
        """After each later call, the input `name` holds what `output` came to."""
        with self._lock:
            self._native.carry(output, name)

    def held(self, name: str) -> DeviceTensor:
        """A copy of what an input holds now."""
        with self._lock:
            return DeviceTensor(self._native.held(name), self._lock)

    def release(self, name: str | None = None) -> None:
        """Ends the holding and carrying of one input, or of all."""
        with self._lock:
            if name is None:
                self._native.release_all()
            else:
                self._native.release(name)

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
    `classes` gives the model a head for that many classes, or for a list of names, which `save`
    then writes too.
    """

    def __init__(
        self, model: Path, *, classes: int | Iterable[str] | None = None, **options: Any
    ) -> None:
        if isinstance(classes, str):
            raise InputError("classes must be a number or a list of names")
        given = [*map(str, classes)] if isinstance(classes, Iterable) else classes
        super().__init__(native.Training, model, options, given)

    def step(self, /, *inputs: Any, **named: Any) -> float:
        """Trains on the model's inputs and `target=`, and returns the loss before the update."""
        with self._lock:
            return self._native.step(self._bind(inputs, named))

    def evaluate(self, /, *inputs: Any, **named: Any) -> dict[str, Any]:
        """The `loss` and `accuracy` of such a batch in inference mode. Changes nothing."""
        with self._lock:
            return self._native.evaluate(self._bind(inputs, named))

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
