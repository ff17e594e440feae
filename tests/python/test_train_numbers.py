"""Training gives PyTorch's numbers."""

import copy
import math

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
import torchvision
from safetensors.numpy import load_file
from torch import nn
from training import error, export, save_data, train, weights_of


def small_network(outputs=5):
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1, bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(8, 8, 3),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32, 16),
        nn.LayerNorm(16),
        nn.GELU(),
        nn.Linear(16, outputs),
    )


def floats_of(model):
    state = model.state_dict().items()
    return {k: v.detach().cpu().clone().numpy() for k, v in state if v.is_floating_point()}


def changes(after, before):
    return {name: np.asarray(after[name], float) - value for name, value in before.items()}


def train_in_pytorch(model, x, target, loss=F.cross_entropy, optimizer=torch.optim.SGD, **options):
    """Two epochs in batches of 8."""
    factor = options.pop("factor", lambda step: 1)
    clip = options.pop("clip", math.inf)
    accumulate = options.pop("accumulate", 1)
    updater = optimizer([p for p in model.parameters() if p.requires_grad], **options)
    schedule = torch.optim.lr_scheduler.LambdaLR(updater, factor)
    losses = []
    for inputs, wanted in 2 * list(zip(x.split(8), target.split(8), strict=True)):
        value = loss(model(inputs), wanted)
        losses.append(value.item())
        (value / accumulate).backward()
        if len(losses) % accumulate == 0:
            nn.utils.clip_grad_norm_(model.parameters(), clip)
            updater.step()
            updater.zero_grad()
            schedule.step()
    return losses


