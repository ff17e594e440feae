"""New heads, class names, and what `run` lists as classes."""

import json
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn
from training import export, save_data, train, weights_of


class Headed(nn.Module):
    """One small backbone, and the heads that published classifiers have."""

    def __init__(self, kind, classes):
        super().__init__()
        self.kind, self.classes = kind, classes
        self.body = nn.Conv2d(3, 6, 3, 2)
        self.head = nn.Conv2d(6, classes, 1) if "conv" in kind else nn.Linear(6, classes)
        if kind == "two heads":
            self.second = nn.Linear(6, classes)

    def scores(self, x):
        maps = self.body(x).tanh()
        pooled = maps.mean((2, 3))
        match self.kind:
            case "matmul":
                return self.head(maps.flatten(2).transpose(1, 2)).mean(1)
            case "conv":
                return self.head(pooled[..., None, None]).flatten(1)
            case "conv and reshape":
                return F.adaptive_avg_pool2d(self.head(maps).relu(), 1).view(-1, self.classes)
            case "conv and computed reshape":
                return self.head(pooled[..., None, None]).reshape(x.shape[0], self.classes)
            case "two heads":
                return (self.head(pooled) + self.second(maps.amax((2, 3)))) / 2
        return self.head(pooled)

    def forward(self, x):
        return self.scores(x).softmax(1) if self.kind == "softmax" else self.scores(x)


def export_for_inference(model, x, path, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model.eval(), (x,), path, input_names=["x"], verbose=False, **options)
    return path


def in_onnx_runtime(path, x):
    onnx.checker.check_model(path, full_check=True)
    return torch.tensor(onnxruntime.InferenceSession(path).run(None, {"x": x.numpy()})[0])


def saved_names(path):
    stored = {entry.key: entry.value for entry in onnx.load(path).metadata_props}
    return json.loads(stored["netlap.classes"])["names"]


KINDS = ["gemm", "matmul", "conv", "conv and reshape", "conv and computed reshape", "softmax"]


@pytest.mark.parametrize("kind", [*KINDS, "two heads"])
def test_a_new_head_trains_as_in_pytorch(netlap, tmp_path, kind):
    torch.manual_seed(0)
    x, labels, old = torch.randn(8, 3, 9, 9), torch.arange(8) % 4, Headed(kind, 6)
    path = export(old, x, tmp_path / "model.onnx")
    data = save_data(tmp_path / "data.npz", x, labels)
    start = weights_of(train(netlap, path, data, "--classes 4 --lr 0").path)
    assert np.array_equal(start["body.weight"], old.body.weight.detach())
    assert 0.3 < np.abs(start["head.weight"]).max() <= 6**-0.5
    model = Headed(kind, 4)
    model.load_state_dict({name: torch.tensor(start[name]) for name in model.state_dict()})
    F.cross_entropy(model.scores(x), labels).backward()
    torch.optim.SGD(model.parameters(), lr=0.5).step()
    trained = train(netlap, path, data, "--classes auto --lr 0.5").path
    torch.testing.assert_close(in_onnx_runtime(trained, x), model(x))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("matmul", {"dynamo": False, "keep_initializers_as_inputs": True, "opset_version": 8}),
        ("conv and reshape", {"dynamo": True}),
    ],
)
def test_other_exporters_with_a_batch_as_large_as_the_head(netlap, tmp_path, kind, options):
    x = torch.randn(6, 3, 9, 9)
    path = export_for_inference(Headed(kind, 6), x, tmp_path / "model.onnx", **options)
    data = save_data(tmp_path / "data.npz", x, [0, 1, 2, 8, 0, 1])
    assert in_onnx_runtime(train(netlap, path, data, "--classes auto").path, x).shape == (6, 9)


def test_a_head_that_shares_its_weights_gets_its_own(netlap, tmp_path):
    model = nn.Sequential(nn.Embedding(7, 4), nn.Linear(4, 7, bias=False))
    model[1].weight = model[0].weight
    x = torch.randint(7, (5, 2))
    path = export(model, x, tmp_path / "model.onnx")
    run = train(netlap, path, save_data(tmp_path / "data.npz", x, x % 3), "--classes 3 --lr 0")
    assert in_onnx_runtime(run.path, x).shape == (5, 2, 3)
    assert any(np.array_equal(w, model[0].weight.detach()) for w in weights_of(run.path).values())


