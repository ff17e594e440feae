"""Times inputs whose length changes from call to call, planning included.

On the CPU the peer is ONNX Runtime, and times are the process's CPU time on one thread. On a GPU
the peer is PyTorch, both run in FP16, and times are wall time with a warm disk cache. This needs
the netlap package. The jobs minilm, piper and whisper-tiny download their models, and the others
have seeded weights.
"""

import argparse
import os
import resource
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from length_timing import (
    RANDOM,
    Inputs,
    difference,
    exported,
    open_model,
    open_session,
    report,
    take_turn,
    times_of,
)
from length_tokens import gpt2, whisper_small, whisper_tiny
from sequence_exports import export_ctc, export_detector, seeded_detector
from turns import wait_for_turn

PROGRAM = os.environ.get("NETLAP", str(Path(__file__).resolve().parents[1] / "build" / "netlap"))
RATE = 16000


def compare_calls(job: str, path: Any, calls: list[Inputs], peer: Any, on_gpu: bool) -> None:
    model = open_model(path, on_gpu)
    own = times_of(model.run, calls, on_gpu)
    theirs = times_of(peer, calls, on_gpu)
    error = difference(model.run(calls[-1])[model.outputs[-1]], peer(calls[-1]))
    report(job, model, own, theirs, error)


def sentence(length: int) -> Inputs:
    ids = RANDOM.integers(1000, 20000, (1, length))
    return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


def minilm(args: Any, folder: Path) -> None:
    """Sentences of distinct lengths up to 128 tokens, beside ONNX Runtime on the CPU."""
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    lengths = RANDOM.permutation(np.linspace(8, 128, args.count or 20, dtype=int))
    session = open_session(path)
    calls = [sentence(length) for length in lengths]
    compare_calls(
        f"MiniLM, {len(calls)} lengths", path, calls, lambda x: session.run(None, x)[0], False
    )


def piper(args: Any, folder: Path) -> None:
    """Sentences of 20 to 100 phonemes, beside ONNX Runtime on the CPU. No noise sets durations."""
    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    path = hf_hub_download("rhasspy/piper-voices", name)
    session = open_session(path)
    calls = []
    for length in RANDOM.integers(20, 100, args.count or 40):
        ids = RANDOM.integers(10, 60, (1, length)) * (np.arange(length) % 2)
        scales = np.array([0, 1, 0], np.float32)
        calls.append({"input": ids, "input_lengths": np.array([length]), "scales": scales})
    job = f"Piper, {len(calls)} sentences"
    compare_calls(job, path, calls, lambda x: session.run(None, x)[0], False)


def detector(args: Any, folder: Path) -> None:
    """Faster R-CNN on images of one size and of distinct sizes, beside ONNX Runtime on the CPU."""
    path = exported(export_detector, seeded_detector(), folder / "detector.onnx")
    session = open_session(path)
    count = args.count or 20
    for kind, sizes in (
        ("one size", [(480, 640)] * count),
        ("distinct sizes", RANDOM.integers(320, 640, (count, 2))),
    ):
        calls = [{"image": RANDOM.random((3, *size), np.float32)} for size in sizes]
        job = f"Faster R-CNN, {count} images of {kind}"
        # The scores are compared, since boxes with nearly equal scores may swap places.
        compare_calls(job, path, calls, lambda x: session.run(None, x)[-1], False)


def ctc_model() -> Any:
    """wav2vec2-base."""
    return transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config()).eval()


def wav2vec2(args: Any, folder: Path) -> None:
    """Clips of distinct lengths from 1 to 20 s, beside ONNX Runtime or PyTorch eager."""
    module = ctc_model()
    path = exported(export_ctc, module, folder / "wav2vec2.onnx")
    count = args.count or (200 if args.gpu else 10)
    lengths = RANDOM.permutation(np.linspace(RATE, 20 * RATE, count, dtype=int))
    calls = [{"input_values": RANDOM.standard_normal((1, n), np.float32)} for n in lengths]
    session = None if args.gpu else open_session(path)
    if args.gpu:
        module = module.half().cuda()

    @torch.inference_mode()
    def peer(inputs: Inputs) -> Any:
        if session:
            return session.run(None, inputs)[0]
        return module(torch.from_numpy(inputs["input_values"]).cuda().half()).logits.cpu()

    if args.gpu:
        # Both start with half a second of silence, which loads their libraries and weights. Only
        # netlap's total includes that.
        calls.insert(0, {"input_values": np.zeros((1, RATE // 2), np.float32)})
        peer(calls[0])
        take_turn(lambda: times_of(open_model(path, True).run, calls, True))
    compare_calls(f"wav2vec2-base, {count} clips", path, calls, peer, args.gpu)


def command(args: Any, folder: Path) -> None:
    """`netlap run` on clips of new lengths and on the same clips again, in wall time."""
    path = exported(export_ctc, ctc_model(), folder / "wav2vec2.onnx")
    options = ["--device=cuda", "--precision=fp16"] if args.gpu else ["--device=cpu"]

    def run(seconds: float) -> None:
        np.save(folder / "clip.npy", RANDOM.normal(size=(1, int(seconds * RATE))).astype("f"))
        line = [PROGRAM, "run", str(path), "-i", str(folder / "clip.npy"), *options]
        subprocess.run(line, check=True, capture_output=True)

    take_turn(lambda: run(5))
    lengths = np.geomspace(1, 20, args.count or 5)
    new, repeated = zip(*(times_of(run, [seconds] * 2, True) for seconds in lengths))
    print(
        f"netlap run, median: a new length {statistics.median(new):.2f} s, a repeated one "
        f"{statistics.median(repeated):.2f} s; a new one takes at most "
        f"{max(np.subtract(new, repeated)):.2f} s longer"
    )


def memory(args: Any, folder: Path) -> None:
    """The memory in use after each fifth of 1,000 lengths of a small wav2vec2."""
    config = transformers.Wav2Vec2Config(
        hidden_size=64, num_hidden_layers=2, num_attention_heads=4, conv_dim=[32] * 7
    )
    path = export_ctc(transformers.Wav2Vec2ForCTC(config), folder / "small.onnx")
    model = open_model(path, args.gpu, tune=False)
    wait_for_turn()
    lengths = RANDOM.permutation(np.linspace(RATE // 4, 4 * RATE, args.count or 1000, dtype=int))
    for part in np.array_split(lengths, 5):
        for length in part:
            model.run(np.ones((1, length), np.float32))
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        line = f"{model.plans_made} plans, {pages * resource.getpagesize() >> 20} MiB on the host"
        if args.gpu:
            free, total = torch.cuda.mem_get_info()
            line += f", {(total - free) >> 20} MiB on the GPU"
        print(f"After {len(part)} more lengths: {line}", flush=True)


JOBS = {
    job.__name__.replace("_", "-"): job
    for job in (
        minilm,
        piper,
        detector,
        wav2vec2,
        command,
        gpt2,
        whisper_tiny,
        whisper_small,
        memory,
    )
}


def main() -> None:
    jobs = "\n".join(f"  {name:14} {job.__doc__}" for name, job in JOBS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"jobs:\n{jobs}", formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("jobs", nargs="+", choices=list(JOBS), metavar="JOB")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--pytorch", action="store_true", help="a decoder's peer on the CPU too")
    parser.add_argument("--count", type=int, help="how many lengths or tokens")
    parser.add_argument("--folder", type=Path, help="keeps the exported models for the next run")
    args = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        for name in args.jobs:
            torch.manual_seed(0)
            JOBS[name](args, args.folder or Path(folder))


if __name__ == "__main__":
    main()
