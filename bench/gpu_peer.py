"""Times netlap beside PyTorch on one GPU, in one run, and prints the table of docs/performance.md.

netlap runs PyTorch's own ONNX export of each network, first with an empty cache and then again with
the cache that the first run left. Every profile, and PyTorch's figures, are saved in the folder.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
PROGRAM = os.environ.get("NETLAP", str(HERE.parent / "build" / "netlap"))
WORKLOADS = [
    "resnet50:infer:1",
    "resnet50:infer:256",
    "resnet50:train:64",
    "resnet50:train:256",
    "separator:infer:2",
    "separator:train:8",
    "wav2vec2:infer:1",
    "whisper:infer:16",
]

Row = dict[str, Any]


def profile(workload: str, model: Path, precision: str, folder: Path) -> Row | None:
    """netlap's profile, with the wall time of that first run and of a cached start."""
    name, task, batch = workload.split(":")
    command = [PROGRAM, "profile", str(model), "--device=cuda", f"--batch={batch}"]
    command += [f"--precision={precision}", "--json=-"]
    if task == "train":
        loss = "cross-entropy" if name == "resnet50" else "mse"
        command += ["--train", f"--loss={loss}", "--optimizer=sgd", "--lr=0.001", "--momentum=0.9"]
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NETLAP_CACHE_DIR": cache}
        runs = []
        for extra in ([], ["--warmup=0", "--duration=0"]):
            start = time.monotonic()
            done = subprocess.run(command + extra, capture_output=True, text=True, env=environment)
            if done.returncode != 0:
                print(f"{workload} {precision}: {done.stderr[-500:]}", file=sys.stderr)
                return None
            runs.append((json.loads(done.stdout), time.monotonic() - start))
    record: Row = runs[0][0] | {"first_run_seconds": runs[0][1], "cached_seconds": runs[1][1]}
    (folder / f"{workload.replace(':', '-')}-{precision}.json").write_text(json.dumps(record))
    print(f"{workload} netlap {precision}: {record['step_ms']['median']:.3f} ms", file=sys.stderr)
    return record


def time_pytorch(arguments: argparse.Namespace) -> list[Row]:
    """Its rows are saved as they come, so a run that is cut short keeps them."""
    if not arguments.variants:
        return []
    options = [f"--variants={arguments.variants}", f"--mode={arguments.mode}"]
    path = arguments.out / "pytorch.jsonl"
    with path.open("w") as rows:
        command = [sys.executable, str(HERE / "pytorch_peer.py"), *options, *arguments.workloads]
        subprocess.run(command, stdout=rows, check=False)
    return [json.loads(line) for line in path.read_text().splitlines() if line.startswith("{")]


def print_table(records: dict[tuple[str, str], Row], peers: list[Row]) -> None:
    head = ["Workload", "Precision", "netlap ms", "PyTorch ms", "Ratio", "Roofline ms"]
    head += ["netlap MiB", "PyTorch MiB", "First run s", "Cached s"]
    print("| " + " | ".join(head) + " |\n" + "|---" * len(head) + "|")
    for (workload, precision), record in records.items():
        step = record["step_ms"]["median"]
        rivals = [
            row
            for row in peers
            if row["workload"] == workload and row["variant"].startswith(precision)
        ]
        roofline = sum((op.get("roofline") or {}).get("ms", 0) for op in record["ops"])
        cells = [
            workload,
            precision,
            f"{step:.3f}",
            ", ".join(f"{row['ms']:.3f} ({row['variant']})" for row in rivals),
            f"{min(row['ms'] for row in rivals) / step:.2f}" if rivals else "",
            f"{roofline:.3f}",
            str(record["peak_bytes"] >> 20),
            ", ".join(str(row["peak_mib"]) for row in rivals),
            f"{record['first_run_seconds']:.1f}",
            f"{record['cached_seconds']:.1f}",
        ]
        print("| " + " | ".join(cells) + " |")
    for card in {f"{record['device']}; {record['libraries']}" for record in records.values()}:
        print(f"\n{card}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, help="NETWORK:infer|train:BATCH")
    parser.add_argument("--out", type=Path, default=Path("build/bench"))
    parser.add_argument("--precisions", default="fp16", help="netlap's, separated by commas")
    parser.add_argument("--variants", default="fp16-graph,fp16-compile", help="PyTorch's, or none")
    parser.add_argument("--mode", default="default", help="torch.compile's")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)

    records = {}
    with tempfile.TemporaryDirectory() as folder:
        models = {w: Path(folder) / f"{i}.onnx" for i, w in enumerate(arguments.workloads)}
        few_threads = os.environ | {"OMP_NUM_THREADS": "3"}
        exports = {
            w: subprocess.Popen([sys.executable, HERE / "export.py", w, path], env=few_threads)
            for w, path in models.items()
        }
        for workload, export in exports.items():
            for precision in arguments.precisions.split(",") if export.wait() == 0 else []:
                if record := profile(workload, models[workload], precision, arguments.out):
                    records[workload, precision] = record
    print_table(records, time_pytorch(arguments))
    return 0 if len(records) == len(models) * len(arguments.precisions.split(",")) else 1


if __name__ == "__main__":
    sys.exit(main())
