"""Well-known architectures with seeded weights, cut down to run in a moment or at full size."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
import transformers as hf
import workloads
from torch import Tensor, nn


class ByKeyword(nn.Module):
    """Passes its arguments to a transformers model by name, and returns the first result."""

    def __init__(self, model: nn.Module, *names: str) -> None:
        super().__init__()
        self.model = model
        self.names = names

    def forward(self, *values: Tensor) -> Tensor:
        return self.model(**dict(zip(self.names, values)))[0]


class SmallSeparator(nn.Module):
    """The separator's kinds of layer: a strided view, dilations and a bidirectional LSTM."""

    def __init__(self) -> None:
        super().__init__()
        layers = [
            (8, (1, 7), (1, 1)),
            (8, (5, 5), (2, 1)),
            (8, (5, 5), (4, 4)),
            (2, (1, 1), (1, 1)),
        ]
        self.audio = workloads.conv_stack(2, layers)
        self.faces = workloads.conv_stack(16, [(8, (5, 1), (2, 1))])
        self.lstm = nn.LSTM(2 * 12 + 8, 24, batch_first=True, bidirectional=True)
        self.head = nn.Sequential(nn.Linear(24, 16), nn.ReLU(), nn.BatchNorm1d(20))

    def forward(self, spectrogram: Tensor, faces: Tensor) -> Tensor:
        heard = self.audio(spectrogram[:, ::2].permute(0, 3, 2, 1)).permute(0, 2, 1, 3).flatten(2)
        seen = self.faces(faces.transpose(1, 2).unsqueeze(3))
        seen = F.interpolate(seen, size=(20, 1)).squeeze(3).transpose(1, 2)
        both, _ = self.lstm(torch.cat([heard, seen], dim=2))
        return self.head(both[..., :24] + both[..., 24:])


class UNet(nn.Module):
    """After Ronneberger et al. 2015, with padded convolutions and batch norm."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        pairs = list(itertools.pairwise(widths))
        self.down = nn.ModuleList(self.block(a, b) for a, b in [(3, widths[0]), *pairs])
        self.grow = nn.ModuleList(nn.ConvTranspose2d(b, a, 2, stride=2) for a, b in pairs[::-1])
        self.up = nn.ModuleList(self.block(2 * a, a) for a, _ in pairs[::-1])
        self.last = nn.Conv2d(widths[0], 2, 1)

    @staticmethod
    def block(channels: int, width: int) -> nn.Module:
        return workloads.conv_stack(channels, 2 * [(width, (3, 3), (1, 1))])

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for block in self.down:
            skips.append(block(F.max_pool2d(skips[-1], 2) if skips else x))
        x = skips.pop()
        for grow, block in zip(self.grow, self.up):
            x = block(torch.cat([skips.pop(), grow(x)], dim=1))
        return self.last(x)


@dataclass
class Case:
    model: nn.Module
    inputs: list[Tensor]
    attentions: int = 0


ENCODER = {
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 64,
}


def tokens_and_mask(vocabulary: int, length: int) -> list[Tensor]:
    """Two sequences, the second of them padded."""
    mask = torch.ones(2, length, dtype=torch.int64)
    mask[1, length // 2 :] = 0
    return [torch.randint(vocabulary, (2, length)), mask]


def separator(full: bool) -> Case:
    if full:
        return Case(workloads.Separator(), [torch.randn(2, 512, 256, 2), torch.randn(2, 100, 512)])
    return Case(SmallSeparator(), [torch.randn(2, 24, 20, 2), torch.randn(2, 7, 16)])


def wav2vec2(full: bool) -> Case:
    small = ENCODER | {
        "conv_dim": [16] * 3,
        "conv_stride": [5, 2, 2],
        "conv_kernel": [10, 3, 2],
        "num_conv_pos_embeddings": 16,
        "num_conv_pos_embedding_groups": 2,
    }
    config = hf.Wav2Vec2Config(**({} if full else small))
    model = ByKeyword(hf.Wav2Vec2ForCTC(config), "input_values")
    return Case(
        model, [torch.randn(1, 160_000) if full else torch.randn(2, 500)], 12 if full else 1
    )


def whisper(full: bool) -> hf.WhisperModel:
    width, layers, heads = (768, 12, 12) if full else (32, 1, 2)
    sizes = {"layers": layers, "attention_heads": heads, "ffn_dim": 4 * width}
    config = {f"{part}_{name}": sizes[name] for part in ("encoder", "decoder") for name in sizes}
    if not full:
        ends = {f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "decoder_start")}
        config |= {"vocab_size": 50, "max_source_positions": 20} | ends
    return hf.WhisperModel(hf.WhisperConfig(d_model=width, use_cache=False, **config))


def whisper_encoder(full: bool) -> Case:
    model = ByKeyword(whisper(full).encoder, "input_features")
    return Case(model, [torch.randn(1, 80, 3000 if full else 40)], 12 if full else 1)


def whisper_decoder(full: bool) -> Case:
    model = ByKeyword(whisper(full).decoder, "input_ids", "attention_mask", "encoder_hidden_states")
    heard = torch.randn(2, 1500, 768) if full else torch.randn(2, 20, 32)
    return Case(model, [*tokens_and_mask(50, 9), heard], 24 if full else 2)


def vit(full: bool) -> Case:
    config = hf.ViTConfig(**({} if full else ENCODER | {"image_size": 48}))
    model = ByKeyword(hf.ViTForImageClassification(config), "pixel_values")
    return Case(model, [torch.randn(2, 3, config.image_size, config.image_size)], 12 if full else 1)


def bert(full: bool) -> Case:
    config = hf.BertConfig(**({} if full else ENCODER | {"vocab_size": 50}))
    model = ByKeyword(hf.BertModel(config), "input_ids", "attention_mask")
    return Case(model, tokens_and_mask(config.vocab_size, 128 if full else 10), 12 if full else 1)


def gpt2(full: bool) -> Case:
    small = {"n_embd": 32, "n_layer": 1, "n_head": 2, "vocab_size": 50}
    config = hf.GPT2Config(use_cache=False, **({} if full else small))
    model = ByKeyword(hf.GPT2LMHeadModel(config), "input_ids", "attention_mask")
    return Case(model, tokens_and_mask(config.vocab_size, 64 if full else 10), 12 if full else 1)


def unet(full: bool) -> Case:
    size = 256 if full else 16
    return Case(UNet([64, 128, 256, 512] if full else [8, 16, 32]), [torch.randn(2, 3, size, size)])


BUILDERS: dict[str, Callable[[bool], Case]] = {
    build.__name__: build
    for build in (separator, wav2vec2, whisper_encoder, whisper_decoder, vit, bert, gpt2, unet)
}


def make(name: str, full: bool) -> Case:
    torch.manual_seed(0)
    case = BUILDERS[name](full)
    # As initialised, biases are zero and a small model's attention is nearly uniform, so a wrong
    # implementation could pass.
    with torch.no_grad():
        for parameter in case.model.parameters():
            parameter += torch.randn_like(parameter) * (0.002 if full else 0.15)
    workloads.settle(case.model, case.inputs)
    return case
