"""What the training tests share: exporting a model, and training it with netlap."""

import json
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnx.numpy_helper
import torch


def export(model, x, path, dynamic=(0,)):
    """As docs/training.md says to."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        state = {name: value.clone() for name, value in model.state_dict().items()}
        torch.onnx.export(
            model,
            (x,),
            path,
            input_names=["x"],
            output_names=["y"],
            dynamic_axes={"x": {axis: f"axis{axis}" for axis in dynamic}},
            training=torch.onnx.TrainingMode.TRAINING,
            do_constant_folding=False,
            dynamo=False,
        )
    # Tracing runs the model, which moves its running statistics, perhaps before they are written.
    saved = weights_of(path)
    model.load_state_dict(state | {k: torch.tensor(v) for k, v in saved.items() if k in state})
    return path


def weights_of(path):
    return {t.name: onnx.numpy_helper.to_array(t) for t in onnx.load(path).graph.initializer}


def save_data(path, x, target):
    np.savez(path, x=np.asarray(x), target=np.asarray(target))
    return path


def train(netlap, model, data, flags, *more):
    out = Path(data).parent / "trained.onnx"
    done = netlap("train", model, "--data", data, "-o", out, "--json", "-", *flags.split(), *more)
    return SimpleNamespace(**json.loads(done.stdout), path=out, stderr=done.stderr)


def error(found, expected):
    """The relative L2 error over all the tensors of `expected` together."""
    pairs = [(np.asarray(found[k], float), np.asarray(v, float)) for k, v in expected.items()]
    wrong = sum(np.square(a - b).sum() for a, b in pairs)
    return np.sqrt(wrong / sum(np.square(b).sum() for _, b in pairs))
