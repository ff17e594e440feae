"""Runs the five cases of docs/diagnosing.md and checks their bounds: stories.py FOLDER

Each command's terminal output, JSON and pages go into FOLDER. A command that fails or runs out of
time is reported and the rest go on; the exit status is 1 if any did, or if a bound was missed.
`--small` shrinks every size, to try the script itself on a CPU; no bound on time applies then.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

PROGRAM = Path(os.environ.get("NETLAP", Path(__file__).resolve().parents[1] / "build" / "netlap"))
SECONDS = 300
BRIEFLY = "--warmup 0.1 --duration 0.3"


class Session:
    def __init__(self, folder: Path, seconds: float, small: bool) -> None:
        self.folder = folder
        self.deadline = time.monotonic() + seconds

        self.small = small
        self.failed = False

    def run(self, name: str, command: str, limit: float = 25, status: int = 0) -> Any:
        """The command's JSON. Raises RuntimeError unless it ends in time with this status."""
        words = [*shlex.split(command), "--device", "cpu" if self.small else "cuda"]
        result = self.folder / f"{name}.json"
        result.unlink(missing_ok=True)
        started = time.monotonic()
        with (
            open(self.folder / f"{name}.txt", "w") as out,
            open(self.folder / f"{name}.log", "w") as log,
        ):
            print(f"$ netlap {command}", file=out, flush=True)
            try:
                ended = subprocess.run(
                    [PROGRAM.resolve(), *words, "--json", result.name],
                    cwd=self.folder,
                    stdout=out,
                    stderr=log,
                    timeout=max(0.01, min(limit, self.deadline - started)),
                ).returncode
            except subprocess.TimeoutExpired:
                raise RuntimeError(f"{name} ran out of time") from None
        print(f"  {name}: {time.monotonic() - started:.1f} s", flush=True)
        if ended != status:
            reason = (self.folder / f"{name}.log").read_text()[-400:].strip()
            raise RuntimeError(f"{name} ended with status {ended}: {reason}")
        return json.loads(result.read_text()) if result.exists() else None

    def check(self, holds: bool, claim: str, gpu_only: bool = True) -> None:
        skipped = gpu_only and self.small
        print(f"  {'skipped' if skipped else 'ok' if holds else 'MISSED'}: {claim}", flush=True)
        self.failed |= not (holds or skipped)


def curve(sweep: Any, name: str) -> dict[int, float]:
    return {p["value"]: p["step_ms"]["median"] for p in sweep["points"] if p["curve"] == name}


def filters_layer(s: Session) -> str:
    sizes = "n=1,c=8,h=16,w=16" if s.small else "n=32,c=64,h=128,w=128"
    return f"conv:{sizes},k=33,kernel=3 --precision fp16"


def doctor(s: Session) -> None:
    s.run("doctor", "doctor --duration 0.1")


def tensor_cores(s: Session) -> None:
    n = 128 if s.small else 16384
    options = f"--precision fp16 --tensor-ops on,off --tune off {BRIEFLY}"
    on, off = s.run("1-gemm", f"compare gemm:m={n},n={n},k={n} {options}", 40)["runs"]
    slower = 1 / off["speedup"]["ratio"]
    s.check(slower > 3, f"without tensor cores the product is {slower:.1f} times slower")
    kinds = [finding["kind"] for finding in off["findings"]]
    s.check(kinds == ["off-tensor-cores"] and not on["findings"], f"only it has a finding: {kinds}")


def precisions(s: Session) -> None:
    options = f"--batch {1 if s.small else 64} --tune off {BRIEFLY} --html 1-resnet.html"
    values = "fp32,fp16" if s.small else "fp32,tf32,fp16,bf16"
    runs = s.run("1-resnet", f"compare resnet50 --precision {values} {options}", 50)["runs"]
    half = next(run for run in runs if run["name"] == "fp16")
    s.check(half["speedup"]["low"] > 2, f"fp16 is {half['speedup']['ratio']:.1f} times faster")


def filters(s: Session) -> None:
    options = "--over k=31,32,33,34,36,39,40 --tune off,on --duration 0.05 --svg 2-filters.svg"
    sweep = s.run("2-filters", f"sweep {filters_layer(s)} {options}")
    first, tuned = (curve(sweep, f"tune {word}") for word in ("off", "on"))
    print(f"  the first choice takes {first[33] / first[32]:.2f} times as long at 33 as at 32")
    s.check(tuned[33] <= 1.4 * tuned[32], f"tuned, {tuned[33] / tuned[32]:.2f} times; at most 1.4")


