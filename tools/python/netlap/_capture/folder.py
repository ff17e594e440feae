"""Writes a capture: ONNX's test-data layout, the other numbers, and the manifest."""

import contextlib
import json
import math
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import onnx
from safetensors.torch import save_file
from torch import Tensor

from .calls import Call
from .export import Export, raw_bytes
from .reference import Numbers

FORMAT = 1
MANIFEST = "capture.json"
DATA_SET = "test_data_set_0"
WEIGHTS = "model.onnx.data"
KINDS = ("activations", "gradients", "updated")
OWN_FILES = (MANIFEST, DATA_SET, "model.onnx", WEIGHTS, *(f"{k}.safetensors" for k in KINDS))
LARGEST_PROTOBUF = 1 << 30


@contextlib.contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """An empty folder whose content replaces an earlier capture only once it is complete."""
    if not (folder / MANIFEST).exists() and any((folder / name).exists() for name in OWN_FILES):
        raise FileExistsError(f"{folder} holds a model or data that is not a capture's")
    folder.mkdir(parents=True, exist_ok=True)
    stage = Path(mkdtemp(prefix=".capture-", dir=folder))
    try:
        yield stage
        # safetensors and ONNX make some files private, whatever the umask says.
        for file in stage.iterdir():
            if file.is_file():
                shutil.copymode(stage / MANIFEST, file)
        # A manifest that says nothing marks the folder as ours but unfinished.
        (folder / MANIFEST).write_text("{}")
        for name in reversed(OWN_FILES):
            if (folder / name).is_dir():
                shutil.rmtree(folder / name)
            if (stage / name).exists():
                os.replace(stage / name, folder / name)
            else:
                (folder / name).unlink(missing_ok=True)
    finally:
        shutil.rmtree(stage)


def write_tensor(path: Path, declared: onnx.ValueInfoProto, tensor: Tensor) -> None:
    kind, raw = declared.type.tensor_type.elem_type, raw_bytes(tensor)
    proto = onnx.TensorProto(name=declared.name, data_type=kind, dims=tensor.shape, raw_data=raw)
    path.write_bytes(proto.SerializeToString())


def write_model(folder: Path, export: Export, numbers: Numbers) -> None:
    graph = export.model.graph
    (folder / DATA_SET).mkdir()
    for i, (declared, tensor) in enumerate(zip(graph.input, export.inputs)):
        write_tensor(folder / DATA_SET / f"input_{i}.pb", declared, tensor)
    for i, (declared, tensor) in enumerate(zip(graph.output, numbers.outputs)):
        write_tensor(
            folder / DATA_SET / f"output_{i}.pb", declared, tensor.to(export.output_types[i])
        )
    large = sum(len(weight.raw_data) for weight in graph.initializer) > LARGEST_PROTOBUF
    onnx.save(export.model, folder / "model.onnx", save_as_external_data=large, location=WEIGHTS)


def spread(tensor: Tensor, other: Tensor | None) -> float:
    """The root mean square of the difference; 0 if there is none to be had."""
    if other is None or other.shape != tensor.shape:
        return 0.0
    value = float((tensor.double() - other.double()).square().mean().sqrt())
    return value if math.isfinite(value) else 0.0


def write_numbers(
    folder: Path, export: Export, numbers: Numbers, nudged: Numbers
) -> dict[str, Any]:
    """Returns the manifest's lists of them."""
    weights = {weight.name for weight in export.model.graph.initializer}
    gradients = {name: value for name, value in numbers.gradients.items() if name in weights}
    updated = {name: value for name, value in numbers.updated.items() if name in weights}
    activations = {export.values[call]: value for call, value in numbers.activations.items()}
    for kind, tensors in zip(KINDS, (activations, gradients, updated)):
        if tensors:
            save_file(tensors, folder / f"{kind}.safetensors")

    def activation(call: Call) -> dict[str, Any]:
        noise = spread(numbers.activations[call], nudged.activations.get(call))
        name, step = export.values[call], numbers.steps[call]
        return {"name": name, "module": call.module, "step": step, "noise": noise}

    def weight(name: str, own: dict[str, Tensor], other: dict[str, Tensor]) -> dict[str, Any]:
        module = name.partition(".parametrizations.")[0] if ".parametrizations." in name else None
        noise = spread(own[name], other.get(name))
        return {"name": name, "module": module or name.rpartition(".")[0], "noise": noise}

    outputs = zip(export.model.graph.output, numbers.outputs, nudged.outputs)
    return {
        "outputs": [{"name": out.name, "noise": spread(own, other)} for out, own, other in outputs],
        "activations": [activation(call) for call in numbers.activations],
        "gradients": [weight(name, numbers.gradients, nudged.gradients) for name in gradients],
        "updated": [weight(name, numbers.changes, nudged.changes) for name in updated],
    }


def write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    (folder / MANIFEST).write_text(json.dumps({"format": FORMAT, **manifest}, indent=1) + "\n")
