"""Exports a workload's network with seeded weights: export.py NETWORK:infer|train:BATCH OUT.onnx"""

import sys
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn
from workloads import network_named, settle


def seeded_model(name: str) -> nn.Module:
    torch.manual_seed(0)
    return settle(network_named(name).build(), network_named(name).inputs(2))


def export_model(model: nn.Module, inputs: list[Tensor], train: bool, path: Path) -> None:
    names = [f"x{i}" for i in range(len(inputs))]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model,
            tuple(inputs),
            path,
            dynamo=False,
            input_names=names,
            output_names=["y"],
            dynamic_axes={name: {0: "batch"} for name in names} | {"y": {0: "rows"}},
            # Evaluation mode would fold the batch norms away.
            training=torch.onnx.TrainingMode.TRAINING if train else torch.onnx.TrainingMode.EVAL,
            do_constant_folding=not train,
        )


def export(workload: str, path: Path) -> None:
    name, task, batch = workload.split(":")
    model = seeded_model(name)
    export_model(model, network_named(name).inputs(min(int(batch), 2)), task == "train", path)


if __name__ == "__main__":
    export(sys.argv[1], Path(sys.argv[2]))
