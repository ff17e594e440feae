"""Both kinds of install, used from a folder outside the checkout."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from conftest import PROGRAM, ROOT
from huggingface_hub import hf_hub_download
from torch import nn

BUILD = PROGRAM.parent
WITH_LENGTHS = ROOT / "tests/python/wheel/with_lengths.py"
PUBLISHED = {
    "minilm": ["Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"],
    "whisper": ["Xenova/whisper-tiny", "onnx/encoder_model.onnx", "onnx/decoder_model_merged.onnx"],
    "piper": ["rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"],
}


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
    return done.stdout


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A small classifier, and PyTorch's results for it."""
    folder = tmp_path_factory.mktemp("home")
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 5))
    x, target = torch.randn(6, 3, 8, 8), torch.tensor([0, 1, 2, 3, 4, 0])
    names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": {0: "n"}}}
    torch.onnx.export(model, x, folder / "model.onnx", dynamo=False, **names)
    y = model(x)
    loss = nn.functional.cross_entropy(y, target)
    loss.backward()
    arrays = {"x": x, "target": target, "y": y, "loss": loss, "gradient": model[0].weight.grad}
    np.savez(folder / "expected.npz", **{k: v.detach().numpy() for k, v in arrays.items()})
    return folder


@pytest.fixture(scope="module")
def prefix(home):
    """The installed package, moved from where it was installed."""
    run("cmake", "--install", BUILD, "--prefix", home / "staged")
    return (home / "staged").rename(home / "prefix")


def test_the_installed_program_runs(home, prefix):
    assert "y" in run(prefix / "bin" / "netlap", "run", "model.onnx", "--device", "cpu", cwd=home)


def test_every_released_header_is_installed(prefix):
    headers = (ROOT / "tests" / "release_1" / "headers.txt").read_text().split()
    source = "".join(f"#include <{header}>\n" for header in headers)
    run("c++", "-std=c++20", "-fsyntax-only", f"-I{prefix}/include", "-xc++", "-", input=source)


@pytest.mark.parametrize("project", ["examples/cpp", "tests/release_1"])
def test_a_program_builds_against_the_installed_package(home, prefix, project, tmp_path):
    run("cmake", ROOT / project, "-B", tmp_path, "-GNinja", f"-Dnetlap_ROOT={prefix}")
    run("cmake", "--build", tmp_path)
    lines = run(tmp_path / "tour", "model.onnx", "trained.onnx", cwd=home).splitlines()
    assert lines[0].startswith("scores: f32[1,5]") and lines[1].startswith("step: ")
    losses = [float(line.removeprefix("loss: ")) for line in lines[2:]]
    assert len(losses) == 5 and losses[-1] < losses[0]
    onnx.checker.check_model(home / "trained.onnx")


@pytest.fixture(scope="module")
def site(home):
    """The wheel, installed. Only the bindings are compiled; NETLAP_WHEEL names a ready one."""
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    wheel = os.environ.get("NETLAP_WHEEL")
    if not wheel:
        if not (BUILD / "CMakeCache.txt").exists():
            pytest.skip(f"{BUILD} is not a build folder, and NETLAP_WHEEL names no wheel")
        settings = [f"-Ccmake.define.NETLAP_BUILD={BUILD}", f"-Cbuild-dir={BUILD}/wheel"]
        run(*pip, "wheel", *offline, *settings, "-w", home, ROOT)
        (wheel,) = home.glob("netlap-*.whl")
    run(*pip, "install", *offline, "--target", home / "site", wheel)
    return {"cwd": home, "env": os.environ | {"PYTHONPATH": str(home / "site")}}


def test_the_wheel_needs_only_numpy(home, site):
    """-S hides the other packages, and with them PyTorch and NVIDIA's wheels."""
    for path in (np.__path__[0], np.__path__[0] + ".libs"):
        (home / "site" / os.path.basename(path)).symlink_to(path)
    command = [sys.executable, "-S", home / "site" / "bin" / "netlap", "run", "model.onnx"]
    assert "f32[1,5]" in run(*command, **site)
    assert "ok" in run(sys.executable, "-S", ROOT / "tests/python/wheel/with_numpy.py", **site)


def test_the_wheel_takes_pytorch_tensors(site, device):
    assert "ok" in run(sys.executable, ROOT / "tests/python/wheel/with_torch.py", device, **site)


@pytest.mark.parametrize("case", ["wav2vec2", "language_models", "detector"])
def test_any_length_agrees_with_onnx_runtime(site, device, case):
    assert "ok" in run(sys.executable, WITH_LENGTHS, device, case, **site)


@pytest.mark.parametrize("case", PUBLISHED)
def test_published_models_take_any_length(site, from_hub, device, case):
    repository, *names = PUBLISHED[case]
    paths = [from_hub(hf_hub_download, repository, name) for name in names]
    assert "ok" in run(sys.executable, WITH_LENGTHS, device, case, *paths, **site)
