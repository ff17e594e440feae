"""A training run from end to end: its data, checkpoints, notices and refusals."""

import ctypes.util
import gzip
import itertools
import json
import re
import signal
import struct
import subprocess
import wave
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from conftest import PROGRAM
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from torch import nn
from torchvision import datasets, transforms
from training import export, save_data, train, weights_of

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    """A run without -o that fails leaves its checkpoint in the current folder."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def mlp(tmp_path):
    """A model with every kind of state, and its data."""
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(8, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Dropout(0.3), nn.Linear(32, 4)
    )
    x = torch.randn(100, 8)
    path = export(model, x, tmp_path / "model.onnx")
    return path, save_data(tmp_path / "data.npz", x, x[:, :4].argmax(1))


@pytest.mark.parametrize("interruption", [signal.SIGKILL, signal.SIGINT])
def test_a_resumed_run_ends_with_the_same_bits(netlap, device, tmp_path, mlp, interruption):
    flags = (
        f"--device {device} --deterministic --precision fp16 --optimizer adamw --schedule cosine "
        "--accumulate 3 --batch 16 --epochs 600 --seed 5"
    )
    alone = train(netlap, *mlp, flags)
    expected = alone.path.read_bytes()
    alone.path.unlink()
    assert alone.epochs[-1]["loss"] < alone.epochs[0]["loss"] / 2

    folder = tmp_path / "trained.onnx.checkpoint"
    command = [PROGRAM, "train", mlp[0], "--data", mlp[1], "-o", alone.path, *flags.split()]
    if interruption == signal.SIGKILL:
        command += ["--checkpoint", folder, "--checkpoint-steps", "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        for _ in range(3):
            assert process.stdout.readline().startswith(b"epoch")
        process.send_signal(interruption)
        process.communicate()
    assert process.returncode == (130 if interruption == signal.SIGINT else -signal.SIGKILL)
    assert not alone.path.exists()

    resumed = train(netlap, *mlp, flags + " --resume")
    assert 0 < len(resumed.losses) < len(alone.losses)
    assert resumed.epochs[0]["loss"] == alone.epochs[-len(resumed.epochs)]["loss"]
    assert resumed.path.read_bytes() == expected


def test_dropout_follows_the_seed_and_changes_every_step(netlap, device, mlp):
    flags = f"--device {device} --lr 0 --batch 100 --steps 3 --no-shuffle --deterministic --seed "
    first, again, other = (train(netlap, *mlp, flags + seed).losses for seed in "112")
    assert first == again
    assert len({*first, *other}) == 6


def test_an_overflow_skips_the_step_and_halves_the_scale(netlap, device, tmp_path, mlp):
    flags = f"--device {device} --precision fp16 --loss-scale {2**30} --steps 3 --checkpoint"
    run = train(netlap, *mlp, flags, tmp_path)
    assert run.epochs[0]["skipped_steps"] == 3
    assert load_file(tmp_path / "checkpoint.safetensors")["netlap.loss_scale"] == 2**27
    assert np.array_equal(weights_of(run.path)["0.weight"], weights_of(mlp[0])["0.weight"])


def test_a_checkpoint_is_neither_lost_nor_misread(netlap, tmp_path, mlp):
    command = ["train", mlp[0], "--data", mlp[1], "--device", "cpu", "--checkpoint", tmp_path]
    file = tmp_path / "checkpoint.safetensors"
    netlap(*command)
    good = file.read_bytes()
    assert "--resume" in netlap(*command, status=2).stderr
    command.append("--resume")
    assert "its batch is 32" in netlap(*command, "--batch", 8, status=2).stderr
    assert "optimizer" in netlap(*command, "--optimizer", "adam", status=2).stderr
    assert file.read_bytes() == good
    with safe_open(file, "numpy") as opened:
        metadata = opened.metadata()
    save_file(load_file(file), file, metadata | {"version": "2"})
    assert "version 2" in netlap(*command, status=2).stderr
    file.write_bytes(good[:-1] + bytes([good[-1] ^ 1]))
    assert "damaged" in netlap(*command, status=2).stderr


class Formula(nn.Module):
    def __init__(self, formula):
        super().__init__()
        self.fc = nn.Linear(4, 4)
        self.formula = formula

    def forward(self, x):
        return self.formula(self.fc(x))


@pytest.mark.parametrize(
    ("formula", "value", "precision", "message"),
    [
        (
            lambda y: (y - 9).log() * 2,
            1,
            "fp32",
            'loss is NaN: the first NaN comes from Log "/Log"',
        ),
        (lambda y: (y + 99).exp().sin(), 1, "fp32", 'Sin .* infinity that it met comes from Exp "'),
        (torch.tanh, np.nan, "fp32", 'NaN is in the batch\'s "x"'),
        (lambda y: (y * 0).sqrt(), 1, "fp32", r'gradient is NaN.* Sqrt "/Sqrt" \(backward'),
        (lambda y: (y * 0).sqrt(), 1, "fp16", r'gradient is NaN.* Sqrt "/Sqrt" \(backward'),
    ],
)
def test_a_nan_names_its_op(netlap, device, tmp_path, formula, value, precision, message):
    x = torch.full((2, 4), float(value))
    path = export(Formula(formula), x, tmp_path / "model.onnx")
    data = save_data(tmp_path / "data.npz", x, torch.ones(2, 4))
    flags = f"--device {device} --precision {precision} --loss mse --steps 50 --tune off".split()
    done = netlap("train", path, "--data", data, "-o", tmp_path / "out.onnx", *flags, status=2)
    assert re.search(message, " ".join(done.stderr.split()))
    assert not (tmp_path / "out.onnx").exists()


def test_a_plan_that_does_not_fit_gives_the_largest_batch(netlap, device, tmp_path):
    model = Formula(lambda y: (y.repeat(1, 2**13)[..., None] * y.repeat(1, 2**11)[:, None]))
    model = nn.Sequential(model, nn.AvgPool1d(2**13), nn.Flatten())
    path = export(model.to("cpu"), torch.ones(1, 4)[:0], tmp_path / "model.onnx")
    data = save_data(tmp_path / "data.npz", np.ones((4096, 4)), np.zeros(4096, int))
    done = netlap("train", path, "--data", data, "--batch", 4096, "--device", device, status=3)
    pattern = r"needs .*\((\d+) bytes\).*\((\d+) bytes\) free; the largest batch that fits is (\d+)"
    needed, free, batch = map(int, re.search(pattern, " ".join(done.stderr.split())).groups())
    assert 0.8 * free < needed / 4096 * (batch + 1) and needed / 4096 * batch <= free


def test_a_profile_names_the_largest_batch_even_if_the_inputs_alone_do_not_fit(netlap):
    flags = ["--train", "--batch", 10**6, "--device", "cpu"]
    done = netlap("profile", "conv:c=64,k=8,h=256,w=256,kernel=3", *flags, status=3)
    assert re.search(r"the largest batch that fits is \d+", " ".join(done.stderr.split()))


@pytest.mark.parametrize("shape", [(), (1,)])
def test_a_single_number_is_trained_only_with_a_shape(netlap, tmp_path, shape):
    class Tempered(nn.Linear):
        def forward(self, x):
            return super().forward(x) / self.temperature

    model = Tempered(4, 4)
    model.temperature = nn.Parameter(torch.full(shape, 2.0))
    data = save_data(tmp_path / "data.npz", torch.eye(4), [0, 1, 2, 3])
    run = train(netlap, export(model, torch.eye(4), tmp_path / "m.onnx"), data, "--device cpu")
    is_held = shape == ()
    assert (weights_of(run.path)["temperature"].item() == 2) == is_held
    assert ('holding "temperature"' in " ".join(run.stderr.split())) == is_held


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_lossy_export_is_pointed_out(netlap, tmp_path):
    model = nn.Sequential(nn.Conv2d(1, 2, 1), nn.BatchNorm2d(2), nn.Flatten())
    x = torch.randn(4, 1, 2, 2)
    data = save_data(tmp_path / "data.npz", x, [0, 1, 2, 3])
    faithful = export(model, x, tmp_path / "faithful.onnx")
    assert "export" not in train(netlap, faithful, data, "--device cpu").stderr
    torch.onnx.export(model.eval(), (x,), tmp_path / "folded.onnx", input_names=["x"], dynamo=False)
    assert "folded" in train(netlap, tmp_path / "folded.onnx", data, "--device cpu").stderr

    merged = nn.Sequential(nn.Flatten(), nn.LayerNorm(4), nn.LayerNorm(4))
    merged[2].weight = merged[1].weight
    path = export(merged, x, tmp_path / "merged.onnx")
    assert "tied" in train(netlap, path, data, "--device cpu").stderr


@pytest.mark.parametrize(
    ("arrays", "flags", "message"),
    [
        ({"data": (4, 8), "target": (4,)}, "", 'needs an array "x"'),
        ({"x": (4, 8)}, "", 'needs "target"'),
        ({"x": (4, 8), "target": (5,)}, "", "same number of samples"),
        ({"x": (0, 8), "target": (0,)}, "", "at least one"),
        ({"x": (4, 9), "target": (4,)}, "", "f32[4,9]"),
        ({"x": (4, 8), "target": (4,)}, "", "holds class 7"),
        ({"x": (4, 8), "target": (4, 3)}, "--loss mse", "a target of that shape"),
        ({"x": (4, 8), "target": (4,)}, "--loss output:z", 'it has "y"'),
        ({"x": (4, 8), "target": (4,)}, "--freeze nothing", '"0.weight"'),
        ({"x": (4, 8), "target": (4,)}, "--freeze .", "nothing to train"),
        ({"x": (4, 8), "target": (4,)}, "--optimizer adam --momentum 0.9", "is for sgd"),
    ],
)
def test_bad_input_is_explained(netlap, mlp, arrays, flags, message):
    np.savez(mlp[1], **{name: np.full(shape, 7) for name, shape in arrays.items()})
    done = netlap("train", mlp[0], "--data", mlp[1], "--device", "cpu", *flags.split(), status=2)
    assert message in " ".join(done.stderr.split())


def test_arrays_without_names_or_without_a_use_train_as_clean_ones_do(netlap, mlp):
    expected = train(netlap, *mlp, "--device cpu").losses
    x, target = np.load(mlp[1]).values()
    np.savez(mlp[1], x, target, names=np.array(["cat", "dog"]), notes=np.array({"split": 1}))
    run = train(netlap, *mlp, "--device cpu")
    assert run.losses == expected
    assert '"names"' in run.stderr and '"notes"' in run.stderr
    np.savez(mlp[1], x=x, target=target.astype(str))
    refusal = netlap("train", mlp[0], "--data", mlp[1], status=2).stderr
    assert "expected booleans, integers or floats" in " ".join(refusal.split())


def test_a_failed_step_names_its_samples(netlap, mlp):
    x, target = np.load(mlp[1]).values()
    x[13] = np.nan
    command = ["train", mlp[0], "--data", save_data(mlp[1], x, target), "--device=cpu"]
    said = " ".join(netlap(*command, "--no-shuffle", "--batch=6", status=2).stderr.split())
    assert "step 3" in said and "sample 12, sample 13, sample 14, sample 15 and 2 more" in said


def test_cross_entropy_sees_through_a_final_softmax(netlap, tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 3), nn.Softmax(1))
    x, target = 3 * torch.randn(6, 4), torch.arange(6) % 3
    data = save_data(tmp_path / "data.npz", x, target)
    run = train(netlap, export(model, x, tmp_path / "m.onnx"), data, "--device cpu")
    assert run.losses == pytest.approx([F.cross_entropy(model[0](x), target).item()], rel=1e-5)


def test_a_run_that_goes_wrong_says_how(netlap, tmp_path, mlp):
    command = ["train", mlp[0], "--data", mlp[1], "--device=cpu", "--steps=1"]
    out = tmp_path / "out"
    assert "NaN or infinite" in netlap(*command, "--lr=1e39", "-o", out, status=2).stderr
    assert "both write" in netlap(*command, "--checkpoint", out, "-o", out, status=2).stderr
    assert not out.exists()
    x = np.ones((2, 8), np.float32)
    bad = save_data(tmp_path / "bad.npz", x, [0, 9])
    assert "on the validation data" in netlap(*command, "--validation", bad, status=2).stderr
    save_data(bad, x * np.nan, [0, 1])
    assert "validation loss is not finite" in netlap(*command, "--validation", bad).stderr
    save_data(bad, np.random.default_rng(0).random((2, 8), np.float32), np.full((2, 4), 255))
    assert "outside [0, 1]" in train(netlap, mlp[0], bad, "--loss bce --lr 1 --epochs 3").stderr


def test_a_checkpoint_serves_as_weights(netlap, tmp_path, mlp):
    run = train(
        netlap, *mlp, "--device cpu --optimizer adam --keep-mode --checkpoint", tmp_path / "run"
    )
    weights = ["--weights", tmp_path / "run" / "checkpoint.safetensors"]
    shown = ["--device=cpu", "--batch=2"]
    assert netlap("run", mlp[0], *weights, *shown).stdout == netlap("run", run.path, *shown).stdout


@pytest.mark.parametrize("splits", [("Train", "Val"), ("training", "dev"), ("train", "spare")])
def test_split_folders_are_not_taken_for_classes(netlap, tmp_path, splits):
    root = tmp_path / "images"
    names = [f"{split}/{name}/0.png" for split in splits for name in "abc"]
    for name in [*names, f"{splits[0]}/a/1.bmp", "test/unlabelled.png"]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4)).save(root / name)
    model = nn.Sequential(nn.Flatten(), nn.Linear(48, 3))
    path = export(model, torch.zeros(1, 3, 4, 4), tmp_path / "model.onnx")
    run = train(netlap, path, root, "--device cpu")
    assert (run.epochs[0]["validation_loss"] is None) == (splits[1] == "spare")
    said = " ".join(run.stderr.split())
    assert '3 images in 3 classes, from "a" to "c"' in said and "1.bmp" in said
    image = root / names[0]
    assert "would replace" in netlap("train", path, "--data", root, "-o", image, status=2).stderr


def folders(*levels):
    """Every path of one name from each level."""
    return ["/".join(names) for names in itertools.product(*(level.split() for level in levels))]


@pytest.mark.parametrize(
    ("layout", "flags", "status", "expected"),
    [
        (folders("training_set test_set", "a b"), "", 0, ["training_set: 2", "test_set: 2"]),
        (folders("TrainData val2017 extra", "a b"), "", 0, ["TrainData: 2", "val2017: 2"]),
        (folders("x_train/x_train x_test/x_test", "a b"), "", 0, ["x_train: 2", "x_test: 2"]),
        (folders("archive", "train val", "a b"), "", 0, ["train: 2", "val: 2"]),
        (["trainset/a", "trainset/b", "testset/unlabelled"], "", 0, ["trainset: 2"]),
        (folders("Pets", "a b"), "", 0, ["Pets: 2"]),
        (folders("bus train"), "", 0, ['"bus" to "train"']),
        (folders("freight_train steam_train"), "", 0, ['"freight_train" to']),
        (["airport/gate", "train_station/hall"], "", 0, ['"airport" to']),
        (folders("a b", "day dusk night"), "", 0, ['"a" to "b"', "the model scores 2"]),
        (folders("a b", "day night"), "--folders-are-classes", 0, ['"a" to "b"']),
        (folders("apprentissage essai", "a b"), "", 2, ["look like splits", '"essai"']),
        (folders("train test"), "", 2, ["look like splits"]),
        (folders("val test", "a b"), "", 2, ["none is for training"]),
        (folders("train_1 train_2 test", "a b"), "", 2, ["several are for training"]),
        (folders("a b", "train val test"), "", 2, ['"test", "train", "val"']),
    ],
)
def test_folders_are_classes_or_splits(netlap, tmp_path, layout, flags, status, expected):
    for folder in layout:
        (tmp_path / "images" / folder).mkdir(parents=True)
        Image.new("RGB", (1, 1)).save(tmp_path / "images" / folder / "0.jfif")
    text = """<ir_version: 8, opset_import: ["": 17]> g (float[n,3,1,1] x) => (float[n,2] y)
        <float[3,2] w = {1, 2, 3, 4, 5, 6}> { f = Flatten(x) y = MatMul(f, w) }"""
    onnx.save(onnx.parser.parse_model(text), "m.onnx")
    done = netlap("train", "m.onnx", "--data=images", "--device=cpu", *flags.split(), status=status)
    assert all(part in done.stderr for part in expected), done.stderr


@pytest.mark.parametrize("scored", [2, 3, 5])
def test_a_head_for_another_number_of_classes_is_pointed_out(netlap, tmp_path, scored):
    for name in "abc":
        (tmp_path / "images" / name).mkdir(parents=True)
        Image.new("RGB", (4, 4)).save(tmp_path / "images" / name / f"{name}.png")
    model = nn.Sequential(nn.Flatten(), nn.Linear(48, scored))
    path = export(model, torch.zeros(1, 3, 4, 4), tmp_path / "model.onnx")
    command = ["train", path, "--data", tmp_path / "images", "--device=cpu", "--batch=1"]
    said = " ".join(netlap(*command).stderr.split())
    assert ("only the first 3" in said) == (scored > 3)
    assert ("a new head for 3 classes" in said) == (scored < 3)


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def test_idx_files(netlap, tmp_path):
    random = np.random.default_rng(0)
    images = random.integers(0, 256, (10, 4, 3), np.uint8)
    labels = random.integers(0, 5, 10, np.uint8)
    zipped = gzip.compress(idx(images))
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(zipped)
    (tmp_path / "train-labels-idx1-ubyte").write_bytes(idx(labels))
    (tmp_path / "t10k-images.idx3-ubyte").write_bytes(idx(images[:4]))
    (tmp_path / "t10k-labels.idx1-ubyte.gz").write_bytes(gzip.compress(idx(labels[:4])))
    model, x = nn.Linear(12, 5), torch.tensor(images).flatten(1) / 255
    each = F.cross_entropy(model(x), torch.tensor(labels).long(), reduction="none")
    command = ["train", export(model, x, tmp_path / "m.onnx"), "--data", tmp_path, "--lr", 0]

    (epoch,) = json.loads(netlap(*command, "--batch", 4, "--json", "-").stdout)["epochs"]
    assert epoch["loss"] == pytest.approx(each.mean().item(), 1e-5)
    assert epoch["validation_loss"] == pytest.approx(each[:4].mean().item(), 1e-5)
    huge = struct.pack(">4I", 0x803, 2**31, 2**10, 2**10)
    for damaged in (zipped[:-9], idx(images)[:-1], idx(images) + b"0", gzip.compress(huge), b"\0"):
        (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(damaged)
        assert "train-images-idx3-ubyte.gz" in netlap(*command, status=2).stderr


def test_a_folder_of_images_is_read_as_torchvision_reads_it(netlap, tmp_path):
    random = np.random.default_rng(0)
    root = tmp_path / "mes photos"
    for name in ("train/été/a.PNG", "train/été/deep/b.jpg", "train/b/c.png", "val/b/d.png"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        coarse = Image.fromarray(random.integers(0, 256, (4, 4, 3), np.uint8))
        coarse.resize((64, 64), Image.Resampling.BICUBIC).save(root / name)
    crop = [transforms.Resize(16), transforms.CenterCrop(14), transforms.ToTensor()]
    normalize = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    samples = list(datasets.ImageFolder(root / "train", transforms.Compose([*crop, normalize])))
    for stray in ("train/.ipynb_checkpoints/a.png", "train/b/._c.png", "train/b/Thumbs.db"):
        (root / stray).parent.mkdir(exist_ok=True)
        (root / stray).write_text("not an image")
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(3 * 14 * 14, 2))
    path = export(model, samples[0][0][None], tmp_path / "model.onnx")
    losses = [F.cross_entropy(model(x[None]), torch.tensor([y])).item() for x, y in samples]

    flags = "--device cpu --lr 0 --batch 1 --no-shuffle --epochs 2"
    plain = train(netlap, path, root, flags + " --no-augment")
    assert plain.losses == pytest.approx(2 * losses, abs=0.01)
    assert plain.epochs[0]["validation_accuracy"] in (0, 1)
    augmented = train(netlap, path, root, flags + " --workers 3").losses
    assert len(set(augmented)) == 6
    assert augmented == train(netlap, path, root, flags + " --workers 1").losses


@pytest.mark.skipif(not FASHION_MNIST.is_dir(), reason="dataset-fashion-mnist is not installed")
def test_the_small_cnn_learns_fashion_mnist(netlap, device):
    flags = f"--device {device} --optimizer adam --batch 50 --steps 60 --tune off --json -".split()
    run = json.loads(netlap("train", "small-cnn", "--data", FASHION_MNIST, *flags).stdout)
    assert run["epochs"][0]["validation_accuracy"] > 0.7


class Listener(nn.Module):
    def __init__(self):
        super().__init__()
        self.filters = nn.Conv1d(1, 16, 160, stride=160)
        self.lstm = nn.LSTM(16, 16, batch_first=True)
        self.head = nn.Linear(16, 4)

    def forward(self, x):
        return self.head(self.lstm(self.filters(x[:, None]).abs().transpose(1, 2))[0])


def speak(text, path):
    """Each letter is a tone, followed by a pause."""
    clock = np.arange(320) / 16000
    tones = [np.sin(2 * np.pi * 500 * (ord(letter) - 96) * clock) for letter in text]
    samples = (np.concatenate([np.pad(tone, (0, 160)) for tone in tones]) * 9000).astype(np.int16)
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    return torch.tensor((samples - samples.mean()) / samples.std(), dtype=torch.float32)


@pytest.mark.skipif(not ctypes.util.find_library("sndfile"), reason="libsndfile is not installed")
def test_ctc_on_a_manifest_learns_as_pytorch_does(netlap, device, tmp_path):
    # Two buckets, of 5 and of 2 letters; the second has a batch that must be filled up.
    batches = [["abcab", "ccba"], ["ab", "ca"], ["bb"]]
    clips = {text: speak(text, tmp_path / f"a, {text}.wav") for batch in batches for text in batch}
    rows = "".join(f'"a, {text}.wav";{text.upper()}\r\n\r\n' for text in clips)
    (tmp_path / "clips.csv").write_text("\ufefffile;text\r\n" + rows, newline="")
    (tmp_path / "vocab.json").write_text(json.dumps({"a": 0, "b": 1, "c": 2, "<pad>": 3}))
    torch.manual_seed(0)
    model = Listener()
    path = export(model, clips["ab"][None], tmp_path / "model.onnx", dynamic=(0, 1))

    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    losses = []
    for batch in 30 * batches:
        x = nn.utils.rnn.pad_sequence([clips[text] for text in batch], batch_first=True)
        labels = torch.tensor([ord(letter) - 97 for letter in "".join(batch)])
        lengths = [len(text) for text in batch]
        logs = model(x).log_softmax(2).transpose(0, 1)
        loss = F.ctc_loss(logs, labels, [3 * n for n in lengths], lengths, blank=3)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())

    flags = f"--device {device} --loss ctc --optimizer adam --lr 0.01 --batch 2 --epochs 30 "
    flags += "--no-shuffle --tune off --vocab"
    run = train(netlap, path, tmp_path / "clips.csv", flags, tmp_path / "vocab.json")
    assert run.losses[:15] == pytest.approx(losses[:15], rel=1e-3)
    assert sum(run.losses[-3:]) == pytest.approx(sum(losses[-3:]), rel=0.1)
    assert run.epochs[-1]["loss"] < run.epochs[0]["loss"] / 10


@pytest.mark.skipif(not ctypes.util.find_library("sndfile"), reason="libsndfile is not installed")
@pytest.mark.parametrize(("samples", "cause"), [(100, "/filters/Conv"), (200, "too few frames")])
def test_a_clip_that_is_too_short_is_named(netlap, tmp_path, samples, cause):
    x = speak("abc", tmp_path / "long.wav")
    with wave.open(str(tmp_path / "short.wav"), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(np.arange(samples, dtype=np.int16).tobytes())
    (tmp_path / "clips.tsv").write_text("long.wav\tabc\nshort.wav\tabc\n")
    (tmp_path / "vocab.json").write_text(json.dumps(["<pad>", "a", "b", "c"]))
    path = export(Listener(), x[None], tmp_path / "model.onnx", dynamic=(0, 1))
    flags = ["--device=cpu", "--loss=ctc", "--vocab", tmp_path / "vocab.json"]
    done = netlap("train", path, "--data", tmp_path / "clips.tsv", *flags, status=2)
    said = " ".join(done.stderr.split())
    assert cause in said and "short.wav" in said and "long.wav" not in said


@pytest.mark.skipif(not ctypes.util.find_library("sndfile"), reason="libsndfile is not installed")
def test_a_few_clips_may_be_missing_or_cut(netlap, tmp_path):
    texts = ["abc", "cba", "bac", "cab", "acb", "bca", "aab", "bba"]
    x = [speak(text, tmp_path / f"{text}.wav") for text in texts]
    path = export(Listener(), x[0][None], tmp_path / "model.onnx", dynamic=(0, 1))
    (tmp_path / "vocab.json").write_text(json.dumps(["<pad>", "a", "b", "c"]))
    for name, part in (("all.tsv", texts), ("whole.tsv", texts[2:])):
        (tmp_path / name).write_text("".join(f"{text}.wav\t{text}\n" for text in part))
    Path("whole.tsv").write_text(Path("whole.tsv").read_text().replace("\n", "\u00a0\n"))
    Path("abc.wav").unlink()
    Path("cba.wav").write_bytes(Path("cba.wav").read_bytes()[:1000])
    flags = "--device cpu --loss ctc --vocab vocab.json --lr 0 --batch 4"
    run, whole = (train(netlap, path, tmp_path / name, flags) for name in ("all.tsv", "whole.tsv"))
    assert run.epochs[0]["loss"] == pytest.approx(whole.epochs[0]["loss"], rel=1e-5)
    assert "line 1" in run.unreadable[0]["reason"] and "cut short" in run.unreadable[1]["reason"]
    Path("bba.wav").unlink()
    said = netlap("train", path, "--data=all.tsv", *flags.split(), status=2).stderr
    assert "line 8" in said and "3 of 8 samples" in said and "training" not in said
