"""Exports a workload's network with seeded weights: export.py NETWORK:infer|train:BATCH OUT.onnx"""

import sys
import warnings
from pathlib import Path

import torch
from workloads import NETWORKS, settle


def export(workload: str, path: Path) -> None:
    name, task, batch = workload.split(":")
    network = NETWORKS[name]
    torch.manual_seed(0)
    model = settle(network.build(), network.inputs(2))
    inputs = network.inputs(min(int(batch), 2))
    names = [f"x{i}" for i in range(len(inputs))]
    train = task == "train"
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


if __name__ == "__main__":
    export(sys.argv[1], Path(sys.argv[2]))
