"""Measures what `netlap quantize` costs models with real weights: quantized_accuracy.py JOB...

The data comes from Debian's dataset-fashion-mnist and pocketsphinx-testdata, and the published
models from their hub. It fails if a loss is larger than the limit that each job states.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import timm
import torch
import transformers
from export import export_model
from fashion_mnist import RECIPE
from gpu_peer import PROGRAM
from huggingface_hub import hf_hub_download
from PIL import Image
from quantized import by_onnx_runtime
from sequence_exports import export_ctc
from torchvision import transforms

FASHION = Path("/usr/share/datasets/fashion-mnist")
CLIPS = Path("/usr/share/pocketsphinx/test/data")
TYPES = ("int8", "fp8")


def netlap(*arguments: object) -> Any:
    return json.loads(subprocess.check_output([PROGRAM, *map(str, arguments), "--json=-"]))


def quantized(model: Path, to: str, *data: object) -> Path:
    netlap("quantize", model, "--to", to, *data, "-o", model.with_stem(to))
    return model.with_stem(to)


def fashion(folder: Path, _photos: Path) -> bool:
    """Each type may lose one point of test accuracy."""
    model = folder / "fashion.onnx"
    netlap("train", "small-cnn", "--data", FASHION, *RECIPE.split(), "-o", model)
    models = {"fp32": model} | {to: quantized(model, to, "--data", FASHION) for to in TYPES}
    test = ("--data", FASHION / "t10k-images-idx3-ubyte.gz", "--batch=100")
    scores = {name: netlap("eval", path, *test)["accuracy"] for name, path in models.items()}
    print("Fashion-MNIST, accuracy:", ", ".join(f"{k} {v:.2%}" for k, v in scores.items()))
    return all(score >= scores["fp32"] - 0.01 for score in scores.values())


def wav2vec2(folder: Path, _photos: Path) -> bool:
    """Each type may raise the word error rate by 0.02. The same ten clips calibrate it."""
    name = "facebook/wav2vec2-base-960h"
    model = export_ctc(transformers.Wav2Vec2ForCTC.from_pretrained(name), folder / "ctc.onnx")
    with (folder / "clips.tsv").open("w") as manifest:
        for texts in sorted(CLIPS.glob("[cl]*/*transcription")):
            for text, clip in re.findall(r"<s> (.*?) +</s> \((.*)\)", texts.read_text()):
                print(texts.with_name(f"{clip}.wav"), text.upper(), sep="\t", file=manifest)
    data = ("--data", manifest.name, "--vocab", hf_hub_download(name, "vocab.json"), "--batch=1")
    models = {"fp32": model} | {to: quantized(model, to, *data) for to in TYPES}
    rates = {name: netlap("eval", path, *data)["word_error_rate"] for name, path in models.items()}
    print("wav2vec2-base-960h, word errors:", ", ".join(f"{k} {v:.2%}" for k, v in rates.items()))
    return all(rate <= rates["fp32"] + 0.02 for rate in rates.values())


def resnet50(folder: Path, photos: Path) -> bool:
    """INT8 logits must be as near to FP32 as ONNX Runtime's. The inputs are crops of the photos."""
    images = [Image.open(path).convert("RGB") for path in sorted(photos.glob("*.[jp][pn]g"))]
    normalise = transforms.Normalize(
        timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD
    )
    crop = transforms.Compose([transforms.RandomResizedCrop(224), transforms.ToTensor(), normalise])
    torch.manual_seed(0)
    for name in ("calibration", "test"):
        x = torch.stack([crop(images[i % len(images)]) for i in range(32)])
        np.savez(folder / f"{name}.npz", x0=x.numpy())
    network, model = (
        timm.create_model("resnet50.a1_in1k", pretrained=True).eval(),
        folder / "r.onnx",
    )
    export_model(network, [x[:2]], False, model)
    by_onnx_runtime(model, folder / "calibration.npz", folder / "ort.onnx")
    logits = {
        "ONNX Runtime": onnxruntime.InferenceSession(folder / "ort.onnx").run(
            None, {"x0": x.numpy()}
        )[0]
    }
    for to in TYPES:
        path = quantized(model, to, "--data", folder / "calibration.npz")
        netlap("run", path, "--inputs", folder / "test.npz", "-o", folder / "y.npz")
        logits[to] = np.load(folder / "y.npz")["y"]
    with torch.no_grad():
        expected = network(x).numpy()
    errors = {k: np.linalg.norm(v - expected) / np.linalg.norm(expected) for k, v in logits.items()}
    print("ResNet-50, error of the logits:", ", ".join(f"{k} {v:.3f}" for k, v in errors.items()))
    return bool(errors["int8"] <= errors["ONNX Runtime"])


JOBS = {job.__name__: job for job in (fashion, wav2vec2, resnet50)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="+", choices=list(JOBS))
    samples = Path("/usr/share/matplotlib/mpl-data/sample_data")
    parser.add_argument(
        "--photos", type=Path, default=samples, help="a folder of JPEG or PNG files"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        passed = [JOBS[name](Path(folder), arguments.photos) for name in arguments.jobs]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
