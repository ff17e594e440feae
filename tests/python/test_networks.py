"""Whole networks against PyTorch. With NETLAP_FULL_SIZE=1 they have their published sizes."""

import functools
import json
import os
import warnings
from pathlib import Path
from types import SimpleNamespace

import networks
import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers as hf
import workloads
from safetensors.torch import save_file
from test_audio import read_wave
from training import error, train, weights_of

FULL_SIZE = os.environ.get("NETLAP_FULL_SIZE") == "1"
TOLERANCES = {"fp32": 1e-4, "fp16": 2e-2}
EXPORTERS = {
    # Before opset 17 there is no operator for layer norm or GELU, so both are spelled out.
    "torchscript": {"dynamo": False, "opset_version": 14},
    "dynamo": {"dynamo": True, "verbose": False},
}


def export(model, inputs, path, **options):
    """Returns the inputs by name."""
    named = {f"x{i}": x.numpy() for i, x in enumerate(inputs)}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model, tuple(inputs), path, input_names=list(named), output_names=["y"], **options
        )
    return named


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    @functools.cache
    def make(name, exporter):
        case = networks.make(name, FULL_SIZE)
        with torch.no_grad():
            expected = {"y": case.model(*case.inputs)}
        folder = tmp_path_factory.mktemp(name)
        model = folder / "model.onnx"
        np.savez(folder / "x.npz", **export(case.model, case.inputs, model, **EXPORTERS[exporter]))
        source = [model, "--inputs", folder / "x.npz"]
        norms = sum(isinstance(layer, torch.nn.LayerNorm) for layer in case.model.modules())
        return SimpleNamespace(
            source=source, expected=expected, attentions=case.attentions, norms=norms
        )

    return make


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("name", networks.BUILDERS)
def test_inference(netlap, exported, tmp_path, device, name, exporter, precision):
    case = exported(name, exporter)
    options = ["--device", device, "--precision", precision, "--tune", "off"]
    netlap("run", *case.source, *options, "-o", tmp_path / "y.npz")
    assert error(np.load(tmp_path / "y.npz"), case.expected) < TOLERANCES[precision]


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize(
    "name", [name for name in networks.BUILDERS if name not in ("separator", "unet")]
)
def test_attention_norms_and_gelu_are_recognised(netlap, exported, name, exporter):
    case = exported(name, exporter)
    graph = netlap("inspect", *case.source, "--device", "cpu", "--graph").stdout
    assert graph.count("= Attention(") == case.attentions
    assert graph.count("= Norm(") == case.norms + (name == "wav2vec2")  # its one group norm
    assert not any(f"Pointwise({part})" in graph for part in ("erf", "tanh", "sqrt"))
    assert ("gelu_tanh" in graph) == (name == "gpt2")


@pytest.mark.parametrize("name", networks.BUILDERS)
def test_the_plan(netlap, exported, device, name):
    case = exported(name, "torchscript")
    options = ["--device", device, "--precision", "fp16", "--tune", "off", "--json", "-"]
    profile = netlap("profile", *case.source, *options, "--warmup", 0, "--duration", 0.01)
    ops = json.loads(profile.stdout)["ops"]
    assert not any(op["on_host"] for op in ops)
    if device == "cuda":
        fused = [op["engine"] for op in ops if op["op"] == "Attention"]
        assert len(fused) == case.attentions
        assert all(engine.startswith(("cudnn", "wgmma-flash")) for engine in fused)
        assert not any("Attention needs order" in op["note"] for op in ops)
    if name == "separator":
        readers = [op for op in ops if op["op"] != "Conv" and reads_every_second_bin(op)]
        assert len(readers) == 1
        assert [op["engine"] for op in ops if op["op"] == "Recurrent"] == [
            "persistent" if device == "cuda" else "plain"
        ]


def reads_every_second_bin(op):
    return any(
        view["shape"][1:2] == [2] and len(view["shape"]) == 4 and view["dtype"] == "f32"
        for view in op["inputs"]
    )


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("name", ["separator", "wav2vec2", "whisper_encoder", "gpt2"])
def test_a_training_step(netlap, tmp_path, device, name, precision):
    case = networks.make(name, full=False)
    # Batch norm uses batch statistics, and dropout, which could not be compared, is off.
    case.model.train(name == "separator").requires_grad_(True)
    options = {"training": torch.onnx.TrainingMode.PRESERVE, "do_constant_folding": False}
    path = tmp_path / "model.onnx"
    inputs = export(case.model, case.inputs, path, **EXPORTERS["torchscript"], **options)
    y = case.model(*case.inputs)
    target = torch.randn_like(y)
    F.mse_loss(y, target).backward()
    np.savez(tmp_path / "data.npz", **inputs, target=target)

    flags = f"--device {device} --precision {precision} --tune off --loss mse --lr 1 --steps 1"
    flags += " --no-shuffle" + (" --loss-scale 256" if precision == "fp16" else "")
    before, after = (
        weights_of(path),
        weights_of(train(netlap, path, tmp_path / "data.npz", flags).path),
    )
    expected = {
        k: p.grad for k, p in case.model.named_parameters(remove_duplicate=False) if k in before
    }
    assert len(expected) > 10
    assert error({k: before[k] - after[k] for k in expected}, expected) < TOLERANCES[precision]


def test_the_built_in_separator_takes_pytorch_weights(netlap, tmp_path, device):
    torch.manual_seed(0)
    inputs = {"spectrogram": torch.randn(1, 512, 256, 2), "faces": torch.randn(1, 100, 512)}
    model = workloads.settle(workloads.Separator(), list(inputs.values()))
    with torch.no_grad():
        expected = {"mask": model(*inputs.values())}
    save_file(model.state_dict(), tmp_path / "weights.safetensors")
    np.savez(tmp_path / "x.npz", **inputs)
    source = [
        "separator",
        "--weights",
        tmp_path / "weights.safetensors",
        "--inputs",
        tmp_path / "x.npz",
    ]
    for precision in TOLERANCES if device == "cuda" else ["fp32"]:
        options = ["--device", device, "--precision", precision, "--tune", "off"]
        netlap("run", *source, *options, "-o", tmp_path / "y.npz")
        assert error(np.load(tmp_path / "y.npz"), expected) < TOLERANCES[precision]


def test_wav2vec2_transcribes_speech_as_transformers_does(netlap, from_hub, tmp_path):
    name = "facebook/wav2vec2-base-960h"
    processor = from_hub(hf.Wav2Vec2Processor.from_pretrained, name)
    model = from_hub(hf.Wav2Vec2ForCTC.from_pretrained, name)
    path = tmp_path / "wav2vec2.onnx"
    export(model, [torch.zeros(1, 16000)], path, dynamo=False, dynamic_axes={"x0": {1: "samples"}})
    processor.tokenizer.save_vocabulary(tmp_path)

    clips = sorted(Path("/usr/share/pocketsphinx/test/data").glob("librivox/*.wav"))
    assert len(clips) == 5
    for clip in clips if FULL_SIZE else clips[1::3]:
        samples = processor(read_wave(clip), sampling_rate=16000, return_tensors="pt").input_values
        with torch.no_grad():
            (expected,) = processor.batch_decode(model(samples).logits.argmax(2))
        assert len(expected.split()) > 5
        done = netlap(
            "run",
            path,
            "-i",
            clip,
            "--vocab",
            tmp_path / "vocab.json",
            "--device",
            "cpu",
            "--json",
            "-",
        )
        assert json.loads(done.stdout)["transcripts"] == [expected]
