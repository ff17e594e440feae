"""Checks netlap's tuned FP16 results at full size: accuracy.py NETWORK:infer|train:BATCH

The reference is PyTorch in true FP32. It compares the outputs of an inference workload, and all the
gradients of a training one, by their relative L2 error. Dropout is off. Prints a line of JSON, and
fails if netlap's error is more than 1.5 times that of PyTorch's own FP16.
"""

import argparse
import copy
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from export import export_model, seeded_model
from gpu_peer import PROGRAM
from safetensors.torch import load_file
from torch import Tensor, nn
from turns import lock_the_gpu
from workloads import network_named

ALLOWED_RATIO = 1.5
LOSS_SCALE = 128

Results = dict[str, Tensor]


class RowsBySample(nn.Module):
    """Logits [batch * rows, classes] as [batch, rows, classes], which a data set can label."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Tensor) -> Tensor:
        logits: Tensor = self.model(*inputs)
        return logits.reshape(inputs[0].shape[0], -1, logits.shape[-1])


class Check:
    def __init__(self, workload: str, device: str) -> None:
        name, task, batch = workload.split(":")
        self.network, self.trains, self.device = network_named(name), task == "train", device
        self.model = seeded_model(name)
        for module in self.model.modules():
            if isinstance(module, nn.Dropout):
                module.p = 0
        self.inputs = self.network.inputs(int(batch))
        self.target = self.random_target() if self.trains else torch.empty(0)

    def random_target(self) -> Tensor:
        batch = len(self.inputs[0])
        with torch.no_grad():
            rows, *rest = self.model(*(x[:1] for x in self.inputs)).shape
        if not self.network.classifies:
            return torch.rand(batch, *rest)
        if rows == 1:
            return torch.randint(rest[0], (batch,))
        self.model = RowsBySample(self.model)
        return torch.randint(rest[0], (batch, rows))

    def in_pytorch(self, fp16: bool) -> Results:
        """FP16 is as in pytorch_peer.py: autocast for training, and a converted model otherwise."""
        model = copy.deepcopy(self.model).to(self.device).train(self.trains)
        inputs = [x.to(self.device) for x in self.inputs]
        if not self.trains:
            if fp16:
                model, inputs = (
                    model.half(),
                    [x.half() if x.is_floating_point() else x for x in inputs],
                )
            with torch.no_grad():
                return {"y": model(*inputs).float().cpu()}
        target = self.target.to(self.device)
        with torch.autocast(self.device, torch.float16, enabled=fp16):
            y = model(*inputs)
            if self.network.classifies:
                loss = F.cross_entropy(y.flatten(0, -2), target.flatten())
            else:
                loss = F.mse_loss(y, target)
        (loss * LOSS_SCALE).backward()
        return {
            name: parameter.grad.cpu() / LOSS_SCALE
            for name, parameter in model.named_parameters()
            if parameter.grad is not None
        }

    def in_netlap(self, folder: Path) -> Results:
        model, data = folder / "model.onnx", folder / "data.npz"
        export_model(copy.deepcopy(self.model), [x[:2] for x in self.inputs], self.trains, model)
        arrays = {f"x{i}": x.numpy() for i, x in enumerate(self.inputs)}
        if self.trains:
            arrays["target"] = self.target.numpy()
        np.savez(data, allow_pickle=False, **arrays)

        def netlap(*arguments: object) -> None:
            command = [PROGRAM, *map(str, arguments), "--precision=fp16", f"--device={self.device}"]
            subprocess.run(command, check=True, stdout=sys.stderr)

        if not self.trains:
            netlap("run", model, "--inputs", data, "-o", folder / "y.safetensors")
            return load_file(folder / "y.safetensors")
        loss = "cross-entropy" if self.network.classifies else "mse"
        netlap(
            *("train", model, "--data", data, "--batch", len(self.target), "--steps=1"),
            *("--loss", loss, "--loss-scale", LOSS_SCALE, "--optimizer=sgd", "--momentum=0.9"),
            *("--checkpoint", folder),
        )
        # After one step, the momentum is the gradient.
        state = load_file(folder / "checkpoint.safetensors")
        prefix = "netlap.momentum."
        return {name.removeprefix(prefix): state[name] for name in state if name.startswith(prefix)}


def relative_error(actual: Results, expected: Results) -> float:
    """Over all tensors together. One that is missing counts as zeros."""
    error = total = 0.0
    for name, value in expected.items():
        error += float((actual.get(name, torch.zeros(())) - value).double().square().sum())
        total += float(value.double().square().sum())
    return float((error / total) ** 0.5)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload")
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False

    check = Check(arguments.workload, arguments.device)
    with tempfile.TemporaryDirectory() as folder:
        ours = check.in_netlap(Path(folder))
        with lock_the_gpu():  # others may be timing
            expected, theirs = check.in_pytorch(fp16=False), check.in_pytorch(fp16=True)
            torch.cuda.empty_cache()
        errors = {
            "netlap_error": relative_error(ours, expected),
            "pytorch_error": relative_error(theirs, expected),
        }
    print(json.dumps({"workload": arguments.workload} | errors))
    return 0 if errors["netlap_error"] <= ALLOWED_RATIO * errors["pytorch_error"] else 1


if __name__ == "__main__":
    sys.exit(main())
