"""Attention gives PyTorch's values and gradients, also in rows that a mask hides entirely."""

import json
import math

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from onnx import numpy_helper
from torch import nn
from training import error, export, save_data, train, weights_of

LOWEST = torch.finfo(torch.float32).min
TOLERANCES = {"fp32": 1e-4, "fp16": 4e-3, "bf16": 3e-2}
BATCH, HEADS, SIZE = 3, 2, 32
RATE = 4096


def scores(q, k):
    return q @ k.transpose(-1, -2) / math.sqrt(SIZE)


def future(length):
    return torch.arange(length)[:, None] < torch.arange(length)


def left_padding(length):
    """1 for a padded position: none, a third, and all of a sequence."""
    return (torch.arange(length) < torch.tensor([[0], [length // 3], [length]])).float()


def hidden(padded):
    return (padded > 0) | future(padded.shape[-1])


def adding(number):
    return lambda q, k, v, padded: (scores(q, k) + hidden(padded).float() * number).softmax(-1) @ v


def filling(number):
    return lambda q, k, v, padded: scores(q, k).masked_fill(hidden(padded), number).softmax(-1) @ v


def padding_alone(q, k, v, padded):
    return (scores(q, k) + padded * LOWEST).softmax(-1) @ v


def constant_mask(q, k, v, padded):
    mask = hidden(left_padding(int(q.shape[2]))[:, None, None]).numpy() * np.float32(LOWEST)
    return (scores(q, k) + torch.tensor(mask)).softmax(-1) @ v


def two_masks_added(q, k, v, padded):
    return (scores(q, k) + future(q.shape[2]).float() * LOWEST + padded * LOWEST).softmax(-1) @ v


def filled_then_added(q, k, v, padded):
    filled = scores(q, k).masked_fill(future(q.shape[2]), LOWEST)
    return (filled + padded * LOWEST).softmax(-1) @ v


def safe_softmax(q, k, v, padded):
    return F.scaled_dot_product_attention(q, k, v, ~hidden(padded))


FORMS = {
    "add_1e4": adding(-1e4),
    "add_1e9": adding(-1e9),
    "add_lowest": adding(LOWEST),
    "fill_1e9": filling(-1e9),
    "fill_lowest": filling(LOWEST),
    "padding_alone": padding_alone,
    "constant_mask": constant_mask,
    "two_masks_added": two_masks_added,
    "filled_then_added": filled_then_added,
    "safe_softmax": safe_softmax,
}


class Attentions(nn.Module):
    """Each form has its own queries, keys and values as parameters."""

    def __init__(self, forms, length):
        super().__init__()
        torch.manual_seed(0)
        self.forms = forms
        for name in forms:
            for part in "qkv":
                values = torch.randn(BATCH, HEADS, length, SIZE)
                self.register_parameter(f"{name}_{part}", nn.Parameter(values))

    def forward(self, x):
        zero = x.min()  # it keeps netlap from folding the products as constants
        results = [
            form(*(getattr(self, f"{name}_{part}") + zero for part in "qkv"), x[:, None, None])
            for name, form in self.forms.items()
        ]
        return torch.stack(results, 1)


def run(netlap, path, x, *options):
    np.savez(path.parent / "x.npz", x=x)
    netlap("run", path, "--inputs", path.parent / "x.npz", "-o", path.parent / "y.npz", *options)
    return np.load(path.parent / "y.npz")["y"]


def expect_like_pytorch(netlap, model, path, x, device, precision, pins=()):
    options = ["--device", device, "--precision", precision, "--tune", "off", *pins]
    y = model(x)
    found = run(netlap, path, x, *options)
    errors = {
        name: error({0: found[:, i]}, {0: y[:, i].detach()}) for i, name in enumerate(model.forms)
    }
    target = torch.randn_like(y)
    F.mse_loss(y, target).backward()
    data = save_data(path.parent / "data.npz", x, target)
    flags = f"--loss mse --lr {RATE} --steps 1 --loss-scale 4096"
    after = weights_of(train(netlap, path, data, flags, *options).path)
    for name, weight in model.named_parameters():
        errors[name] = error({0: (weight.detach().numpy() - after[name]) / RATE}, {0: weight.grad})
    limit = TOLERANCES[precision]
    assert {name: value for name, value in errors.items() if not value < limit} == {}


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("keys", [64, 128, 192])
def test_left_padding_under_a_causal_mask(netlap, device, tmp_path, keys, precision):
    model, x = Attentions(FORMS, keys), left_padding(keys)
    path = export(model, x, tmp_path / "model.onnx", dynamic=())
    expect_like_pytorch(netlap, model, path, x, device, precision)
    assert netlap("inspect", path, "--graph").stdout.count("= Attention(") == len(FORMS)


def profile_on_the_gpu(netlap, path, precision, *options):
    flags = f"--device=cuda --precision={precision} --warmup=0 --duration=0 --json=-"
    return json.loads(netlap("profile", path, *flags.split(), *options).stdout)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("keys", [64, 128, 192])
def test_left_padding_on_our_own_kernels(netlap, tmp_path, keys, precision):
    """Without tuning or a pin, cuDNN's kernels run."""
    model, x = Attentions(FORMS, keys), left_padding(keys)
    path = export(model, x, tmp_path / "model.onnx", dynamic=())
    record = profile_on_the_gpu(netlap, path, precision, "--tune=off")
    if record["hardware"]["compute_capability"] != 90:
        pytest.skip("wgmma-flash needs a Hopper card")
    pins = [f"--pin={op['name']}=wgmma-flash" for op in record["ops"] if op["op"] == "Attention"]
    ops = profile_on_the_gpu(netlap, path, precision, "--tune=off", "--train", *pins)["ops"]
    engines = [op["engine"] for op in ops if op["op"] in ("Attention", "AttentionGrad")]
    assert engines == ["wgmma-flash"] * 2 * len(FORMS)
    expect_like_pytorch(netlap, model, path, x, "cuda", precision, pins)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_masked_attention_stays_on_fused_kernels(netlap, tmp_path, precision):
    path = export(Attentions(FORMS, 64), left_padding(64), tmp_path / "model.onnx", dynamic=())
    ops = profile_on_the_gpu(netlap, path, precision, "--train")["ops"]
    for kind in ("Attention", "AttentionGrad"):
        engines = [op["engine"] for op in ops if op["op"] == kind]
        assert len(engines) == len(FORMS)
        assert all(engine.startswith(("cudnn", "wgmma-flash")) for engine in engines)


@pytest.mark.gpu
@pytest.mark.parametrize("keys", [64, 192])
def test_rows_of_very_low_scores(netlap, tmp_path, keys):
    """All are near -100, for which some versions of cuDNN give NaN gradients at these lengths."""
    forms = {
        "masked": safe_softmax,
        "unmasked": lambda q, k, v, padded: F.scaled_dot_product_attention(q, k, v),
    }
    model, x = Attentions(forms, keys), left_padding(keys)
    for name in forms:
        getattr(model, f"{name}_q").data[..., 0] = 512
        getattr(model, f"{name}_k").data[..., 0] = -1.125
    path = export(model, x, tmp_path / "model.onnx", dynamic=())
    expect_like_pytorch(netlap, model, path, x, "cuda", "fp16")


def test_a_safe_softmax_that_is_not_recognised(netlap, device, tmp_path):
    def form(q, k, v, padded):
        masked = scores(q, k).masked_fill(hidden(padded), -math.inf)
        if not torch.onnx.is_in_onnx_export():
            return torch._safe_softmax(masked, -1).square() @ v
        weights = (scores(q, k) + torch.where(hidden(padded), -math.inf, 0.0)).softmax(-1)
        return torch.where(weights.isnan(), 0.0, weights).square() @ v

    model, x = Attentions({"squared": form}, 12), left_padding(12)
    path = export(model, x, tmp_path / "model.onnx", dynamic=())
    expect_like_pytorch(netlap, model, path, x, device, "fp32")


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("opset", [23, 24])
def test_the_onnx_operator(netlap, device, tmp_path, opset, precision):
    model, x = Attentions({"a": safe_softmax}, 64), left_padding(64)
    shape = f"{BATCH},1,{HEADS},64,{SIZE}"
    proto = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": {opset}]>
        g (float[{BATCH},64] x) => (float[{shape}] y) {{
            half = Constant <value_float = 0.5> ()
            size = Constant <value_ints = [{BATCH}, 1, 1, 64]> ()
            square = Constant <value_ints = [64, 64]> ()
            one = Constant <value_ints = [1]> ()
            real = Less(x, half)
            row = Reshape(real, size)
            mask = Expand(row, square)
            zero = ReduceMin <keepdims = 0> (x)
            q = Add(a_q, zero)
            a = Attention <is_causal = 1> (q, a_k, a_v, mask)
            y = Unsqueeze(a, one)
        }}""")
    for name, weight in model.named_parameters():
        proto.graph.initializer.append(numpy_helper.from_array(weight.detach().numpy(), name))
    onnx.save(proto, path := tmp_path / "model.onnx")
    expect_like_pytorch(netlap, model, path, x, device, precision)
    assert "= Attention(" in netlap("inspect", path, "--graph").stdout


@pytest.mark.parametrize("precision", TOLERANCES)
def test_nan_appears_only_where_pytorch_has_it(netlap, device, tmp_path, precision):
    forms = {
        "finite": filling(-1e9),
        "infinite": filling(-math.inf),
        "causal": lambda q, k, v, _: scores(q, k).masked_fill(future(64), -math.inf).softmax(-1)
        @ v,
    }
    model, x = Attentions(forms, 64), left_padding(64)
    for name in forms:
        keys = getattr(model, f"{name}_k").data
        keys[1, 0, 2, 5] = keys[0, 1, 50, 0] = math.nan  # padding, and a key that 14 queries see
    path = export(model, x, tmp_path / "model.onnx", dynamic=())
    found = run(netlap, path, x, "--device", device, "--precision", precision)
    np.testing.assert_allclose(found, model(x).detach(), atol=TOLERANCES[precision])


def test_a_filler_replaces_scores_that_it_would_not_absorb(netlap, device, tmp_path):
    for dtype, size in [(torch.float32, 30), (torch.float64, 1)]:
        model = Attentions({"a": filling(-1e9)}, 12).to(dtype)
        model.a_q.data *= size
        x = left_padding(12).to(dtype)
        path = export(model, x, tmp_path / "model.onnx", dynamic=())
        np.testing.assert_allclose(
            run(netlap, path, x, "--device", device), model(x).detach(), atol=1e-4
        )
