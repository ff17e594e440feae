"""Run by test_install.py, with the installed wheel: with_torch.py cpu|cuda."""

import sys

import netlap
import numpy as np
import torch
from netlap._arrays import to_array

device = sys.argv[1]
expected = {k: torch.from_numpy(v).to(device) for k, v in np.load("expected.npz").items()}
x = expected["x"]
assert to_array(x, "f32", device == "cuda").data_ptr() == x.data_ptr()

model = netlap.Model("model.onnx", device=device, tune=False)
torch.testing.assert_close(model.run(x)["y"], expected["y"])  # compares the devices too
flipped = x.flip(0).contiguous(memory_format=torch.channels_last).requires_grad_()
torch.testing.assert_close(model.run(flipped)["y"], expected["y"].flip(0))
torch.testing.assert_close(model.run(x.cpu())["y"], expected["y"].cpu())

trainer = netlap.Trainer("model.onnx", device=device, tune=False)
np.testing.assert_allclose(
    trainer.step(x, target=expected["target"]), expected["loss"].item(), 1e-5
)
np.testing.assert_allclose(trainer.gradients()["0.weight"], expected["gradient"].cpu(), atol=1e-5)
print("ok")
