"""Times inputs whose length changes from call to call, planning included.

On the CPU the peer is ONNX Runtime, and times are the process's CPU time on one thread. On a GPU
the peer is PyTorch, both run in FP16, and times are wall time with a warm disk cache. This needs
the netlap package, and downloads the models.
"""

import argparse
import os
import resource
import statistics
import subprocess
import tempfile
import time
import wave
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import netlap
import numpy as np
import onnxruntime
import torch
import transformers
from huggingface_hub import hf_hub_download
from sequence_exports import cache_names, export_ctc, export_language_model, export_whisper_step

PROGRAM = os.environ.get("NETLAP", str(Path(__file__).resolve().parents[1] / "build" / "netlap"))
RATE = 16000
PROMPT = 4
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


def open_model(path: Any, on_gpu: bool) -> Any:
    options: dict[str, Any] = {"precision": "fp16"} if on_gpu else {"threads": 1}
    return netlap.Model(path, device="cuda" if on_gpu else "cpu", lengths="varying", **options)


def open_session(path: Any) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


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


def compare_calls(job: str, path: Any, calls: list[Inputs], peer: Any, on_gpu: bool) -> None:
    if on_gpu:
        times_of(open_model(path, on_gpu).run, calls, on_gpu)  # fills the disk cache
    model = open_model(path, on_gpu)
    own = times_of(model.run, calls, on_gpu)
    theirs = times_of(peer, calls, on_gpu)
    error = difference(model.run(calls[-1])[model.outputs[0]], peer(calls[-1]))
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


def ctc_model() -> Any:
    return transformers.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h").eval()


