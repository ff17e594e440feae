"""Writes the small models and inputs of the manual's examples into the current folder."""

from collections import OrderedDict

import numpy as np
import torch
from torch import Tensor, nn


def four_products(second_gain: float, third_gain: float) -> nn.Module:
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for name, gain in [("embed", 1), ("scores", second_gain), ("scale", third_gain), ("head", 1)]:
        layers[name] = nn.Linear(64, 64, bias=False)
        layers[name].weight.data *= gain
        if name != "head":
            layers[f"{name}_relu"] = nn.ReLU()
    return nn.Sequential(layers)


class Extend(nn.Module):
    """Adds a mask to past and new values, as a decoder does."""

    def forward(self, past: Tensor, new: Tensor, mask: Tensor) -> Tensor:
        return torch.cat([past, new], 1) + mask


def export(model: nn.Module, name: str, *inputs: Tensor, **options: object) -> None:
    torch.onnx.export(model.eval(), inputs, f"{name}.onnx", dynamo=False, **options)


def main() -> None:
    torch.manual_seed(0)
    x = 3 * torch.randn(8, 64)
    np.savez("x.npz", x=x.numpy())
    export(four_products(1e5, 1e-4), "large", x, input_names=["x"])
    export(four_products(1e-4, 1e-4), "small", x, input_names=["x"])
    export(nn.Sequential(nn.Linear(512, 512)).double(), "double", torch.randn(64, 512).double())
    export(nn.Sequential(nn.Embedding(50_000, 256)), "lookup", torch.zeros(1, 128).long())

    frames = torch.randn(1, 4, 100)
    np.save("frames.npy", frames.numpy())
    vocoder = nn.Sequential(nn.ConvTranspose1d(4, 1, 160, 160), nn.Tanh(), nn.Flatten())
    export(vocoder, "vocoder", frames, output_names=["audio"])

    axes = {"past": {1: "before"}, "new": {1: "length"}, "mask": {1: "before + length"}}
    parts = [torch.zeros(1, length) for length in (3, 2, 5)]
    export(Extend(), "extend", *parts, input_names=list(axes), dynamic_axes=axes)


if __name__ == "__main__":
    main()
