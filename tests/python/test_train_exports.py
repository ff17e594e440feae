"""Which initializers of a file are one parameter, which are trained, and what the user is told."""

import copy
import re

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from onnx import numpy_helper
from onnx_cases import parse
from torch import nn
from training import export, save_data, train, weights_of

pytestmark = pytest.mark.filterwarnings("ignore")

ONE_STEP = "--device cpu --loss mse --lr 0.5 --steps 1"


def default_export(model, x, path):
    torch.onnx.export(model.eval(), (x,), path, input_names=["x"], dynamo=False)
    return path


def written(path, text, **initializers):
    model = parse(text)
    for name, value in initializers.items():
        model.graph.initializer.append(numpy_helper.from_array(np.float32(value), name))
    onnx.save(model, path)
    return path


def stepped(model, x, target):
    F.mse_loss(model(x), target).backward()
    return {name: (p - 0.5 * p.grad).detach().numpy() for name, p in model.named_parameters()}


class EqualAtFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(4))
        self.offset = nn.Parameter(torch.ones(4))
        self.first = nn.Linear(4, 4)
        self.second = copy.deepcopy(self.first)

    def forward(self, x):
        return self.second(self.first(x * self.gain).tanh()) + self.offset


def test_parameters_that_the_exporter_merged_are_trained_apart(netlap, tmp_path):
    torch.manual_seed(0)
    model, x, target = EqualAtFirst(), torch.randn(3, 4), torch.randn(3, 4)
    path = default_export(model, x, tmp_path / "model.onnx")
    assert len(weights_of(path)) == 3
    run = train(netlap, path, save_data(tmp_path / "data.npz", x, target), ONE_STEP)
    found, expected = weights_of(run.path), stepped(model, x, target)
    assert set(found) == set(expected)
    for name, value in expected.items():
        assert found[name] == pytest.approx(value, abs=1e-6), name
    assert "export" not in run.stderr


@pytest.mark.parametrize(
    ("producer", "nodes"),
    [
        ("", "u = Identity(w)  a = Add(x, w)  y = Mul(a, u)"),
        ("pytorch", "a = Add(x, w)  u = Identity(w)  y = Mul(a, u)"),
        ("pytorch", "[node_clone] u = Identity(w)  a = Add(x, w)  y = Mul(a, u)"),
    ],
)
def test_any_other_identity_is_a_second_use(netlap, tmp_path, producer, nodes):
    text = f"g (float[1,2] x) => (float[1,2] y) {{ {nodes} }}"
    model = onnx.load(path := written(tmp_path / "model.onnx", text, w=[1, 2]))
    model.producer_name = producer
    onnx.save(model, path)
    data = save_data(
        tmp_path / "data.npz", np.ones((1, 2), np.float32), np.zeros((1, 2), np.float32)
    )
    trained = weights_of(train(netlap, path, data, ONE_STEP).path)
    # y = (1 + w) w, so the gradient of the mean of its two squares is y (1 + 2w).
    assert {name: list(w) for name, w in trained.items()} == {"w": [1 - 3, 2 - 15]}


class LanguageModel(nn.Module):
    def __init__(self, tied, padding_idx=None):
        super().__init__()
        self.embedding = nn.Embedding(7, 4, padding_idx)
        self.head = nn.Linear(4, 7, bias=False)
        if tied:
            self.head.weight = self.embedding.weight

    def forward(self, tokens):
        return self.head(self.embedding(tokens).tanh())


