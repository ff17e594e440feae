"""Times netlap beside PyTorch on one GPU, in one run, and prints the tables of docs/performance.md.

First the networks are exported and the peers compile, all side by side. Each peer is then timed
while the others wait. Once they have ended, netlap tunes PyTorch's own ONNX export of each network
from an empty cache, and then times one after the other. Every profile, and the peers' figures,
are saved in the folder as they come. The tables show all that the folder holds.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from turns import Row, time_in_turn
from workloads import network_named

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
WIDER_WORKLOADS = [
    "convnext_tiny:infer:64",
    "conformer:train:16",
    "efficientnet_b0:train:64",
    "unet:infer:16",
    "bert:infer:32",
    "bert:train:32",
    "vit_b_16:train:64",
    "mobilenet_v3:infer:128",
    "gpt2:train:8",
    "vocoder:infer:1",
]


JAX_WORKLOADS = ["resnet50:infer:256", "resnet50:train:256"]


def script(name: str, *arguments: str) -> list[str]:
    return [sys.executable, str(HERE / name), *arguments]


def output_of(command: list[str], **environment: str) -> str | None:
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    if done.returncode == 0:
        return done.stdout
    print(f"{' '.join(command)}: {done.stderr[-1500:]}", file=sys.stderr, flush=True)
    return None


def save(folder: Path, name: str, row: Row, milliseconds: float) -> None:
    (folder / f"{name.replace(':', '-')}.json").write_text(json.dumps(row))
    print(f"{time.strftime('%X')} {name}: {milliseconds:.3f} ms", file=sys.stderr, flush=True)


def profile_command(workload: str, precision: str, scratch: Path) -> list[str]:
    name, task, batch = workload.split(":")
    command = [PROGRAM, "profile", str(scratch / f"{workload}.onnx"), "--device=cuda"]
    command += [f"--batch={batch}", f"--precision={precision}", "--json=-"]
    if task == "train":
        loss = "cross-entropy" if network_named(name).classifies else "mse"
        command += ["--train", f"--loss={loss}", "--optimizer=sgd", "--lr=0.001", "--momentum=0.9"]
    return command


def export(workload: str, scratch: Path) -> bool:
    path = scratch / f"{workload}.onnx"
    return path.exists() or output_of(script("export.py", workload, str(path))) is not None


def profile(
    workload: str, precision: str, arguments: argparse.Namespace, scratch: Path, *options: str
) -> Row | None:
    """The profile's record, with the wall time of the whole command."""
    command = profile_command(workload, precision, scratch)
    command += [f"--tune-budget={arguments.tune_budget}", *options]
    start = time.monotonic()
    text = output_of(command, NETLAP_CACHE_DIR=str(scratch / workload))
    if text is None:
        return None
    record: Row = json.loads(text)
    return record | {"workload": workload, "wall_seconds": time.monotonic() - start}


def time_netlap(workloads: list[str], arguments: argparse.Namespace, scratch: Path) -> bool:
    """The first runs fill the caches. Then each workload is timed with the machine to itself."""

    def first_run(job: tuple[str, str]) -> Row | None:
        return profile(*job, arguments, scratch, "--warmup=0", "--duration=0")

    jobs = list(itertools.product(workloads, arguments.precisions))
    with ThreadPoolExecutor(arguments.jobs) as pool:
        first_runs = list(pool.map(first_run, jobs))
    timed = 0
    for (workload, precision), first in zip(jobs, first_runs):
        if first and (record := profile(workload, precision, arguments, scratch)):
            name = f"{workload}-netlap-{precision}"
            record["first_run"] = {key: first[key] for key in ("wall_seconds", "tuning_seconds")}
            save(arguments.out, name, record, record["step_ms"]["median"])
            timed += 1
    return timed == len(jobs)


def check_accuracy(workload: str, folder: Path, scratch: Path) -> bool:
    """Uses the engines that were timed, from the same cache."""
    command = script("accuracy.py", workload)
    environment = os.environ | {"NETLAP_CACHE_DIR": str(scratch / workload)}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    if done.returncode != 0:
        print(f"{workload} failed its check: {done.stdout}{done.stderr[-1500:]}", file=sys.stderr)
    if done.stdout:
        (folder / f"{workload.replace(':', '-')}-accuracy.json").write_text(done.stdout)
    return done.returncode == 0


def time_peers(arguments: argparse.Namespace) -> bool:
    """One process takes all variants, since cudnn.benchmark takes up to a minute in each."""
    commands = [
        script("pytorch_peer.py", workload, *arguments.variants, "--mode", arguments.mode)
        for workload in (arguments.workloads if arguments.variants else [])
    ]
    if arguments.jax:
        commands += [script("jax_peer.py", w) for w in arguments.workloads if w in JAX_WORKLOADS]

    def take(row: Row) -> None:
        name = f"{row['workload']}-peer-{row['variant']}-{row['mode']}"
        save(arguments.out, name, row, row["ms"])

    return time_in_turn(commands, take)


