"""Times netlap beside ONNX Runtime on the CPU, on one ONNX file and with the same threads."""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from workloads import NETWORKS, settle

PROGRAM = os.environ.get("NETLAP", str(Path(__file__).resolve().parents[1] / "build" / "netlap"))


def export(name: str, batch: int, folder: Path) -> dict[str, Any]:
    """Writes model.onnx and inputs.npz, and returns the inputs."""
    torch.manual_seed(0)
    network = NETWORKS[name]
    model = settle(network.build(), network.inputs(2))
    inputs = {f"x{i}": x for i, x in enumerate(network.inputs(batch))}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        names = {"input_names": list(inputs), "output_names": ["y"]}
        torch.onnx.export(model, (*inputs.values(),), folder / "model.onnx", dynamo=False, **names)
    arrays = {key: value.numpy() for key, value in inputs.items()}
    np.savez(folder / "inputs.npz", **arrays)
    return arrays


def time_peer(
    folder: Path, inputs: dict[str, Any], threads: int, seconds: float
) -> tuple[float, Any]:
    """The median milliseconds of a step, and its output."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
    for duration in (seconds / 4, seconds):
        samples: list[float] = []
        while len(samples) < 3 or sum(samples) < duration:
            start = time.perf_counter()
            (output,) = session.run(None, inputs)
            samples.append(time.perf_counter() - start)
    return statistics.median(samples) * 1e3, output


def time_netlap(folder: Path, threads: int, seconds: float) -> tuple[dict[str, Any], Any]:
    """The profile, and the output."""
    common = ["model.onnx", "--inputs=inputs.npz", "--device=cpu", f"--threads={threads}"]
    timing = [f"--warmup={seconds / 4}", f"--duration={seconds}", "--json=-"]
    subprocess.check_output([PROGRAM, "run", *common, "-o", "outputs.npz"], cwd=folder)
    profile = subprocess.check_output([PROGRAM, "profile", *common, *timing], cwd=folder)
    return json.loads(profile), np.load(folder / "outputs.npz")["y"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", nargs="?", default="resnet50", choices=list(NETWORKS))
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, len(os.sched_getaffinity(0))])
    parser.add_argument("--duration", type=float, default=2, help="seconds of timing for each")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        inputs = export(args.network, args.batch, Path(name))
        for threads in dict.fromkeys(args.threads):
            peer_ms, expected = time_peer(Path(name), inputs, threads, args.duration)
            profile, actual = time_netlap(Path(name), threads, args.duration)
            own_ms = profile["step_ms"]["median"]
            error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
            print(
                f"{args.network}, batch {args.batch}, {threads} threads of {profile['device']}: "
                f"netlap {own_ms:.1f} ms, ONNX Runtime {onnxruntime.__version__} {peer_ms:.1f} ms, "
                f"ratio {own_ms / peer_ms:.2f}, outputs differ by {error:.1e}",
                flush=True,
            )


if __name__ == "__main__":
    main()