def engines(s: Session) -> None:
    layer = filters_layer(s).replace("k=33", "k=32")
    op = s.run("3-engines", f"engines {layer} --duration 4 --save-choices 3-choices.json")["ops"][0]
    timed = [one for one in op["engine_choice"]["candidates"] if one["ms"] and not one["rejected"]]

    def engine_with(name: str, option: str) -> str:
        ops = s.run(name, f"profile {layer} {option} {BRIEFLY}")["ops"]
        return str(max(ops, key=lambda one: one["flops"])["engine"])

    replayed = engine_with("3-replayed", "--choices 3-choices.json")
    s.check(replayed == op["engine"], f"the saved choice runs again: {replayed}", gpu_only=False)
    other = sorted(timed, key=lambda one: one["ms"])[len(timed) // 2]["name"] if timed else replayed
    pinned = engine_with("3-pinned", "--pin " + shlex.quote(f"{op['name']}={other}"))
    s.check(pinned == other, f"a pin takes effect: {other}", gpu_only=False)
    s.run("3-refused", f"profile {layer} --pin {shlex.quote(op['name'] + '=eng999')}", status=2)


def save_sliced_model(path: Path, side: int) -> None:
    """conv(x[:, ::2]) on channels-last FP16 data."""
    weight = np.random.default_rng(0).normal(0, 0.04, (64, 64, 3, 3)).astype(np.float16)
    bounds = {"start": [0], "end": [128], "axis": [1], "step": [2]}
    graph = helper.make_graph(
        [
            helper.make_node("Transpose", ["x"], ["nchw"], "to_nchw", perm=[0, 3, 1, 2]),
            helper.make_node("Slice", ["nchw", *bounds], ["even"], "even_channels"),
            helper.make_node("Conv", ["even", "weight"], ["out"], "conv", pads=[1] * 4),
            helper.make_node("Transpose", ["out"], ["y"], "to_nhwc", perm=[0, 2, 3, 1]),
        ],
        "sliced",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT16, ["batch", side, side, 128])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT16, ["batch", side, side, 64])],
        [
            numpy_helper.from_array(np.asarray(v), k)
            for k, v in {"weight": weight, **bounds}.items()
        ],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


def strided_slice(s: Session) -> None:
    save_sliced_model(s.folder / "sliced.onnx", 16 if s.small else 512)
    profile = s.run("4-profile", f"profile sliced.onnx --batch 2 {BRIEFLY}")
    causes = " ".join(finding["cause"] for finding in profile["findings"])
    s.check("even_channels" in causes, "a finding names the slice that forces the copy")
    options = f"--batch 2 --contiguity auto,copy,strided {BRIEFLY}"
    runs = s.run("4-contiguity", f"compare sliced.onnx {options}")["runs"]
    best = max(run["speedup"]["ratio"] for run in runs)
    s.check(best < 1.1, f"no other way is faster than auto: the best gains {best:.2f} times")
    times = curve(s.run("4-batch", "sweep sliced.onnx --over batch=1:2 --duration 0.05"), "")
    s.check(times[2] < 2.5 * times[1], f"batch 2 takes {times[2] / times[1]:.2f} times batch 1")


def worst_rise(times: dict[int, float]) -> float:
    """The largest factor by which the time a sample grows from any size to a larger one."""
    each = [ms / size for size, ms in sorted(times.items())]
    return max(each[i] / min(each[: i + 1]) for i in range(len(each)))


def long_signal(s: Session) -> None:
    def layer(samples: int) -> str:
        return f"conv:c=1,k=4,w={samples},kernel=8,stride=2 --train --loss mse"

    sizes = [2**10, 2**12] if s.small else [2**20, 2**22, 2**24, 2**25, 2**26, 10**8]
    sweep = f"sweep {layer(sizes[0])} --over w={','.join(map(str, sizes))} --tune off"
    first = curve(s.run("5-first-choice", f"{sweep} --duration 0.05", 40), "")
    print(f"  with the first choice, the time a sample rises by {worst_rise(first):.2f} times")
    if not s.small:
        pinned = s.run("5-pinned", f"{sweep} --pin /conv/Conv=direct-sums --duration 0.05")
        rise = worst_rise(curve(pinned, ""))
        s.check(rise <= 1.5, f"with direct-sums pinned, it rises by {rise:.2f} times; at most 1.5")
    # Tuning is slow at these sizes, so each is a run of its own, and none is lost with the next.
    tuned: dict[int, float] = {}
    for size in sizes if s.small else [2**20, 4 * 10**7, 10**8]:
        profile = s.run(f"5-tuned-{size}", f"profile {layer(size)} {BRIEFLY}", 150)
        tuned[size] = profile["step_ms"]["median"]
        rise = worst_rise(tuned)
        s.check(rise <= 1.5, f"tuned, up to {size} it rises by {rise:.2f} times; at most 1.5")


STORIES = [doctor, filters, engines, strided_slice, tensor_cores, precisions, long_signal]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=[story.__name__ for story in STORIES])
    parser.add_argument("--seconds", type=float, default=SECONDS, help="for all of them together")
    parser.add_argument("--small", action="store_true")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    session = Session(args.folder, args.seconds, args.small)
    with tempfile.TemporaryDirectory() as cache:
        os.environ.setdefault("NETLAP_CACHE_DIR", cache)
        os.environ["COLUMNS"] = "110"
        for story in STORIES:
            if args.only and story.__name__ not in args.only:
                continue
            print(story.__name__, flush=True)
            try:
                story(session)
            except (RuntimeError, LookupError, TypeError) as error:
                print(f"  FAILED: {error!r}", flush=True)
                session.failed = True
    return int(session.failed)


if __name__ == "__main__":
    sys.exit(main())