RECIPES = {
    "--lr 0.1": {"lr": 0.1},
    "--lr 0.05 --momentum 0.9 --nesterov --weight-decay 0.1 --clip-norm 0.5 --accumulate 2": {
        "lr": 0.05,
        "momentum": 0.9,
        "nesterov": True,
        "weight_decay": 0.1,
        "clip": 0.5,
        "accumulate": 2,
    },
    "--optimizer=adam --weight-decay=.1 --label-smoothing=.2 --schedule=cosine --warmup-steps=2": {
        "optimizer": torch.optim.Adam,
        "weight_decay": 0.1,
        "loss": lambda y, t: F.cross_entropy(y, t, label_smoothing=0.2),
        "factor": lambda s: (s + 1) / 2 if s < 2 else (1 + math.cos(math.pi * (s - 2) / 4)) / 2,
    },
    "--optimizer adamw --lr 0.01 --loss mse --schedule step --step-size 2 --gamma 0.5": {
        "optimizer": torch.optim.AdamW,
        "lr": 0.01,
        "loss": F.mse_loss,
        "factor": lambda s: 0.5 ** (s // 2),
    },
    "--lr 0.1 --loss l1 --freeze-bn": {"lr": 0.1, "loss": F.l1_loss},
    "--lr 0.1 --loss bce --freeze ^0": {"lr": 0.1, "loss": F.binary_cross_entropy_with_logits},
    "--lr 0.1 --loss output:y": {"lr": 0.1, "loss": lambda y, t: y.mean()},
}


@pytest.mark.parametrize("flags", RECIPES)
def test_losses_and_optimizers_with_a_short_last_batch(netlap, device, tmp_path, flags):
    torch.manual_seed(0)
    model = small_network()
    if "output:" in flags:
        # Outputs of both signs cancel in their mean, which then has too few digits to compare.
        nn.init.constant_(model[-1].bias, -1)
    x = torch.randn(21, 3, 8, 8)
    target = torch.rand(21, 5) if "--loss" in flags else torch.randint(5, (21,))
    if "--loss" not in flags:
        target[3] = -100
    path = export(model, x, tmp_path / "model.onnx")
    data = save_data(tmp_path / "data.npz", x, target)
    before = floats_of(model)
    model[1].train("--freeze-bn" not in flags)
    model[0].requires_grad_("--freeze " not in flags)

    losses = train_in_pytorch(model, x, target, **RECIPES[flags])
    common = f"--device {device} --batch 8 --epochs 2 --no-shuffle --tune off "
    run = train(netlap, path, data, common + flags)

    assert run.losses == pytest.approx(losses, rel=1e-4)
    assert [epoch["samples"] for epoch in run.epochs] == [21, 21]
    assert run.epochs[1]["loss"] == pytest.approx(np.dot(losses[3:], [8, 8, 5]) / 21, rel=1e-4)
    found = changes(weights_of(run.path), before)
    for name, change in changes(floats_of(model), before).items():
        assert np.linalg.norm(found[name] - change) <= 1e-3 * np.linalg.norm(change), name
    (y,) = onnxruntime.InferenceSession(run.path).run(None, {"x": x.numpy()})
    assert y == pytest.approx(model.eval()(x).detach().numpy(), abs=1e-4)


def test_validation_uses_running_statistics_and_no_dropout(netlap, device, tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(*small_network(), nn.Dropout(0.5))
    x, target = torch.randn(21, 3, 8, 8), torch.randint(5, (21,))
    path = export(model, x, tmp_path / "model.onnx")
    data = save_data(tmp_path / "data.npz", x, target)
    flags = f"--device {device} --batch 8 --lr 0.1 --tune off --validation"
    run = train(netlap, path, data, flags, data)
    trained = {name: torch.tensor(value) for name, value in weights_of(run.path).items()}
    model.load_state_dict(trained, strict=False)
    y = model.eval()(x)
    assert run.epochs[0]["validation_loss"] == pytest.approx(
        F.cross_entropy(y, target).item(), 1e-4
    )
    assert run.epochs[0]["validation_accuracy"] == (y.argmax(1) == target).sum().item() / 21


def test_a_fixed_batch_size_fills_the_last_batch_without_counting_the_fill(netlap, tmp_path):
    torch.manual_seed(0)
    model = nn.Linear(4, 3)
    x, target = torch.randn(21, 4), torch.randn(21, 3)
    path = export(model, x[:8], tmp_path / "model.onnx", dynamic=())
    losses = train_in_pytorch(model, x, target, F.mse_loss, lr=0.1)
    data = save_data(tmp_path / "data.npz", x.double(), target)
    run = train(netlap, path, data, "--device cpu --epochs 2 --no-shuffle --loss mse --lr 0.1")
    assert run.losses == pytest.approx(losses, rel=1e-5)


class Sequence(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(7, 16)
        self.qkv = nn.Linear(16, 48)
        self.lstm = nn.LSTM(16, 8, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(16, 16, batch_first=True)

    def forward(self, tokens):
        x = self.embedding(tokens)
        q, k, v = self.qkv(x).reshape(-1, 6, 3, 2, 8).permute(2, 0, 3, 1, 4)
        x = x + F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        return self.gru(self.lstm(x)[0])[0] @ self.embedding.weight.T


def test_attention_recurrent_layers_and_tied_embeddings(netlap, device, tmp_path):
    torch.manual_seed(0)
    model = Sequence()
    x, target = torch.randint(7, (16, 6)), torch.randint(7, (16, 6))
    path = export(model, x[:8], tmp_path / "model.onnx", dynamic=())
    before = floats_of(model)
    losses = train_in_pytorch(model, x, target, lambda y, t: F.cross_entropy(y.mT, t), lr=0.5)
    data = save_data(tmp_path / "data.npz", x, target)
    run = train(
        netlap, path, data, f"--device {device} --epochs 2 --no-shuffle --lr 0.5 --tune off"
    )
    assert run.losses == pytest.approx(losses, rel=1e-4)
    assert error(changes(weights_of(run.path), before), changes(floats_of(model), before)) < 1e-4


LOSS_SCALE = 64
LOW_TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}


def three_steps(model, x, target, device, precision):
    """The first gradients and what three steps change."""
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    dtype = torch.float64 if precision == "fp64" else torch.float32
    model = copy.deepcopy(model).to(device, dtype)
    before = floats_of(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    gradients = {}
    for _ in range(3):
        optimizer.zero_grad()
        with torch.autocast(device, LOW_TYPES.get(precision), enabled=precision in LOW_TYPES):
            loss = F.cross_entropy(model(x.to(device, dtype)), target.to(device))
        (loss * LOSS_SCALE).backward()
        for name, parameter in model.named_parameters():
            parameter.grad /= LOSS_SCALE
            gradients.setdefault(name, parameter.grad.cpu().clone().numpy())
        optimizer.step()
    after = floats_of(model)
    return gradients, changes(after, {name: before[name] for name in gradients})


def three_steps_in_netlap(netlap, folder, path, model, x, target, flags):
    data = save_data(folder / "data.npz", x, target)
    flags += f" --momentum 0.9 --loss-scale {LOSS_SCALE} --batch {len(x)} --no-shuffle --tune off"
    train(netlap, path, data, flags + " --steps 1 --checkpoint", folder)
    # After one step, SGD's momentum is the gradient.
    state = load_file(folder / "checkpoint.safetensors")
    gradients = {name: state[f"netlap.momentum.{name}"] for name, _ in model.named_parameters()}
    run = train(netlap, path, data, flags + " --steps 3")
    return gradients, changes(weights_of(run.path), floats_of(model))


def expect_within_three_times_pytorch(netlap, folder, model, x, device, precision):
    target = torch.arange(len(x)) % 5
    path = export(model, x, folder / "model.onnx")
    exact = three_steps(model, x, target, device, "fp64")
    peer = three_steps(model, x, target, device, precision)
    flags = f"--device {device} --precision {precision}"
    found = three_steps_in_netlap(netlap, folder, path, model, x, target, flags)
    for what, ours, theirs, truth in zip(("gradients", "steps"), found, peer, exact, strict=True):
        print(f"{precision} {what}: {error(ours, truth):.2e}, PyTorch {error(theirs, truth):.2e}")
        assert error(ours, truth) <= 3 * error(theirs, truth) < 1, what


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_mixed_precision(netlap, device, tmp_path, precision):
    torch.manual_seed(0)
    x = torch.randn(64, 3, 8, 8)
    expect_within_three_times_pytorch(netlap, tmp_path, small_network(), x, device, precision)


def resnet50():
    torch.manual_seed(0)
    model = torchvision.models.resnet50()
    # With unit scales an untrained ResNet-50 is chaotic, and in 16 bits any gradient would pass.
    for name, parameter in model.named_parameters():
        if name.endswith("bn3.weight"):
            nn.init.uniform_(parameter, 0.02, 0.1)
    return model


def smooth(resnet):
    """Replaces the layers whose gradient jumps.

    Of a small batch's three million ReLU inputs, one or two lie within FP32 rounding of zero,
    whatever the seed. Which side they land on depends on the order of the sums, so on the processor
    and the thread count, and each wrong side costs 5 to 500 times all other rounding together, in
    PyTorch as in netlap. Comparing the two errors would then compare luck.
    """
    resnet.maxpool = nn.AvgPool2d(3, stride=2, padding=1)
    for block in list(resnet.modules()):
        if hasattr(block, "relu"):
            block.relu = nn.SiLU()


@pytest.mark.parametrize(
    ("device", "precision"),
    [("cpu", "fp32")]
    + [pytest.param("cuda", p, marks=pytest.mark.gpu) for p in ("fp32", "tf32", "fp16", "bf16")],
)
def test_resnet50(netlap, tmp_path, device, precision):
    model = resnet50()
    if device == "cpu":
        smooth(model)
    x = torch.randn(*((4, 3, 64, 64) if device == "cpu" else (16, 3, 128, 128)))
    expect_within_three_times_pytorch(netlap, tmp_path, model, x, device, precision)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_resnet50_with_convolutions_joined_to_their_norms(netlap, tmp_path, precision):
    """From about this size, the first two stages take their statistics from Gram matrices."""
    x = torch.randn(128, 3, 160, 160)
    expect_within_three_times_pytorch(netlap, tmp_path, resnet50(), x, "cuda", precision)


def test_resnet50_as_it_is_in_fp64(netlap, tmp_path):
    """No ReLU input lies within FP64 rounding of zero, so this needs no smoothing."""
    model = resnet50().double()
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.eps = float(np.float32(layer.eps))  # ONNX holds attributes in FP32
    x, target = torch.randn(4, 3, 64, 64, dtype=torch.float64), torch.arange(4)
    path = export(model, x, tmp_path / "model.onnx")
    exact = three_steps(model, x, target, "cpu", "fp64")
    found = three_steps_in_netlap(netlap, tmp_path, path, model, x, target, "--device cpu")
    for ours, truth in zip(found, exact, strict=True):
        assert error(ours, truth) < 1e-10
