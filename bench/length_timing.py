"""What the jobs of lengths.py share: opening both runtimes, timing calls and reporting."""

import statistics
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import netlap
import numpy as np
import onnxruntime
from turns import wait_for_turn

RANDOM = np.random.default_rng(0)

Inputs = dict[str, Any]


def times_of(call: Callable[[Any], Any], items: Iterable[Any], on_gpu: bool) -> list[float]:
    """The seconds that each call takes. It must wait for its results."""
    clock = time.perf_counter if on_gpu else time.process_time
    seconds = []
    for item in items:
        start = clock()
        call(item)
        seconds.append(clock() - start)
    return seconds


def open_model(path: Any, on_gpu: bool, **options: Any) -> Any:
    if on_gpu:
        return netlap.Model(path, device="cuda", precision="fp16", lengths="varying", **options)
    return netlap.Model(path, device="cpu", threads=1, lengths="varying", **options)


def open_session(path: Any) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def exported(export: Callable[[Any, Path], Path], module: Any, path: Path) -> Path:
    return path if path.exists() else export(module, path)


def take_turn(work: Callable[[], Any]) -> None:
    """Fills the disk cache: with kernels first, and with tuned choices once the GPU is ours."""
    work()
    wait_for_turn()
    work()


def report(job: str, model: Any, own: list[float], peer: list[float], error: float) -> None:
    print(
        f"{job} on {model.device}: netlap {sum(own):.3f} s, peer {sum(peer):.3f} s, "
        f"ratio {sum(own) / sum(peer):.2f}; median call {statistics.median(own) * 1e3:.3f} ms "
        f"and {statistics.median(peer) * 1e3:.3f} ms, "
        f"ratio {statistics.median(own) / statistics.median(peer):.2f}; "
        f"netlap's first call {own[0]:.3f} s, longest other {max(own[1:]):.3f} s, "
        f"{model.plans_made} plans in {model.planning_seconds:.3f} s; "
        f"outputs differ by {error:.1e}",
        flush=True,
    )


def difference(found: Any, expected: Any) -> float:
    expected = np.asarray(expected, np.float32).reshape(found.shape)
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))