def test_a_model_without_a_head(netlap, tmp_path):
    x = torch.randn(4, 8)
    path = export(nn.Sequential(nn.Linear(8, 5), nn.Tanh()), x, tmp_path / "model.onnx")
    data = save_data(tmp_path / "data.npz", x, [0, 1, 2, 0])
    said = netlap("train", path, "--data", data, "--classes", 3, status=2).stderr
    assert 'ends at Tanh "/1/Tanh"' in " ".join(said.split())


COLOURS = {"blue": (0, 0, 255), "grün, <b>": (0, 255, 0), "red": (255, 0, 0), "white": (255,) * 3}
NAMES = list(COLOURS)[:3]


def paint(folder, names, count=4):
    for name in names:
        (folder / name).mkdir(parents=True)
        for i in range(count):
            colour = tuple(value * (10 - i) // 10 for value in COLOURS[name])
            Image.new("RGB", (12 + i, 12), colour).save(folder / name / f"{i}.png")
    return folder


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("original") / "model.onnx"
    return export(Headed("gemm", 10), torch.zeros(2, 3, 9, 9), path)


@pytest.fixture(scope="module")
def tuned(netlap, original):
    data = paint(original.parent / "colours", NAMES)
    flags = "--classes auto --epochs 30 --optimizer adam --lr 0.05 --checkpoint"
    return train(netlap, original, data, flags, original.parent / "run").path


def test_eval_matches_folders_by_name(netlap, original, tuned, tmp_path):
    assert saved_names(tuned) == NAMES
    data = paint(tmp_path / "some", NAMES[1:])
    found = json.loads(netlap("eval", tuned, "--data", data, "--json", "-").stdout)
    assert (found["samples"], found["accuracy"]) == (8, 1)
    assert [(c["index"], c["label"]) for c in found["classes"]] == [*enumerate(NAMES)][1:]

    (tmp_path / "names.json").write_text(json.dumps(NAMES))
    checkpoint = ["--weights", original.parent / "run" / "checkpoint.safetensors", "--json", "-"]
    unnamed = netlap("eval", original, "--data", data, *checkpoint)
    assert "in sorted order" in " ".join(unnamed.stderr.split())
    assert json.loads(unnamed.stdout)["accuracy"] == 0
    named = netlap(
        "eval", original, "--data", data, *checkpoint, "--labels", tmp_path / "names.json"
    )
    assert json.loads(named.stdout)["loss"] == pytest.approx(found["loss"], rel=1e-5)

    paint(data, ["white"])
    assert 'a class "white"' in netlap("eval", tuned, "--data", data, status=2).stderr


def test_known_classes_keep_their_weights(netlap, tuned, tmp_path):
    before = weights_of(tuned)["head.weight"]
    fewer = train(netlap, tuned, paint(tmp_path / "fewer", ["red"]), "--lr 0")
    assert saved_names(fewer.path) == NAMES
    assert np.array_equal(weights_of(fewer.path)["head.weight"], before)
    other = train(netlap, tuned, paint(tmp_path / "other", ["blue", "red", "white"]), "--lr 0")
    assert saved_names(other.path) == ["blue", "red", "white"]
    after = weights_of(other.path)["head.weight"]
    assert np.array_equal(after[:2], before[[0, 2]])
    assert not np.isin(after[2], before).any()


def test_without_the_option_a_head_grows_but_does_not_shrink(netlap, original, tmp_path):
    data = paint(tmp_path / "data", NAMES)
    run = train(netlap, original, data, "")
    assert len(weights_of(run.path)["head.bias"]) == 10
    assert saved_names(run.path) == NAMES
    assert "--classes auto" in " ".join(run.stderr.split())
    small = export(Headed("gemm", 2), torch.zeros(2, 3, 9, 9), tmp_path / "small.onnx")
    assert len(weights_of(train(netlap, small, data, "").path)["head.bias"]) == 3
    assert (
        "have 3 classes" in netlap("train", small, "--data", data, "--classes", 2, status=2).stderr
    )


def test_names_for_arrays(netlap, original, tmp_path):
    (tmp_path / "names.txt").write_text("cat\ndog\nbird\n")
    data = save_data(tmp_path / "data.npz", torch.randn(2, 3, 9, 9), [0, 1])
    run = train(netlap, original, data, "--classes auto --labels", tmp_path / "names.txt")
    best = json.loads(netlap("run", run.path, "--inputs", data, "--json", "-").stdout)["classes"]
    assert sorted((c["index"], c["label"]) for c in best[0]) == [
        (0, "cat"),
        (1, "dog"),
        (2, "bird"),
    ]


def test_a_run_with_a_new_head_resumes(netlap, original, tmp_path):
    data, flags = paint(tmp_path / "data", NAMES), "--classes 5 --deterministic --lr 0.1 --epochs"
    whole = weights_of(train(netlap, original, data, f"{flags} 2").path)
    train(netlap, original, data, f"{flags} 1 --checkpoint", tmp_path / "run")
    resumed = train(netlap, original, data, f"{flags} 2 --resume --checkpoint", tmp_path / "run")
    np.testing.assert_equal(weights_of(resumed.path), whole)


def test_a_checkpoint_of_other_classes_is_refused(netlap, original, tmp_path):
    data = paint(tmp_path / "data", NAMES)
    run = ("train", original, "--data", data, "--checkpoint", tmp_path / "run")
    netlap(*run)
    (data / NAMES[0]).rename(data / "zebra")
    assert "other names" in netlap(*run, "--resume", "--epochs", 2, status=2).stderr


def test_a_mask_of_floats_holds_numbers_of_classes(netlap, tmp_path):
    x = torch.randn(4, 3, 6, 5)
    path = export(nn.Conv2d(3, 9, 1), x, tmp_path / "model.onnx")
    data = save_data(tmp_path / "data.npz", x, torch.arange(120.0).reshape(4, 6, 5) % 3)
    assert len(weights_of(train(netlap, path, data, "--classes auto").path)["bias"]) == 3


def test_a_report_does_not_replace_a_photo(netlap, original, tmp_path):
    first, second, *_ = paint(tmp_path, NAMES[:1]).rglob("*.png")
    before = first.read_bytes()
    assert "would replace" in netlap("run", original, "--json", first, second, status=2).stderr
    assert first.read_bytes() == before


def test_run_takes_several_images(netlap, tuned, tmp_path, device):
    folder = paint(tmp_path / "photos", NAMES, count=1)
    files = sorted(folder.glob("*/*"))
    run = ["run", tuned, "--device", device, "--tune", "off", "--json", "-"]
    alone = [json.loads(netlap(*run, "-i", file).stdout)["classes"][0] for file in files]
    assert [classes[0]["label"] for classes in alone] == NAMES
    repeated = [word for file in files for word in ("-i", file)]
    for words in ([folder], ["-i", folder], ["-i", *files], repeated, ["--batch", 2, *files]):
        images = json.loads(netlap(*run, *words, "-o", tmp_path / "out.npz").stdout)["images"]
        assert [image["file"] for image in images] == [*map(str, files)]
        assert [image["classes"][0]["label"] for image in images] == NAMES
        best = [classes[0]["score"] for classes in alone]
        np.testing.assert_allclose(np.load(tmp_path / "out.npz")["y"].max(1), best, rtol=2e-3)

    (folder / "broken.jpg").write_bytes(b"\xff\xd8 no image")
    done = netlap("run", tuned, folder, status=2)
    assert "broken.jpg" in done.stderr
    assert [name in line for name, line in zip(NAMES, done.stdout.splitlines()[1:])] == [True] * 3


@pytest.mark.parametrize("samples", [800, 16000])
def test_a_waveform_is_not_listed_as_classes(netlap, tmp_path, samples):
    model = nn.Sequential(nn.Conv1d(1, 1, 3, padding=1), nn.Flatten())
    path = export(model, torch.zeros(1, 1, 100), tmp_path / "denoiser.onnx", dynamic=(0, 2))
    np.save(tmp_path / "clip.npy", np.ones((1, 1, samples), np.float32))
    assert "Probability" not in netlap("run", path, "-i", tmp_path / "clip.npy").stdout
    assert "Probability" in netlap("run", path, "-i", tmp_path / "clip.npy", "--top", 1).stdout