def wav2vec2(args: Any, folder: Path) -> None:
    """Clips of distinct lengths from 1 to 20 s, beside ONNX Runtime or PyTorch eager."""
    module = ctc_model()
    path = export_ctc(module, folder / "wav2vec2.onnx")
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
        peer({"input_values": np.zeros((1, RATE // 2), np.float32)})  # starts CUDA's libraries
    compare_calls(f"wav2vec2-base, {count} clips", path, calls, peer, args.gpu)


def command(args: Any, folder: Path) -> None:
    """`netlap run` on clips of new lengths and on the same clips again, in wall time."""
    path = export_ctc(ctc_model(), folder / "wav2vec2.onnx")
    options = ["--device=cuda", "--precision=fp16"] if args.gpu else ["--device=cpu"]

    def run(seconds: float) -> None:
        with wave.open(str(folder / "clip.wav"), "wb") as clip:
            clip.setparams((1, 2, RATE, 0, "NONE", ""))
            clip.writeframes(RANDOM.integers(-999, 999, int(seconds * RATE), np.int16).tobytes())
        line = [PROGRAM, "run", str(path), "-i", str(folder / "clip.wav"), *options]
        subprocess.run(line, check=True, capture_output=True)

    for seconds in (5, 6.5, 8):
        run(seconds)  # fills the disk cache
    lengths = RANDOM.uniform(5, 8, args.count or 5)
    new, repeated = (statistics.median(times_of(run, lengths, True)) for _ in range(2))
    print(f"netlap run, median: a new length {new:.2f} s, a repeated one {repeated:.2f} s")


class Decoding:
    """A decoder's file, its caches after the prompt, and the other inputs at each position."""

    def __init__(self, path: Any, state: Inputs, inputs: Callable[[int], Inputs]) -> None:
        self.path, self.state, self.inputs = path, state, inputs
        grown = [name for name in state if name.startswith("past") and ".encoder." not in name]
        self.carried = {name.replace("past_key_values", "present"): name for name in grown}

    def with_netlap(self, model: Any) -> Callable[[int], Any]:
        for name, value in self.state.items():
            model.hold(name, value)
        for output, name in self.carried.items():
            model.carry(output, name)
        return lambda position: model.step(self.inputs(position), "logits")["logits"]

    def with_onnx_runtime(self) -> Callable[[int], Any]:
        session, state = open_session(self.path), dict(self.state)

        def step(position: int) -> Any:
            logits, *caches = session.run(["logits", *self.carried], state | self.inputs(position))
            state.update(zip(self.carried.values(), caches))
            return logits

        return step

    def compare(self, job: str, args: Any, peer: Callable[[int], Any]) -> None:
        positions = range(PROMPT, PROMPT + (args.count or 100))
        if args.gpu:  # fills the disk cache
            times_of(self.with_netlap(open_model(self.path, True)), positions, True)
        model = open_model(self.path, args.gpu)
        step = self.with_netlap(model)
        own, theirs = times_of(step, positions, args.gpu), times_of(peer, positions, args.gpu)
        error = difference(step(positions.stop), peer(positions.stop))
        report(f"{job}, {len(positions)} tokens", model, own, theirs, error)


def token(position: int) -> Any:
    return np.array([[1000 + position]])


def noise(names: list[str], heads: int, length: int) -> Inputs:
    return {name: RANDOM.standard_normal((1, heads, length, 64), np.float32) for name in names}


def compiled_step(
    forward: Callable[[Any, Any], Any], restart: Callable[[], None], device: str
) -> Callable[[int], Any]:
    """`forward(ids, position)` under torch.compile, with its CUDA Graph already recorded."""
    compiled = torch.compile(forward, mode="reduce-overhead") if device == "cuda" else forward

    @torch.no_grad()
    def step(position: int) -> Any:
        given = torch.tensor([[token(position).item(), position]]).to(device)
        return compiled(given[:, :1], given[:, 1:]).cpu()

    restart()
    for position in range(PROMPT, PROMPT + 5):
        step(position)
    restart()
    return step


def fill(cache: Any, tensors: Iterable[Any], like: Any) -> None:
    cache.reset()
    moved = [torch.from_numpy(tensor).to(like) for tensor in tensors]
    for layer, pair in enumerate(zip(moved[::2], moved[1::2])):
        cache.update(*pair, layer)


def for_pytorch(module: Any, args: Any) -> Any:
    return module.half().cuda() if args.gpu else module


def gpt2(args: Any, folder: Path) -> None:
    """Tokens at batch 1, beside ONNX Runtime or PyTorch with a static cache."""
    module = transformers.GPT2LMHeadModel.from_pretrained("openai-community/gpt2").eval()
    state = noise(cache_names("past_key_values", 12), 12, PROMPT)
    decoding = Decoding(
        export_language_model(module, folder / "gpt2.onnx"),
        state,
        lambda position: {
            "input_ids": token(position),
            "attention_mask": np.ones((1, position + 1), np.int64),
            "position_ids": np.array([[position]]),
        },
    )
    if not (args.gpu or args.pytorch):
        return decoding.compare("GPT-2", args, decoding.with_onnx_runtime())
    module = for_pytorch(module, args)
    cache = transformers.StaticCache(module.config, PROMPT + (args.count or 100) + 8)
    peer = compiled_step(
        lambda ids, at: module(ids, position_ids=at, past_key_values=cache).logits,
        lambda: fill(cache, state.values(), module.lm_head.weight),
        module.device.type,
    )
    decoding.compare("GPT-2", args, peer)


def whisper_tiny(args: Any, folder: Path) -> None:
    """Tokens of the published merged decoder, beside ONNX Runtime on the CPU."""
    state = noise(cache_names("past_key_values", 4, "decoder."), 6, PROMPT)
    state |= noise(cache_names("past_key_values", 4, "encoder."), 6, 1500)
    state["encoder_hidden_states"] = np.zeros((1, 1500, 384), np.float32)
    decoding = Decoding(
        hf_hub_download("Xenova/whisper-tiny", "onnx/decoder_model_merged.onnx"),
        state,
        lambda position: {"input_ids": token(position), "use_cache_branch": np.array([True])},
    )
    on_cpu = argparse.Namespace(gpu=False, count=args.count)
    decoding.compare("Whisper-tiny", on_cpu, decoding.with_onnx_runtime())


def whisper_small(args: Any, folder: Path) -> None:
    """Tokens at batch 1, beside ONNX Runtime or PyTorch with a static cache."""
    module = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-small")
    own = noise(cache_names("past_key_values", 12, "decoder."), 12, PROMPT)
    cross = noise(cache_names("past_key_values", 12, "encoder."), 12, 1500)
    path = export_whisper_step(module.eval(), folder / "whisper.onnx")
    decoding = Decoding(path, own | cross, lambda position: {"input_ids": token(position)})
    if not (args.gpu or args.pytorch):
        return decoding.compare("Whisper-small", args, decoding.with_onnx_runtime())
    module = for_pytorch(module, args)
    weight = module.proj_out.weight
    sizes = (PROMPT + (args.count or 100) + 8, 1500)
    caches = [transformers.StaticCache(module.config, size) for size in sizes]
    cache = transformers.EncoderDecoderCache(*caches)
    encoded = (weight.new_zeros(1, 1500, 768),)

    def forward(ids: Any, at: Any) -> Any:
        given = {"decoder_input_ids": ids, "decoder_position_ids": at}
        return module(**given, encoder_outputs=encoded, past_key_values=cache).logits

    def restart() -> None:
        for part, state in zip(caches, (own, cross)):
            fill(part, state.values(), weight)
        cache.is_updated = dict.fromkeys(range(12), True)

    decoding.compare("Whisper-small", args, compiled_step(forward, restart, module.device.type))


def memory(args: Any, folder: Path) -> None:
    """The memory in use after each fifth of 1,000 lengths of a small wav2vec2."""
    config = transformers.Wav2Vec2Config(
        hidden_size=64, num_hidden_layers=2, num_attention_heads=4, conv_dim=[32] * 7
    )
    path = export_ctc(transformers.Wav2Vec2ForCTC(config), folder / "small.onnx")
    model = open_model(path, args.gpu)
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
    for job in (minilm, piper, wav2vec2, command, gpt2, whisper_tiny, whisper_small, memory)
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
    args = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        for name in args.jobs:
            JOBS[name](args, Path(folder))


if __name__ == "__main__":
    main()
