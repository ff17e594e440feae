"""Times a step of published speech and text models, and RoiAlign, beside ONNX Runtime's CPU."""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from cpu_peer import PROGRAM
from huggingface_hub import hf_hub_download

Job = tuple[str, dict[str, Any]]
RANDOM = np.random.default_rng(0)


def floats(*shape: int) -> Any:
    return RANDOM.standard_normal(shape, dtype=np.float32)


def whisper_encoder(_: Path) -> Job:
    model = hf_hub_download("Xenova/whisper-tiny", "onnx/encoder_model.onnx")
    return model, {"input_features": floats(1, 80, 3000)}


def whisper_token(_: Path) -> Job:
    inputs = {
        "input_ids": np.array([[50]]),
        "encoder_hidden_states": floats(1, 1500, 384),
        "use_cache_branch": np.array([True]),
    }
    for layer in range(4):
        for side, length in (("decoder", 50), ("encoder", 1500)):
            for kind in ("key", "value"):
                inputs[f"past_key_values.{layer}.{side}.{kind}"] = floats(1, 6, length, 64)
    return hf_hub_download("Xenova/whisper-tiny", "onnx/decoder_model_merged.onnx"), inputs


def piper(_: Path) -> Job:
    """Without noise, so that both make a waveform of one length."""
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    phonemes = np.array([[1, 0, *6 * [20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 3, 0], 2]])
    lengths, scales = np.array([phonemes.size]), np.array([0, 1, 0], np.float32)
    inputs = {"input": phonemes, "input_lengths": lengths, "scales": scales}
    return hf_hub_download("rhasspy/piper-voices", voice), inputs


def quantized_minilm(_: Path) -> Job:
    ids = RANDOM.integers(1000, 20000, (1, 128))
    inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"), inputs


def roi_align(folder: Path) -> Job:
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        g (float[1,256,32,32] x, float[150,4] regions, int64[150] batch) => (float[150,256,7,7] y)
        { y = RoiAlign<output_height=7, output_width=7, sampling_ratio=2>(x, regions, batch) }""")
    onnx.save(model, folder / "model.onnx")
    corners = np.sort(RANDOM.uniform(0, 32, (150, 2, 2)), axis=1).astype(np.float32)
    inputs = {"x": floats(1, 256, 32, 32), "regions": corners.reshape(150, 4)}
    return str(folder / "model.onnx"), {**inputs, "batch": np.zeros(150, np.int64)}


JOBS: list[Callable[[Path], Job]] = [
    whisper_encoder,
    whisper_token,
    piper,
    quantized_minilm,
    roi_align,
]


def peer_ms(job: Job, threads: int, seconds: float) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(job[0], options, ["CPUExecutionProvider"])
    samples: list[float] = []
    while len(samples) < 6 or sum(samples) < seconds:
        start = time.perf_counter()
        session.run(None, job[1])
        samples.append(time.perf_counter() - start)
    return statistics.median(samples[1:]) * 1e3


def netlap_ms(job: Job, threads: int, seconds: float, folder: Path) -> float:
    np.savez(folder / "inputs.npz", **job[1])
    options = ["--device=cpu", f"--threads={threads}", f"--duration={seconds}", "--new-shapes=0"]
    command = [PROGRAM, "profile", job[0], f"--inputs={folder}/inputs.npz", *options, "--json=-"]
    return float(json.loads(subprocess.check_output(command))["step_ms"]["median"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, len(os.sched_getaffinity(0))])
    parser.add_argument("--duration", type=float, default=1, help="seconds of timing for each")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        for make in JOBS:
            job = make(Path(name))
            for threads in dict.fromkeys(args.threads):
                peer = peer_ms(job, threads, args.duration)
                own = netlap_ms(job, threads, args.duration, Path(name))
                print(
                    f"{make.__name__}, {threads} threads: netlap {own:.1f} ms, ONNX Runtime "
                    f"{onnxruntime.__version__} {peer:.1f} ms, ratio {own / peer:.2f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
