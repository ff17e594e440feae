"""`netlap eval`, against PyTorch and a plain edit distance."""

import csv
import ctypes.util
import functools
import json
import wave

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from training import export, save_data, train


@pytest.fixture
def evaluate(netlap):
    def run(model, data, *flags):
        return json.loads(netlap("eval", model, "--data", data, "--json", "-", *flags).stdout)

    return run


def classifier(classes=12, *end):
    torch.manual_seed(0)
    layers = [nn.Linear(8, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Dropout(), nn.Linear(32, classes)]
    model = nn.Sequential(*layers, *end)
    with torch.no_grad():
        model[1].running_mean.normal_()
        model[4].weight *= 4
    return model


def labelled(model, samples=75):
    """Inputs, scores, and labels that the model puts first, third or eighth."""
    x = torch.randn(samples, 8)
    scores = model.eval()(x).detach()
    places = torch.tensor([0, 0, 2, 7]).repeat(samples)[:samples, None]
    return x, scores, scores.argsort(1, descending=True).gather(1, places)[:, 0]


@pytest.mark.parametrize(
    ("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 5e-3), ("bf16", 3e-2)]
)
def test_a_classifier_in_training_mode(evaluate, tmp_path, device, precision, tolerance):
    model = classifier()
    path = export(model, torch.zeros(2, 8), tmp_path / "model.onnx")
    x, scores, labels = labelled(model, 400)
    # Rounding must not be able to change a label's place.
    gaps = (scores - scores.gather(1, labels[:, None])).abs().sort(1).values[:, 1]
    x, scores, labels = (t[gaps > 0.1][:75] for t in (x, scores, labels))
    np.savez(tmp_path / "data.npz", x=x, digits=labels, target=labels * 0)
    flags = ["--target", "digits", "--device", device, "--precision", precision, "--tune", "off"]
    found = evaluate(path, tmp_path / "data.npz", *flags)
    hits = scores.topk(5).indices == labels[:, None]
    assert found["samples"] == 75
    assert found["loss"] == pytest.approx(F.cross_entropy(scores, labels).item(), rel=tolerance)
    assert found["accuracy"] == hits[:, 0].sum().item() / 75
    assert found["accuracy"] < found["top5_accuracy"] == hits.sum().item() / 75 < 1
    for entry in found["classes"]:
        own = labels == entry["index"]
        assert entry["count"] == own.sum()
        assert entry["accuracy"] == hits[own, 0].sum().item() / entry["count"]
    assert sum(entry["count"] for entry in found["classes"]) == 75


def test_the_batch_does_not_matter(evaluate, tmp_path):
    model = classifier()
    model[1].momentum = 0  # or each export would move its running statistics
    free = export(model, torch.zeros(2, 8), tmp_path / "free.onnx")
    fixed = export(model, torch.zeros(4, 8), tmp_path / "fixed.onnx", dynamic=())
    x, scores, labels = labelled(model, 23)
    labels[4:9] = -100
    weights = torch.rand(23)
    np.savez(tmp_path / "data.npz", x=x, target=labels, sample_weight=weights)
    weights = weights * (labels >= 0)
    loss = F.cross_entropy(scores, labels, reduction="none", label_smoothing=0.1) @ weights
    correct = (scores.argmax(1) == labels).float() @ weights
    for path, *flags in ([free], [free, "--batch", 1], [free, "--batch", 7], [fixed]):
        found = evaluate(path, tmp_path / "data.npz", "--label-smoothing", 0.1, *flags)
        assert found["samples"] == 23
        assert found["loss"] == pytest.approx((loss / weights.sum()).item(), rel=1e-5)
        assert found["accuracy"] == pytest.approx((correct / weights.sum()).item(), rel=1e-5)


def test_a_final_softmax_whose_probabilities_underflow(evaluate, tmp_path):
    model = classifier(12, nn.Softmax(1))
    path = export(model, torch.zeros(2, 8), tmp_path / "model.onnx")
    x, labels = 200 * torch.randn(20, 8), torch.arange(20) % 12
    assert model.eval()(x).gather(1, labels[:, None]).min() == 0
    found = evaluate(path, save_data(tmp_path / "data.npz", x, labels))
    assert found["loss"] == pytest.approx(F.cross_entropy(model[:-1](x), labels).item(), rel=1e-5)


@pytest.mark.parametrize(
    ("layer", "shape", "axis"),
    [(nn.Conv2d(3, 7, 1), (9, 3, 4, 5), 1), (nn.Linear(3, 7), (9, 4, 3), 2)],
)
def test_a_label_for_each_pixel_or_token(evaluate, tmp_path, device, layer, shape, axis):
    x = torch.randn(shape)
    scores = layer(x).detach().movedim(axis, 1)
    labels = torch.randint(7, scores[:, 0].shape)
    path = export(layer, x, tmp_path / "model.onnx")
    data = save_data(tmp_path / "data.npz", x, labels)
    found = evaluate(path, data, "--batch", 4, "--device", device, "--precision", "fp32")
    hits = scores.topk(5, 1).indices == labels[:, None]
    assert found["loss"] == pytest.approx(F.cross_entropy(scores, labels).item(), rel=1e-5)
    assert found["accuracy"] == hits[:, 0].sum().item() / labels.numel()
    assert found["top5_accuracy"] == hits.sum().item() / labels.numel()


@pytest.mark.parametrize("one_hot", [False, True])
@pytest.mark.parametrize("length", [4, 7])
def test_tokens_keep_their_classes_on_the_last_axis(netlap, evaluate, tmp_path, length, one_hot):
    """At a length of 7, the shapes alone would allow axis 1 too."""
    layer, x, path = nn.Linear(3, 7), torch.randn(9, length, 3), tmp_path / "model.onnx"
    axes = {name: {0: "batch", 1: "time"} for name in "xy"}
    names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": axes}
    torch.onnx.export(layer, (x,), path, dynamo=False, **names)
    scores, labels = layer(x).detach(), torch.arange(9 * length).reshape(9, length) % 7
    np.savez(data := tmp_path / "data.npz", x=x, target=F.one_hot(labels) if one_hot else labels)
    loss = F.cross_entropy(scores.movedim(2, 1), labels).item()
    accuracy = (scores.argmax(2) == labels).double().mean().item()
    found = evaluate(path, data)
    assert (found["loss"], found["accuracy"]) == pytest.approx((loss, accuracy), rel=1e-5)
    [epoch] = train(netlap, path, data, "--classes auto --lr 0 --validation", data).epochs
    found = epoch["validation_loss"], epoch["validation_accuracy"]
    assert found == pytest.approx((loss, accuracy), rel=1e-5)


def test_binary_labels_have_an_accuracy(evaluate, tmp_path):
    model, x = classifier(3), torch.randn(37, 8)
    path = export(model, x, tmp_path / "model.onnx")
    labels = torch.rand(37, 3) < 0.5
    found = evaluate(path, save_data(tmp_path / "data.npz", x, labels.float()), "--loss", "bce")
    right = (model.eval()(x) > 0) == labels
    assert found["accuracy"] == pytest.approx(right.double().mean().item())
    assert found["top5_accuracy"] is None


def test_validation_weighs_each_label_as_eval_does(netlap, tmp_path):
    model = classifier()
    path = export(model, torch.zeros(2, 8), tmp_path / "model.onnx")
    x, scores, labels = labelled(model)
    labels[:6] = -100
    weights = torch.rand(len(x)) / 20
    np.savez(data := tmp_path / "data.npz", x=x, target=labels, sample_weight=weights)
    [epoch] = train(netlap, path, data, "--lr 0 --freeze-bn --batch 8 --validation", data).epochs
    weights[:6] = 0
    shares = weights / weights.sum()
    loss = shares @ F.cross_entropy(scores, labels, reduction="none")
    accuracy = shares @ (scores.argmax(1) == labels).float()
    found = epoch["validation_loss"], epoch["validation_accuracy"]
    assert found == pytest.approx((loss.item(), accuracy.item()), rel=1e-5)


@pytest.mark.parametrize(
    ("loss", "reference"), [("mse", F.mse_loss), ("l1", F.l1_loss), ("bce", F.binary_cross_entropy)]
)
def test_dense_targets(evaluate, tmp_path, loss, reference):
    model = classifier(8, nn.Sigmoid())
    path = export(model, torch.zeros(2, 8), tmp_path / "model.onnx")
    x = torch.rand(37, 8)
    np.savez(tmp_path / "data.npz", x=x)
    found = evaluate(path, tmp_path / "data.npz", "--loss", loss, "--target", "x")
    assert found["loss"] == pytest.approx(reference(model.eval()(x), x).item(), rel=1e-5)
    assert found["accuracy"] is found["word_error_rate"] is None


def test_scores_that_are_nan_or_equal(netlap, tmp_path):
    path = export(nn.Identity(), torch.zeros(2, 3), tmp_path / "model.onnx")
    x = np.array([[np.nan] * 3, [1, 1, 0], [1, 1, 0]], np.float32)
    data = save_data(tmp_path / "data.npz", x, [0, 0, 1])
    done = netlap("eval", path, "--data", data, "--json", "-")
    found = json.loads(done.stdout)
    assert (found["loss"], found["accuracy"], found["top5_accuracy"]) == (None, 1 / 3, 2 / 3)
    assert "not finite" in done.stderr


def test_it_agrees_with_the_validation_of_train(netlap, evaluate, tmp_path):
    model = classifier()
    path = export(model, torch.zeros(2, 8), tmp_path / "model.onnx")
    x, _, labels = labelled(model)
    data = save_data(tmp_path / "data.npz", x, labels)
    run = train(netlap, path, data, "--lr 0.1 --validation", data)
    found = evaluate(run.path, data, "--csv", tmp_path / "classes.csv")
    assert found["loss"] == pytest.approx(run.epochs[0]["validation_loss"], rel=1e-5)
    assert found["accuracy"] == run.epochs[0]["validation_accuracy"]
    rows = list(csv.DictReader((tmp_path / "classes.csv").open()))
    worst = min(entry["accuracy"] for entry in found["classes"])
    assert float(rows[0]["Accuracy (%)"]) == pytest.approx(100 * worst)


@pytest.mark.parametrize(
    ("arrays", "flags", "said"),
    [
        ({}, [], "has no labels"),
        ({"y": [0, 1]}, ["--target", "z"], 'no array "z" for --target, but holds "x"'),
        ({"target": [0, 12]}, [], "holds class 12"),
        ({"target": [-100, -100]}, [], "no label counts"),
        ({"target": [0, 1]}, ["--loss", "output:z"], 'no output "z"'),
    ],
)
def test_bad_data(netlap, tmp_path, arrays, flags, said):
    path = export(classifier(), torch.zeros(2, 8), tmp_path / "model.onnx")
    np.savez(tmp_path / "data.npz", x=np.zeros((2, 8), np.float32), **arrays)
    assert said in netlap("eval", path, "--data", tmp_path / "data.npz", *flags, status=2).stderr


def distance(a, b):
    @functools.cache
    def rest(i, j):
        if i == len(a) or j == len(b):
            return len(a) - i + len(b) - j
        return min(rest(i + 1, j) + 1, rest(i, j + 1) + 1, rest(i + 1, j + 1) + (a[i] != b[j]))

    return rest(0, 0)


def error_rate(references, heard):
    return sum(map(distance, references, heard)) / sum(map(len, references))


class Listener(nn.Module):
    """Its norm makes every frame depend on the clip's length."""

    def __init__(self):
        super().__init__()
        self.frames, self.norm = nn.Conv1d(1, 8, 40, 40), nn.GroupNorm(2, 8)
        self.head = nn.Linear(8, 5)

    def forward(self, x):
        return 3 * self.head(self.norm(self.frames(x[:, None])).transpose(1, 2))


@pytest.mark.skipif(not ctypes.util.find_library("sndfile"), reason="libsndfile is not installed")
def test_error_rates_of_ctc(evaluate, tmp_path, device):
    torch.manual_seed(1)
    tokens = ["a", "|", "<pad>", "b", "é"]
    (tmp_path / "vocab.json").write_text(json.dumps(tokens))
    model = Listener()
    path = export(model, torch.zeros(1, 400), tmp_path / "model.onnx", dynamic=(0, 1))
    texts = ["ab ba", "aab é b", "é", "b a éé ab", "a b"]
    losses, heard = [], []
    for i, text in enumerate(texts):
        samples = (8000 * torch.randn(1000 + 130 * i)).short()
        with wave.open(str(tmp_path / f"{i}.wav"), "wb") as file:
            file.setparams((1, 2, 16000, 0, "NONE", ""))
            file.writeframes(samples.numpy().tobytes())
        logs = model(samples[None] / 32768)[0].log_softmax(1)
        target = torch.tensor([tokens.index(c) for c in text.replace(" ", "|")])
        losses.append(F.ctc_loss(logs, target, [len(logs)], [len(target)], blank=2).item())
        best = logs.argmax(1).unique_consecutive()
        heard.append("".join(tokens[t] for t in best if t != 2).replace("|", " ").split())
    rows = "".join(f"{i}.wav\t{text}\n" for i, text in enumerate(texts))
    (tmp_path / "clips.tsv").write_text(rows, encoding="utf-8")
    flags = ["--vocab", tmp_path / "vocab.json", "--no-normalize", "--precision", "fp32"]
    found = evaluate(path, tmp_path / "clips.tsv", *flags, "--device", device, "--tune", "off")
    assert found["samples"] == 5
    assert found["loss"] == pytest.approx(np.mean(losses), rel=1e-4)
    assert found["word_error_rate"] == error_rate([text.split() for text in texts], heard)
    assert found["character_error_rate"] == error_rate(texts, [" ".join(w) for w in heard])


def test_ctc_on_arrays(evaluate, tmp_path, device):
    x, target = torch.randn(7, 20, 4), torch.randint(1, 4, (7, 5))
    lengths, frames = torch.randint(1, 6, (7,)), torch.randint(12, 21, (7,))
    path = export(nn.Identity(), x, tmp_path / "model.onnx")
    arrays = {"target": target, "target_length": lengths, "input_share": frames / 20}
    np.savez(tmp_path / "data.npz", x=x, **arrays)
    found = evaluate(path, tmp_path / "data.npz", "--loss", "ctc", "--batch", 4, "--device", device)
    loss = F.ctc_loss(x.log_softmax(2).transpose(0, 1), target, frames, lengths)
    heard = [row[:n].argmax(1).unique_consecutive().tolist() for row, n in zip(x, frames)]
    references = [row[:n].tolist() for row, n in zip(target, lengths)]
    assert found["loss"] == pytest.approx(loss.item(), rel=1e-5)
    assert found["token_error_rate"] == error_rate(references, [[*filter(None, h)] for h in heard])
    assert found["word_error_rate"] is None

    (tmp_path / "vocab.json").write_text(json.dumps(["<pad>", "a", "b", "c"]))
    (tmp_path / "arrays").mkdir()
    for name, array in (arrays | {"x": x}).items():
        np.save(tmp_path / "arrays" / f"{name}.npy", array)
    flags = ["--vocab", tmp_path / "vocab.json", "--batch", 1, "--device", device]
    assert evaluate(path, tmp_path / "arrays", *flags)["loss"] == pytest.approx(loss.item(), 1e-5)
