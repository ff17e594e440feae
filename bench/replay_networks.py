"""Captures real networks in PyTorch and replays them: replay_networks.py [--out DIR] [CASE...]

Exits with 1 unless each agrees, a changed weight is traced to its layer and, on a GPU, the NCHW
FP16 ResNet-50 gets the layout finding. Cases prepare side by side and take turns on the device.
"""

import argparse
import contextlib
import fcntl
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
PROGRAM = os.environ.get("NETLAP", str(ROOT / "build" / "netlap"))
BATCHES = {"resnet50": 32, "resnet50-train": 32, "separator": 2, "wav2vec2": 1}
CHANGED_LAYER = "layer3.1.conv2"


@contextlib.contextmanager
def turn(args: argparse.Namespace) -> Iterator[None]:
    with open(args.out / ".lock", "w") as lock:
        if not args.together:
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def capture_case(case: str, folder: Path, args: argparse.Namespace) -> None:
    """Inference is in plain FP16, and training under FP16 autocast. The CPU stays in FP32."""
    sys.path.append(str(ROOT / "tools" / "python"))
    import netlap
    import torch
    from workloads import NETWORKS, settle

    capture, on_gpu = netlap.capture, args.device == "cuda"
    name, _, train = case.partition("-")
    batch = args.batch or BATCHES[case]
    torch.manual_seed(0)
    torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // len(BATCHES)))
    model = NETWORKS[name].build().to(args.device)
    inputs = [x.to(args.device) for x in NETWORKS[name].inputs(batch)]
    options: dict[str, Any] = {"duration": args.duration}
    if train:
        options["loss"], options["target"] = "cross-entropy", torch.arange(batch).to(args.device)
        options["optimizer"] = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    with turn(args):
        settle(model, inputs).train(bool(train))
        if on_gpu and not train:
            model, inputs = model.half(), [x.half() for x in inputs]
        with torch.autocast(args.device, enabled=on_gpu and bool(train)):
            capture(model, inputs, folder, **options)


def replay(folder: Path, title: str, args: argparse.Namespace) -> dict[str, Any]:
    result = args.out / f"{title}.json"
    result.unlink(missing_ok=True)
    timing = [f"--warmup={args.duration / 2}", f"--duration={args.duration}"]
    options = [f"--device={args.device}", f"--tune={args.tune}", f"--json={result}", *timing]
    with turn(args):
        done = subprocess.run([PROGRAM, "replay", str(folder), *options], stdout=subprocess.PIPE)
    print(f"\n=== {title}\n{done.stdout.decode()}", flush=True)
    return json.loads(result.read_text())


def change_weight(folder: Path) -> None:
    import onnx

    model = onnx.load(folder / "model.onnx")
    (weight,) = [w for w in model.graph.initializer if w.name == f"{CHANGED_LAYER}.weight"]
    weight.CopyFrom(onnx.numpy_helper.from_array(-onnx.numpy_helper.to_array(weight), weight.name))
    onnx.save(model, folder / "model.onnx")


def run_case(case: str, args: argparse.Namespace) -> bool:
    with tempfile.TemporaryDirectory() as name:
        capture_case(case, Path(name), args)
        result = replay(Path(name), case, args)
        checks = {"agrees": result["agrees"]}
        if case == "resnet50":
            if args.device == "cuda":
                kinds = [finding["kind"] for finding in result["findings"]]
                checks["layout finding"] = "layout-conversion" in kinds
            change_weight(Path(name))
            first = replay(Path(name), "changed", args)["first_divergence"]
            checks["changed weight traced"] = bool(first) and first["layer"] == CHANGED_LAYER
    for title, passed in checks.items():
        print(f"{'PASS' if passed else 'FAIL'} {case}: {title}", flush=True)
    return all(checks.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=", ".join(BATCHES))
    parser.add_argument("--out", type=Path, default=Path("replays"), help="for the JSON results")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--batch", type=int)
    parser.add_argument("--tune", default="on", choices=["on", "off"])
    parser.add_argument("--duration", type=float, default=0.3, help="seconds of timing for each")
    parser.add_argument("--together", action="store_true", help="quicker, but times mean nothing")
    parser.add_argument("--only", help=argparse.SUPPRESS)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    if args.only:
        return 0 if run_case(args.only, args) else 1
    command = [sys.executable, *sys.argv]
    jobs = [subprocess.Popen([*command, f"--only={case}"]) for case in args.cases or BATCHES]
    statuses = [job.wait() for job in jobs]
    return 1 if any(statuses) else 0


if __name__ == "__main__":
    sys.exit(main())
