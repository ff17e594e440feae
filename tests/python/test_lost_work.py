"""Whatever ends a training run early leaves a checkpoint, and a few bad samples do not end it."""

import json
import os
import re
import resource
import shutil
import signal
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from conftest import PROGRAM
from PIL import Image
from safetensors.numpy import load_file
from torch import nn
from training import export, save_data, train, weights_of


@pytest.fixture(scope="module")
def mlp(tmp_path_factory):
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.3), nn.Linear(16, 4)
    )
    x = torch.randn(24, 8)
    return export(model, x, tmp_path_factory.mktemp("mlp") / "model.onnx"), x.numpy()


@pytest.fixture
def job(netlap, mlp, tmp_path, device):
    """A run of three steps an epoch. `resume` checks that it ends as an undisturbed one does."""
    model, x = mlp
    target = x[:, :4].argmax(1)
    data = save_data(tmp_path / "data.npz", x, target)
    out = tmp_path / "out.onnx"
    words = ["train", model, "--data", data, "--device", device, "--deterministic", "--batch=8"]
    words += ["--optimizer=adam", "--no-shuffle"]

    def resume(*more):
        save_data(data, x, target)
        assert "resuming from" in netlap(*words, "-o", out, *more, "--resume").stderr
        epochs = [word for word in more if str(word).startswith("--epochs")]
        netlap(*words, *epochs, "-o", tmp_path / "alone.onnx")
        assert out.read_bytes() == (tmp_path / "alone.onnx").read_bytes()

    folder = tmp_path / "out.onnx.checkpoint"
    command = [PROGRAM, *words, "-o", out]
    return SimpleNamespace(**locals())


def batches_in(folder):
    return load_file(folder / "checkpoint.safetensors")["netlap.batches"].item()


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM, signal.SIGUSR1, signal.SIGXCPU])
def test_a_signal_that_comes_twice(job, number):
    def as_in_a_terminal():
        signal.signal(number, signal.SIG_DFL)

    command = [*job.command, "--epochs=1000000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, preexec_fn=as_in_a_terminal) as process:
        assert process.stdout.readline().startswith(b"epoch")
        process.send_signal(number)
        process.send_signal(number)
        # Nobody reads the pipe any more, so the signal must also end a write that waits.
        assert process.wait(60) == 128 + number
    job.resume(f"--epochs={batches_in(job.folder) // 3 + 2}")


def test_nohup_is_respected(job):
    with subprocess.Popen(["nohup", *job.command, "--epochs=2000"], stdout=subprocess.PIPE) as run:
        assert run.stdout.readline().startswith(b"epoch")
        run.send_signal(signal.SIGHUP)
        run.communicate()
    assert run.returncode == 0 and job.out.exists()


@pytest.mark.parametrize("kind", ["full", "closed", "broken pipe"])
@pytest.mark.parametrize("descriptors", [(1,), (2,), (1, 2)])
def test_output_that_cannot_be_written(job, kind, descriptors):
    def spoil():
        reader, writer = os.pipe()
        os.close(reader)
        bad = os.open("/dev/full", os.O_WRONLY) if kind == "full" else writer
        for descriptor in descriptors:
            os.close(descriptor) if kind == "closed" else os.dup2(bad, descriptor)

    done = subprocess.run([*job.command, "--epochs=3"], preexec_fn=spoil)
    assert done.returncode == (2 if 1 in descriptors else 0)
    if done.returncode != 0:
        assert batches_in(job.folder) == 3
        job.resume("--epochs=3")


def test_a_model_that_cannot_be_written(netlap, job, tmp_path):
    done = netlap(*job.words, "-o", "/dev/full", "--json=-", status=2, cwd=tmp_path)
    assert "No space left" in done.stderr
    assert json.loads(done.stdout)["checkpoint"] == "netlap.checkpoint"
    job.resume("--checkpoint", tmp_path / "netlap.checkpoint")


def test_a_checkpoint_that_cannot_be_written_goes_elsewhere(netlap, job, tmp_path):
    job.folder.touch()
    spare = {"env": os.environ | {"TMPDIR": str(tmp_path)}, "stderr": subprocess.PIPE, "text": True}
    with open("/dev/full", "w") as full:
        said = subprocess.run([*job.command, "--epochs=2"], stdout=full, **spare).stderr
    job.resume("--epochs=2", "--checkpoint", re.search(r"--resume and --checkpoint (.*)", said)[1])

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    said = subprocess.run(
        job.command, preexec_fn=limit_files, stdout=subprocess.PIPE, **spare
    ).stderr
    assert "no checkpoint could be saved" in said and "File too large" in said


@pytest.mark.parametrize("fault", ["NaN", "class"])
def test_a_bad_batch(netlap, job, fault):
    x, target = job.x.copy(), job.target.copy()
    if fault == "NaN":
        x[20] = np.nan
    else:
        target[20] = 9
    save_data(job.data, x, target)
    assert fault in netlap(*job.command[1:], "--epochs=2", status=2).stderr
    assert batches_in(job.folder) == 2
    job.resume("--epochs=2")


def test_a_run_that_diverges_keeps_its_last_checkpoint(netlap, job):
    netlap(*job.command[1:], "--checkpoint", job.folder)
    good = (job.folder / "checkpoint.safetensors").read_bytes()
    again = [*job.command[1:], "--checkpoint", job.folder, "--resume", "--epochs=9"]
    assert (
        "--checkpoint " + str(job.folder / "failed") in netlap(*again, "--lr=1e37", status=2).stderr
    )
    assert "no checkpoint could" in netlap(*again, "--lr=1e39", "--steps=4", status=2).stderr
    assert (job.folder / "checkpoint.safetensors").read_bytes() == good


def test_a_forgotten_resume_does_not_destroy_the_checkpoint(job):
    with open("/dev/full", "w") as full:
        for steps in (2, 1):
            command = [*job.command, f"--steps={steps}"]
            said = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True).stderr
    assert str(job.folder / "previous") in said
    assert (batches_in(job.folder), batches_in(job.folder / "previous")) == (1, 2)