def print_table(rows: list[dict[str, str]]) -> None:
    if not rows:
        return
    head = list(dict.fromkeys(title for row in rows for title in row))
    print("| " + " | ".join(head) + " |\n" + "|---" * len(head) + "|")
    for row in rows:
        print("| " + " | ".join(row.get(title, "") for title in head) + " |")
    print()


def print_tables(folder: Path) -> None:
    found = [json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))]
    records = [row for row in found if "ops" in row]
    jax = {row["workload"]: row["ms"] for row in found if row.get("variant") == "jax-bf16"}
    times, costs = [], []
    for record in records:
        step = record["step_ms"]["median"]
        rivals = {
            f"{row['variant']} {row['mode']}".removesuffix(" default"): row
            for row in found
            if row["workload"] == record["workload"]
            and row.get("variant", "").startswith(record["precision"])
        }
        fastest = min((row["ms"] for row in rivals.values()), default=None)
        roofline = sum((op.get("roofline") or {}).get("ms", 0) for op in record["ops"])
        names = {"Workload": record["workload"], "Precision": record["precision"]}
        times.append(
            names
            | {"netlap ms": f"{step:.3f}", "Roofline": f"{roofline:.3f}"}
            | {name: f"{row['ms']:.3f}" for name, row in rivals.items()}
            | ({"Ratio to the fastest": f"{fastest / step:.2f}"} if fastest else {})
            | ({"JAX bf16": f"{jax[record['workload']]:.3f}"} if record["workload"] in jax else {})
        )
        costs.append(
            names
            | {"netlap MiB": str(record["peak_bytes"] >> 20)}
            | {name: str(row["peak_mib"]) for name, row in rivals.items()}
            | {"First run s": f"{record['first_run']['wall_seconds']:.0f}"}
            | {"Of that, tuning": f"{record['first_run']['tuning_seconds']:.0f}"}
            | {"Cached start s": f"{record['compile_seconds']:.1f}"}
        )
    print_table(times)
    print_table(costs)
    errors = [
        {"Workload": row["workload"]}
        | {f"{side} error": f"{row[f'{side.lower()}_error']:.1e}" for side in ("netlap", "PyTorch")}
        for row in found
        if "netlap_error" in row
    ]
    print_table(errors)
    for card in {f"{record['device']}; {record['libraries']}" for record in records}:
        print(card)


def main() -> int:
    def listed(text: str) -> list[str]:
        return text.split(",") if text else []

    parser = argparse.ArgumentParser(description=__doc__, epilog="Lists have commas, or are empty.")
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, help="NETWORK:infer|train:BATCH")
    parser.add_argument("--check", action="store_true", help="then runs accuracy.py on each")
    parser.add_argument("--wider", action="store_true", help="adds the workloads of wider.py")
    parser.add_argument("--jax", action="store_true", help="adds JAX for ResNet-50 at batch 256")
    parser.add_argument("--out", type=Path, default=Path("build/bench"))
    parser.add_argument("--precisions", type=listed, default="fp16", help="netlap's")
    parser.add_argument("--tune-budget", type=float, default=100, help="netlap's, in seconds")
    parser.add_argument("--jobs", type=int, default=1, help="first runs at once; they take turns")
    parser.add_argument("--work", type=Path, help="keeps the exports and netlap's caches")
    parser.add_argument("--variants", type=listed, default="fp16-graph,fp16-compile")
    parser.add_argument("--mode", default="default", help="torch.compile's")
    arguments = parser.parse_args()
    if arguments.wider:
        arguments.workloads = list(dict.fromkeys(arguments.workloads + WIDER_WORKLOADS))
    arguments.out.mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory() as name:
        scratch = arguments.work or Path(name)
        scratch.mkdir(exist_ok=True)
        Path(os.environ.setdefault("NETLAP_LOCK", str(scratch / "lock"))).touch()
        os.environ["OMP_NUM_THREADS"] = "2"
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "4")
        ours = arguments.workloads if arguments.precisions else []
        with ThreadPoolExecutor(len(arguments.workloads)) as pool:
            exports = pool.map(lambda workload: export(workload, scratch), ours)
            results = [time_peers(arguments)]
        exported = list(itertools.compress(ours, exports))
        results += [exported == ours, time_netlap(exported, arguments, scratch)]
        with ThreadPoolExecutor(len(arguments.workloads)) as pool:
            checked = arguments.workloads if arguments.check else []
            results += pool.map(lambda name: check_accuracy(name, arguments.out, scratch), checked)
    print_tables(arguments.out)
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
