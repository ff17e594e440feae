"""Run by test_install.py, with the installed wheel and NumPy alone."""

import unittest

import netlap
import numpy as np
from numpy.testing import assert_allclose

raises = unittest.TestCase().assertRaisesRegex
expected = np.load("expected.npz")
x = expected["x"]

model = netlap.Model("model.onnx", tune=False, threads=1)
assert (model.inputs, model.outputs) == (["x"], ["y"])
first = model.run(x)["y"]
for given in (x.astype(">f8"), np.asfortranarray(x), x.tolist(), np.broadcast_to(x, x.shape)):
    assert_allclose(model.run(x=given)["y"], expected["y"], atol=1e-5)
assert_allclose(model.run({"x": x[::-1]})["y"], expected["y"][::-1], atol=1e-5)
assert_allclose(model.run(x[:2])["y"], expected["y"][:2], atol=1e-5)
assert_allclose(first, expected["y"], atol=1e-5)  # later runs leave a result alone

profile = model.profile(x, warmup=0, duration=0)
assert profile["batch"] == 6 and "Conv" in [op["op"] for op in profile["ops"]]
assert profile["settings"] == {"tune": "off"}
flagged = netlap.Model("model.onnx", deterministic=True, tune_all=False, precision=None)
assert flagged.profile(x, warmup=0, duration=0)["settings"] == {"deterministic": "true"}

trainer = netlap.Trainer("model.onnx", loss="cross-entropy", lr=0.1, deterministic=True)
assert_allclose(trainer.step(x, target=expected["target"]), expected["loss"], rtol=1e-5)
assert_allclose(trainer.gradients()["0.weight"], expected["gradient"], atol=1e-5)
assert trainer.step(x, target=expected["target"]) < expected["loss"]
trainer.save("from_python.onnx")
assert not np.allclose(netlap.Model("from_python.onnx").run(x)["y"], first)
trainer.save("kept.onnx", keep_mode=True)
assert netlap.Model("kept.onnx").run(x)["y"].shape == first.shape
assert trainer.parameters()["3.bias"].shape == (5,)

np.savez("labelled.npz", x=x, labels=expected["target"])
accuracy = np.mean(expected["y"].argmax(1) == expected["target"])
for found in (
    netlap.evaluate("model.onnx", "labelled.npz", target="labels", batch=4, tune=False),
    netlap.Trainer("model.onnx", tune=False).evaluate(x, target=expected["target"]),
):
    assert_allclose([found["loss"], found["accuracy"]], [expected["loss"], accuracy], rtol=1e-5)
pets = netlap.Trainer("model.onnx", classes=["cat", "dog"], tune=False)
pets.step(x, target=expected["target"] % 2)
pets.save("pets.onnx")
assert (model.classes, netlap.Model("pets.onnx").classes) == ([], ["cat", "dog"])
assert netlap.Trainer("pets.onnx", classes=7).parameters()["3.bias"].shape == (7,)

with raises(netlap.InputError, 'evaluate has no option "lr"'):
    netlap.evaluate("model.onnx", "labelled.npz", lr=0.1)
with raises(netlap.InputError, "x"):
    model.run(image=x)
with raises(netlap.InputError, "real numbers"):
    model.run(x.astype(complex))
with raises(netlap.InputError, "missing.onnx"):
    netlap.Model("missing.onnx")
with raises(ValueError, "precision"):
    netlap.Model("model.onnx", percision="fp16")
with raises(netlap.InputError, 'lr: expected a number of at least 0, found "-1"'):
    netlap.Trainer("model.onnx", lr=-1)
with raises(netlap.InputError, 'Model has no option "lr"'):
    netlap.Model("model.onnx", lr=0.1)
with raises(ModuleNotFoundError, "needs torch"):
    netlap.capture(None, x, "capture")
print("ok")