def test_a_step_that_fails_after_its_update_is_counted(netlap, device, tmp_path):
    x = torch.tensor([[0], [1], [2], [3]])
    path = export(nn.Sequential(nn.Embedding(4, 2), nn.Flatten()), x, tmp_path / "model.onnx")
    data = save_data(tmp_path / "data.npz", [[0], [1], [99], [3]], [0, 1, 0, 1])
    flags = f"--device {device} --batch 1 --no-shuffle --checkpoint {tmp_path}"
    said = netlap("train", path, "--data", data, *flags.split(), status=2).stderr
    assert "out of range" in said and "after step 3, which includes the batch that failed" in said
    assert len(train(netlap, path, data, flags + " --resume").losses) == 1


@pytest.fixture
def photos(tmp_path):
    """20 images for training and 8 for validation, a model, and its loss on each image."""
    random = np.random.default_rng(0)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(48, 2))
    losses = {}
    for split, count in (("train", 20), ("val", 8)):
        for i in range(count):
            label = 2 * i // count
            path = tmp_path / "images" / split / "ab"[label] / f"{i:02}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            pixels = random.integers(0, 256, (4, 4, 3), np.uint8)
            Image.fromarray(pixels).save(path)
            x = torch.tensor(pixels).permute(2, 0, 1)[None] / 255
            losses[path] = F.cross_entropy(model(x), torch.tensor([label])).item()
    return export(model, x, tmp_path / "model.onnx"), tmp_path / "images", losses


RAW = "--no-augment --image-mean 0 --image-std 1 --image-crop 1"


@pytest.mark.parametrize("batch", [1, 2, 7])
def test_a_few_unreadable_samples_are_skipped(netlap, device, photos, batch):
    model, root, losses = photos
    broken = [list(losses)[i] for i in (2, 3, 19, 21)]
    for path in broken:
        path.write_bytes(path.read_bytes()[:60])
    run = train(netlap, model, root, f"--device {device} --lr 0 --batch {batch} --epochs 2 {RAW}")
    assert [entry["sample"] for entry in run.unreadable] == [str(path) for path in broken]
    assert all(run.stderr.count(str(path)) == 1 for path in broken)
    for epoch in run.epochs:
        counts = (
            epoch["samples"],
            epoch["unreadable_samples"],
            epoch["unreadable_validation_samples"],
        )
        assert counts == (17, 3, 1)
        for split, key in (("train", "loss"), ("val", "validation_loss")):
            rest = [v for k, v in losses.items() if k.parts[-3] == split and k not in broken]
            assert epoch[key] == pytest.approx(np.mean(rest), rel=1e-4)


def test_skipping_a_sample_trains_as_removing_it_does(netlap, photos):
    model, root, losses = photos
    path = list(losses)[4]
    path.write_text("not an image")
    for sizes in ("--batch 20 --steps 3", "--batch 1 --steps 6 --accumulate 4"):
        flags = f"--device cpu --lr 0.1 --momentum 0.9 --no-shuffle {RAW} {sizes}"
        skipped = weights_of(train(netlap, model, root, flags).path)
        path.rename(root.parent / "away")
        for name, value in weights_of(train(netlap, model, root, flags).path).items():
            np.testing.assert_allclose(skipped[name], value, atol=1e-6)
        (root.parent / "away").rename(path)
    strict = ["--max-unreadable=0", "-o", root.parent / "out.onnx"]
    assert path.name in netlap("train", model, "--data", root, *strict, status=2).stderr


@pytest.mark.parametrize("remedy", ["mend", "remove"])
@pytest.mark.parametrize("split", ["train", "val"])
def test_many_unreadable_samples_end_the_run(netlap, photos, tmp_path, split, remedy):
    model, root, losses = photos
    broken = [path for path in losses if path.parts[-3] == split][1::2]
    for path in broken:
        path.write_bytes(b"")
    flags = f"--device cpu --batch 2 --epochs 2 --no-shuffle --checkpoint {tmp_path}"
    said = netlap("train", model, "--data", root, *flags.split(), status=2).stderr
    assert "--max-unreadable" in said and "--resume" in said
    assert batches_in(tmp_path) == (5 if split == "train" else 10)
    for path in broken:
        shutil.copy(next(iter(losses)), path) if remedy == "mend" else path.unlink()
    run = train(netlap, model, root, flags + " --resume")
    assert run.finished and run.epochs[-1]["epoch"] == 2 and run.unreadable == []
    assert run.epochs[-1]["samples"] == (10 if (split, remedy) == ("train", "remove") else 20)
