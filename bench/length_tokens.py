"""The jobs of lengths.py that decode token by token."""

import argparse
from collections.abc import Callable, Iterable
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
from sequence_exports import cache_names, export_language_model, export_whisper_step

PROMPT = 4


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
        if args.gpu:
            take_turn(lambda: self.with_netlap(open_model(self.path, True))(PROMPT))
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
    """`forward(ids, position)`. On a GPU it is compiled, and then captured as one CUDA Graph."""
    given = torch.tensor([[1000], [PROMPT]], device=device)
    call = torch.no_grad()(torch.compile(forward) if device == "cuda" else forward)
    restart()
    graph = torch.cuda.CUDAGraph() if device == "cuda" else None
    if graph:
        for _ in range(3):
            call(given[:1], given[1:])
        with torch.cuda.graph(graph):
            logits = call(given[:1], given[1:])
        for _ in range(3):
            graph.replay()
        restart()

    def step(position: int) -> Any:
        given.copy_(torch.tensor([[1000 + position], [position]]), non_blocking=True)
        if not graph:
            return call(given[:1], given[1:])
        graph.replay()
        return logits.cpu()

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
    module = transformers.GPT2LMHeadModel(transformers.GPT2Config()).eval()
    state = noise(cache_names("past_key_values", 12), 12, PROMPT)
    decoding = Decoding(
        exported(export_language_model, module, folder / "gpt2.onnx"),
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
    config = transformers.WhisperConfig(
        d_model=768,
        decoder_layers=12,
        decoder_attention_heads=12,
        decoder_ffn_dim=3072,
        encoder_layers=0,  # a token's step does not use them
    )
    module = transformers.WhisperForConditionalGeneration(config)
    own = noise(cache_names("past_key_values", 12, "decoder."), 12, PROMPT)
    cross = noise(cache_names("past_key_values", 12, "encoder."), 12, 1500)
    path = exported(export_whisper_step, module.eval(), folder / "whisper.onnx")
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
