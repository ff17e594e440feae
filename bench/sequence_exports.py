"""ONNX exports with free lengths: transformers' models under Optimum's names, and a detector."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import DynamicCache, EncoderDecoderCache

PARTS = ("key", "value")


def cache_names(prefix: str, layers: int, side: str = "") -> list[str]:
    return [f"{prefix}.{layer}.{side}{part}" for layer in range(layers) for part in PARTS]


def cache_of(tensors: Sequence[torch.Tensor]) -> Any:
    cache = DynamicCache()
    for layer, (keys, values) in enumerate(zip(tensors[::2], tensors[1::2])):
        cache.update(keys, values, layer)
        # `update` has appended them to an empty vector, which would be exported too.
        cache.layers[layer].keys, cache.layers[layer].values = keys, values
    return cache


def tensors_of(cache: Any) -> list[torch.Tensor]:
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


class Calling(torch.nn.Module):
    """Exports a function of a model."""

    def __init__(self, model: Any, function: Any) -> None:
        super().__init__()
        self.model = model
        self.function = function

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.function(*inputs)


def export(
    module: Calling, inputs: dict[str, Any], outputs: list[str], axes: dict[str, Any], path: Path
) -> Path:
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        names: dict[str, Any] = {"input_names": list(inputs), "output_names": outputs}
        torch.onnx.export(
            module.eval(), (*inputs.values(),), path, dynamo=False, dynamic_axes=axes, **names
        )
    return path


def export_ctc(model: Any, path: Path) -> Path:
    """A wav2vec2, from "input_values" to "logits"."""
    module = Calling(model, lambda samples: model(samples).logits)
    axes = {"input_values": {0: "batch", 1: "samples"}}
    return export(module, {"input_values": torch.randn(2, 8000)}, ["logits"], axes, path)


def export_language_model(model: Any, path: Path) -> Path:
    """A GPT-2 or a Llama with a cache."""
    config = model.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    shape = (2, heads, 5, config.hidden_size // config.num_attention_heads)
    past = cache_names("past_key_values", config.num_hidden_layers)

    def step(ids: Any, mask: Any, positions: Any, *cached: torch.Tensor) -> Any:
        cache = cache_of(cached)
        result = model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache)
        return result.logits, *tensors_of(cache)

    inputs = {
        "input_ids": torch.ones(2, 3, dtype=torch.int64),
        "attention_mask": torch.ones(2, 8, dtype=torch.int64),
        "position_ids": torch.arange(5, 8).repeat(2, 1),
    }
    axes = {name: {0: "batch", 1: "total" if "mask" in name else "new"} for name in inputs}
    inputs |= {name: torch.randn(shape) for name in past}
    axes |= {name: {0: "batch", 2: "past"} for name in past}
    outputs = ["logits", *cache_names("present", config.num_hidden_layers)]
    return export(Calling(model, step), inputs, outputs, axes, path)


def export_whisper_step(model: Any, path: Path) -> Path:
    """Whisper's decoder for one token, with both caches as inputs."""
    config = model.config
    layers, heads = config.decoder_layers, config.decoder_attention_heads
    own = cache_names("past_key_values", layers, "decoder.")
    cross = cache_names("past_key_values", layers, "encoder.")
    frames = config.max_source_positions

    def step(ids: Any, *cached: torch.Tensor) -> Any:
        cache = EncoderDecoderCache(cache_of(cached[: len(own)]), cache_of(cached[len(own) :]))
        unused = torch.zeros(1, frames, config.d_model)
        result = model(decoder_input_ids=ids, encoder_outputs=(unused,), past_key_values=cache)
        return result.logits, *tensors_of(cache.self_attention_cache)

    inputs = {"input_ids": torch.ones(1, 1, dtype=torch.int64)}
    for names, length in ((own, 5), (cross, frames)):
        inputs |= {name: torch.randn(1, heads, length, config.d_model // heads) for name in names}
    outputs = ["logits", *cache_names("present", layers, "decoder.")]
    return export(Calling(model, step), inputs, outputs, {name: {2: "past"} for name in own}, path)


def seeded_detector(**options: Any) -> Any:
    """torchvision's Faster R-CNN on MobileNetV3, with random weights that still find some boxes."""
    from torchvision.models.detection import fasterrcnn_mobilenet_v3_large_320_fpn

    options = {"weights_backbone": None, "box_score_thresh": 0.011} | options
    model = fasterrcnn_mobilenet_v3_large_320_fpn(**options)
    # With their initial statistics, the batch norms would let the features fade to nothing.
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        model.backbone.train()(4 * torch.rand(1, 3, 320, 400) - 2)
    return model.eval()


def export_detector(model: Any, path: Path) -> Path:
    """From an "image" of any size to "boxes", "labels" and "scores"."""
    module = Calling(model, lambda image: model([image]))
    axes = {"image": {1: "height", 2: "width"}}
    inputs = {"image": torch.rand(3, 320, 400)}
    return export(module, inputs, ["boxes", "labels", "scores"], axes, path)
