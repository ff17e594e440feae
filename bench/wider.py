"""More networks that speed is judged on, with the kinds of layer that the first four lack."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def without_zero_head(model: nn.Module) -> nn.Module:
    """Some classifiers start with a head of zeros, which would hide all errors."""
    for module in model.modules():
        if isinstance(module, nn.Linear) and not module.weight.any():
            nn.init.normal_(module.weight, std=0.02)
    return model


def vision(name: str, **options: object) -> Callable[[], nn.Module]:
    """Builds a classifier of torchvision."""

    def build() -> nn.Module:
        import torchvision

        model = torchvision.models.get_model(name, **options)
        for path, parameter in model.named_parameters():
            if path.endswith(("bn3.weight", "layer_scale")):
                nn.init.constant_(parameter, 0.2)  # residual branches as strong as after training
        return without_zero_head(model)

    return build


class Bert(nn.Module):
    """BERT-base as a sentence classifier over padded batches, with its usual dropout."""

    def __init__(self) -> None:
        import transformers

        super().__init__()
        self.model = transformers.BertForSequenceClassification(
            transformers.BertConfig(num_labels=8)
        )

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        return self.model(input_ids=tokens, attention_mask=mask[:, None, None, :] > 0)[0]


def sentences(batch: int) -> list[Tensor]:
    """Bert's tokens, and the mask of their lengths."""
    lengths = torch.randint(64, 129, (batch, 1))
    return [torch.randint(30522, (batch, 128)), (torch.arange(128) < lengths).long()]


class Gpt2(nn.Module):
    """GPT-2 small without dropout, giving one row of logits for each token."""

    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(50257, 768), nn.Embedding(512, 768)
        self.blocks = nn.ModuleList(
            nn.ModuleList(
                [
                    *(nn.LayerNorm(768), nn.Linear(768, 2304), nn.Linear(768, 768)),
                    *(nn.LayerNorm(768), nn.Linear(768, 3072), nn.Linear(3072, 768)),
                ]
            )
            for _ in range(12)
        )
        self.norm = nn.LayerNorm(768)
        for table in (self.tokens, self.positions):
            nn.init.normal_(table.weight, std=0.02)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.tokens(tokens) + self.positions.weight
        for first, qkv, out, second, up, down in self.blocks:
            q, k, v = (
                t.reshape(-1, 512, 12, 64).transpose(1, 2) for t in qkv(first(x)).split(768, 2)
            )
            seen = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + out(seen.transpose(1, 2).reshape(-1, 512, 768))
            x = x + down(F.gelu(up(second(x)), approximate="tanh"))
        return F.linear(self.norm(x).reshape(-1, 768), self.tokens.weight)


class ConformerBlock(nn.Module):
    """After Gulati et al. 2020, without relative positions."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.before, self.after = (
            nn.Sequential(
                nn.LayerNorm(width),
                nn.Linear(width, 4 * width),
                nn.SiLU(),
                nn.Linear(4 * width, width),
            )
            for _ in range(2)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.conv = nn.Sequential(
            nn.Conv1d(width, 2 * width, 1),
            nn.GLU(1),
            nn.Conv1d(width, width, 31, padding=15, groups=width, bias=False),
            nn.BatchNorm1d(width),
            nn.SiLU(),
            nn.Conv1d(width, width, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x + 0.5 * self.before(x)
        q, k, v = (
            t.reshape(-1, 400, 8, 64).transpose(1, 2)
            for t in self.qkv(self.norms[0](x)).split(512, 2)
        )
        x = x + self.out(
            F.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(-1, 400, 512)
        )
        x = x + self.conv(self.norms[1](x).transpose(1, 2)).transpose(1, 2)
        return self.norms[2](x + 0.5 * self.after(x))


class Conformer(nn.Module):
    """Eight blocks over 16 s of mel frames, giving one row of logits for each of 400 frames."""

    def __init__(self) -> None:
        super().__init__()
        self.front = nn.Sequential(
            nn.Conv2d(1, 256, 3, 2, 1), nn.ReLU(), nn.Conv2d(256, 256, 3, 2, 1), nn.ReLU()
        )
        self.blocks = nn.Sequential(
            nn.Linear(256 * 20, 512), *(ConformerBlock(512) for _ in range(8))
        )
        self.head = nn.Linear(512, 1025)

    def forward(self, mel: Tensor) -> Tensor:
        x = self.front(mel.unsqueeze(1)).transpose(1, 2).flatten(2)
        return self.head(self.blocks(x).reshape(-1, 512))


class Vocoder(nn.Module):
    """The generator of HiFi-GAN V1, after Kong et al. 2020."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.last = nn.Conv1d(80, 512, 7, padding=3), nn.Conv1d(32, 1, 7, padding=3)
        stages = [(256, 8), (128, 8), (64, 2), (32, 2)]
        self.grow = nn.ModuleList(nn.ConvTranspose1d(2 * c, c, 2 * s, s, s // 2) for c, s in stages)
        self.stacks = nn.ModuleList(
            nn.ModuleList(nn.ModuleList(self.pair(c, k, d) for d in (1, 3, 5)) for k in (3, 7, 11))
            for c, _ in stages
        )

    @staticmethod
    def pair(c: int, k: int, d: int) -> nn.Module:
        dilated, plain = (
            nn.Conv1d(c, c, k, padding=d * (k // 2), dilation=d),
            nn.Conv1d(c, c, k, padding=k // 2),
        )
        return nn.Sequential(nn.LeakyReLU(0.1), dilated, nn.LeakyReLU(0.1), plain)

    def forward(self, mel: Tensor) -> Tensor:
        x = self.first(mel)
        for grow, stacks in zip(self.grow, self.stacks):
            x, results = grow(F.leaky_relu(x, 0.1)), []
            for stack in stacks:
                y = x
                for pair in stack:
                    y = y + pair(y)
                results.append(y)
            x = (results[0] + results[1] + results[2]) / 3
        return torch.tanh(self.last(F.leaky_relu(x)))


class GroupNormBlock(nn.Module):
    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential()
        for c in (channels, width):
            self.body.extend([nn.GroupNorm(32, c), nn.SiLU(), nn.Conv2d(c, width, 3, padding=1)])
        self.shortcut = nn.Conv2d(channels, width, 1) if channels != width else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.shortcut(x) + self.body(x)


class UNet(nn.Module):
    """The convolutional part of a diffusion model's U-Net: group norm, SiLU, resizing and skips."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.last = nn.Conv2d(3, 128, 3, padding=1), nn.Conv2d(128, 3, 3, padding=1)
        self.down = nn.ModuleList(
            GroupNormBlock(a, b) for a, b in [(128, 128), (128, 256), (256, 512)]
        )
        self.shrink = nn.ModuleList(nn.Conv2d(c, c, 3, 2, 1) for c in (128, 256, 512))
        self.middle = GroupNormBlock(512, 512)
        self.up = nn.ModuleList(
            GroupNormBlock(a, b) for a, b in [(1024, 512), (768, 256), (384, 128)]
        )

    def forward(self, x: Tensor) -> Tensor:
        x, skips = self.first(x), []
        for block, shrink in zip(self.down, self.shrink):
            skips.append(block(x))
            x = shrink(skips[-1])
        x = self.middle(x)
        for block in self.up:
            x = block(torch.cat([F.interpolate(x, scale_factor=2.0), skips.pop()], 1))
        return self.last(x)
