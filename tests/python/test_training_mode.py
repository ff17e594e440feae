"""A trained file is ready for inference in any runtime, and trains again as its original does."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn
from torchvision.ops import StochasticDepth
from training import export, save_data, train, weights_of

X = np.random.default_rng(0).normal(1, 2, (8, 4)).astype(np.float32)
WEIGHTS = """float[4] s = {1, 2, 3, 4}, float[4] b = {0, 1, 0, 1},
    float[4] m = {1, 0, 2, 0}, float[4] v = {4, 1, 9, 1}"""
NORM = "BatchNormalization<momentum = 0.8, training_mode = 1>"
TRUE = "Constant<value = bool {1}>()"


def model(opset, body, initializers="", inputs="", outputs="", functions=""):
    header = f'opset_import: ["": {opset}, "own": 1]'
    functions = functions.replace("FUNCTION", f'<domain: "own", {header}>')
    return f"""<ir_version: 8, {header}> g (float[n,4] x{inputs}) => (float[n,4] y{outputs})
        <{WEIGHTS}{initializers}> {{ {body} }} {functions}"""


MODELS = {
    **{
        f"five outputs in opset {opset}": model(
            opset, "h, m1, v1, m2, v2 = BatchNormalization(x, s, b, m, v) y = Dropout(h)"
        )
        for opset in (7, 9, 13)
    },
    **{
        f"constant flag in opset {opset}": model(
            opset, f'h, m1, v1 = {NORM}(x, s, b, m, v) t = {TRUE} y, mask = Dropout(h, "", t)'
        )
        for opset in (14, 15, 22)
    },
    "statistics that are read": model(
        15,
        f"y, m1, v1 = {NORM}(x, s, b, m, v) deviation = Sqrt(v1)",
        outputs=", float[4] m1, float[4] deviation",
    ),
    "initializer flag": model(
        12,
        "h = BatchNormalization(x, s, b, m, v) y = Dropout(h, r, t)",
        ", float r = {0.25}, bool t = {1}",
    ),
    "computed flag": model(
        17,
        """h = BatchNormalization(x, s, b, m, v)
        c = Cast<to = 9>(off) t = Not(c) y = Dropout(h, r, t)""",
        ", float r = {0.25}, int64 off = {0}",
    ),
    "subgraph that shares its flag": model(
        17,
        f"""y = If(t) <
            then_branch = a () => (float[n,4] p) {{
                h, m1, v1 = {NORM}(x, s, b, m, v) p = Dropout(h, r, t) }},
            else_branch = e () => (float[n,4] q) {{ q = Identity(x) }}>""",
        ", float r = {0.25}, bool t = {1}",
    ),
    "functions": model(
        17,
        f"t = {TRUE} y = own.Block<mode = 1>(x, s, b, m, v, t)",
        functions="""FUNCTION Block<mode>(x, s, b, m, v, t) => (y) {
                h, m1, v1 = BatchNormalization<training_mode: int = @mode>(x, s, b, m, v)
                y = own.Drop(h, t) }
            FUNCTION Drop(x, t) => (y) { y = Dropout(x, "", t) }""",
    ),
}


def saved(text, folder):
    onnx.save(onnx.parser.parse_model(text), folder / "model.onnx")
    return folder / "model.onnx", save_data(folder / "data.npz", X, X[::-1])


def infer(path, x, **others):
    return onnxruntime.InferenceSession(path).run(None, {"x": x, **others})


def retrained(netlap, path, data, flags):
    """The losses and weights after training a file, which is left as it is."""
    run = train(netlap, path.rename(path.with_name("again.onnx")), data, flags)
    return run.losses, {k: v.tolist() for k, v in weights_of(run.path).items() if v.ndim > 0}


@pytest.mark.parametrize("name", MODELS)
def test_the_trained_file_infers_and_trains_again(netlap, tmp_path, name):
    path, data = saved(MODELS[name], tmp_path)
    flags = "--device cpu --loss mse --lr 0.05 --batch 8 --epochs 3 --no-shuffle"
    assert "is in training mode" in netlap("run", path, "--device=cpu", "--batch=2").stderr
    kept = train(netlap, path, data, flags + " --keep-mode").path.rename(tmp_path / "kept.onnx")
    assert onnx.load(kept).graph.node == onnx.load(path).graph.node

    trained = train(netlap, path, data, flags).path
    onnx.checker.check_model(trained, full_check=True)
    w = weights_of(trained)
    expected = (X - w["m"]) / np.sqrt(w["v"] + 1e-5) * w["s"] + w["b"]
    y, *statistics = infer(trained, X)
    np.testing.assert_allclose(y, expected, atol=1e-5)
    if statistics:
        np.testing.assert_allclose(statistics, [w["m"], np.sqrt(w["v"])], rtol=1e-6)
    done = netlap("run", trained, "--inputs", data, "-o", tmp_path / "y.npz", "--device=cpu")
    assert "training mode" not in done.stderr
    np.testing.assert_allclose(np.load(tmp_path / "y.npz")["y"], expected, atol=1e-5)
    assert retrained(netlap, trained, data, flags) == retrained(netlap, kept, data, flags)


def test_old_opsets_get_is_test(netlap, tmp_path):
    text = model(
        6, "h = BatchNormalization<is_test = 0>(x, s, b, m, v) y = Dropout<is_test = 0>(h)"
    )
    trained = train(netlap, *saved(text, tmp_path), "--device cpu --loss mse").path
    onnx.checker.check_model(trained)
    nodes = onnx.load(trained).graph.node
    assert [(a.name, a.i) for node in nodes for a in node.attribute if a.name == "is_test"] == 2 * [
        ("is_test", 1)
    ]


def test_a_dropout_that_the_caller_switches_is_left_alone(netlap, tmp_path):
    body = (
        "h = Mul(x, s) any = ReduceMax<keepdims = 0>(on) t = Cast<to = 9>(any) y = Dropout(h, r, t)"
    )
    path, data = saved(model(13, body, ", float r = {0.5}", ", float[n] on"), tmp_path)
    np.savez(data, x=X, on=np.ones(8), target=X)
    assert not json.loads(netlap("inspect", path, "--json=-").stdout)["training_mode"]
    trained = train(netlap, path, data, "--device cpu --loss mse").path
    assert onnx.load(trained).graph.node == onnx.load(path).graph.node


def test_other_random_nodes_are_pointed_out(netlap, tmp_path):
    text = model(17, "h = Mul(x, s) e = RandomNormalLike(h) y = Add(h, e)")
    said = train(netlap, *saved(text, tmp_path), "--device cpu --loss mse").stderr
    assert "still draws random numbers, in RandomNormalLike" in said


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def test_a_fine_tuned_file_gets_the_accuracy_that_training_reported(netlap, device, tmp_path):
    torch.manual_seed(0)
    network = nn.Sequential(
        *(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU()),
        Residual(nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8), StochasticDepth(0.3, "row")),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.3), nn.Linear(8, 3)),
    )
    target = torch.arange(48) % 3
    x = torch.randn(48, 3, 6, 6) + torch.eye(3)[target][..., None, None]
    path = export(network, x, tmp_path / "model.onnx")
    data = save_data(tmp_path / "data.npz", x, target)
    quick = {"run": [], "inspect": [], "profile": ["--warmup=0", "--duration=0"]}
    for command, options in quick.items():
        done = netlap(command, path, "--device=cpu", "--batch=2", "--json=-", *options)
        assert "is in training mode: batch norm" in done.stderr
        assert command == "profile" or json.loads(done.stdout)["training_mode"]

    flags = f"--device {device} --deterministic --optimizer adam --lr 0.03 --batch 16 --epochs 10"
    run = train(netlap, path, data, flags + " --validation", data)
    assert "training mode" not in run.stderr and "random" not in run.stderr
    onnx.checker.check_model(run.path, full_check=True)
    one_by_one = np.concatenate([infer(run.path, image[None])[0] for image in x[:4].numpy()])
    (y,) = infer(run.path, x.numpy())
    np.testing.assert_allclose(one_by_one, y[:4], atol=1e-5)
    network.load_state_dict({k: torch.tensor(v) for k, v in weights_of(run.path).items()}, False)
    np.testing.assert_allclose(y, network.eval()(x).detach(), atol=1e-4)
    assert run.epochs[-1]["validation_accuracy"] == np.mean(y.argmax(1) == target.numpy()) > 0.9
    loss = nn.functional.cross_entropy(torch.tensor(y), target).item()
    assert run.epochs[-1]["validation_loss"] == pytest.approx(loss, rel=1e-3)

    trained = run.path.rename(tmp_path / "inference.onnx")
    kept = train(netlap, path, data, flags + " --keep-mode").path
    assert retrained(netlap, kept, data, flags) == retrained(netlap, trained, data, flags)


def test_quantising_measures_its_error_in_inference_mode(result, tmp_path):
    """With each batch's statistics, the outputs would differ by about their own size."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(32, 32), nn.BatchNorm1d(32), nn.Dropout(), nn.Linear(32, 32))
    x = torch.randn(64, 32) + 2
    np.savez(tmp_path / "data.npz", x=x)
    given = [
        export(model, x, tmp_path / "model.onnx"),
        "--data",
        tmp_path / "data.npz",
        "--device",
        "cpu",
    ]
    assert 0 < result("quantize", *given, "-o", tmp_path / "int8.onnx")["output_error"] < 0.05
    runs = result("compare", *given, "--precision", "fp32,int8", "--warmup", 0, "--duration", 0)[
        "runs"
    ]
    assert 0 < runs[1]["output_error"] < 0.05