def test_a_tied_weight_stored_twice_and_a_padding_row_are_pointed_out(netlap, tmp_path):
    torch.manual_seed(0)
    x, target = torch.randint(7, (3, 5)), torch.randn(3, 5, 7)
    data, path = save_data(tmp_path / "data.npz", x, target), tmp_path / "model.onnx"

    default_export(LanguageModel(tied=True), x, path)
    text = train(netlap, path, data, ONE_STEP).stderr
    (notice,) = (line for line in text.splitlines() if "tied" in line)
    assert len(weights_of(path)) == 2
    assert all(f'"{name}"' in notice for name in weights_of(path))
    assert "do_constant_folding=False" in notice

    # Following that advice gives PyTorch's step.
    run = train(netlap, export(model := LanguageModel(tied=True), x, path), data, ONE_STEP)
    (found,), (expected,) = weights_of(run.path).values(), stepped(model, x, target).values()
    assert found == pytest.approx(expected, abs=1e-6)
    assert "export" not in run.stderr

    text = train(netlap, default_export(LanguageModel(False, 2), x, path), data, ONE_STEP).stderr
    assert 'row 2 of the embedding "embedding.weight"' in text
    assert "tied" not in text


class Rotary(nn.Linear):
    def forward(self, x):
        return super().forward(x) * (torch.arange(3.0)[:, None] * torch.arange(4.0)).cos()[None]


def test_a_table_that_the_exporter_computed_is_pointed_out(netlap, tmp_path):
    x, path = torch.randn(2, 3, 4), tmp_path / "model.onnx"
    torch.onnx.export(Rotary(4, 4).eval(), (x,), path, input_names=["x"], dynamo=True)
    (table,) = (name for name, value in weights_of(path).items() if value.shape == (1, 3, 4))
    data = save_data(tmp_path / "data.npz", x, x)
    assert f'as initializers ("{table}")' in train(netlap, path, data, ONE_STEP).stderr
    assert "export" not in train(netlap, path, data, ONE_STEP, "--freeze", table).stderr


@pytest.mark.parametrize(
    "norm",
    [
        nn.GroupNorm(2, 4),
        nn.InstanceNorm1d(4),
        nn.LayerNorm(6, elementwise_affine=False),
    ],
)
def test_the_ones_and_zeros_of_a_norm_are_pointed_out(netlap, tmp_path, norm):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv1d(3, 4, 3), nn.Tanh(), norm).eval()
    x, target, path = torch.randn(2, 3, 8), torch.randn(2, 4, 6) + 1, tmp_path / "model.onnx"
    torch.onnx.export(model, (x,), path, input_names=["x"], dynamo=True)
    data = save_data(tmp_path / "data.npz", x, target)
    pattern = re.search(r"--freeze\s+'(.*?)'", train(netlap, path, data, ONE_STEP).stderr)[1]
    run = train(netlap, path, data, ONE_STEP, "--freeze", pattern)
    assert "export" not in run.stderr
    before, after = weights_of(path), weights_of(run.path)
    changed = [before[k].size for k in before if not np.array_equal(before[k], after[k])]
    assert sorted(changed) == sorted(parameter.numel() for parameter in model.parameters())


def test_a_regression_under_cross_entropy_is_pointed_out(netlap, tmp_path):
    x = torch.randn(4, 3)
    path = export(nn.Linear(3, 2), x, tmp_path / "model.onnx")
    for value in (-1, 0.5):
        data = save_data(tmp_path / "data.npz", x, torch.full((4, 2), float(value)))
        assert ("--loss mse" in train(netlap, path, data, "--steps 1").stderr) == (value < 0)


def test_the_numbers_of_a_formula_are_held_although_they_have_an_axis(netlap, tmp_path):
    path = written(
        tmp_path / "model.onnx",
        """g (float[2,3] x) => (float[2,3] y) {
            a = Mul(x, w)  m = ReduceMean(a)  d = Sub(a, m)  q = Pow(d, two)
            bound = Identity(limit)  y = Clip(q, "", bound) }""",
        w=[1, 2, 3],
        two=[2],
        limit=[4],
    )
    x = np.float32([[1, -1, 2], [0.5, 1, -1]])
    run = train(netlap, path, save_data(tmp_path / "data.npz", x, x), ONE_STEP)
    trained = weights_of(run.path)
    assert (trained["two"], trained["limit"]) == (2, 4)
    assert np.all(trained["w"] != [1, 2, 3])
    assert 'holding "two"' in run.stderr
