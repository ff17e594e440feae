"""Exports a workload's network with seeded weights: export.py NETWORK:infer|train:BATCH OUT.onnx"""

import sys
import warnings
from pathlib import Path

import torch
from workloads import NETWORKS, settle


def export(workload: str, path: Path) -> None:
    name, task, batch = workload.split(":")
    shapes = NETWORKS[name].sample_shapes
    torch.manual_seed(0)
    model = settle(NETWORKS[name].build(), [torch.randn(2, *shape) for shape in shapes])
    names = [f"x{i}" for i in range(len(shapes))]
    train = task == "train"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model,
            tuple(torch.randn(min(int(batch), 2), *shape) for shape in shapes),
            path,
            dynamo=False,
            input_names=names,
            output_names=["y"],
            dynamic_axes={name: {0: "batch"} for name in [*names, "y"]},
            # Evaluation mode would fold the batch norms away.
            training=torch.onnx.TrainingMode.TRAINING if train else torch.onnx.TrainingMode.EVAL,
            do_constant_folding=not train,
        )


if __name__ == "__main__":
    export(sys.argv[1], Path(sys.argv[2]))
