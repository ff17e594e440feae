"""Runs the step in PyTorch and keeps the numbers that a replay is compared with."""

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from .calls import Call, activation_of, watch_calls
from .export import plain_attention
from .subject import Subject

FIRST_LOSS_SCALE = 1024.0


@dataclass
class Numbers:
    """All on the host."""

    outputs: list[Tensor] = field(default_factory=list)
    activations: dict[Call, Tensor] = field(default_factory=dict)  # every so-many-th element
    steps: dict[Call, int] = field(default_factory=dict)
    gradients: dict[str, Tensor] = field(default_factory=dict)  # in the order of their arrival
    updated: dict[str, Tensor] = field(default_factory=dict)
    changes: dict[str, Tensor] = field(default_factory=dict)  # updated minus initial
    loss_scale: float = 1.0


def on_host(tensor: Tensor) -> Tensor:
    return tensor.detach().to_dense().to("cpu", copy=True).contiguous()


def sampling_step(count: int, most: int) -> int:
    """Shares no factor with the count, so the sample visits every channel and position."""
    step = -(-count // most)
    while math.gcd(step, count) != 1:
        step += 1
    return step


def nudge(subject: Subject, size: float) -> None:
    """Moves each weight by about this share of itself."""
    generator = torch.Generator(subject.device).manual_seed(0)
    for parameter in subject.model.parameters():
        if parameter.is_floating_point():
            noise = torch.randn(parameter.shape, generator=generator, device=subject.device)
            parameter.data.copy_(parameter.data * (1 + size * noise.double()))


def run_step(subject: Subject, calls: list[Call], budget: int, noise: float = 0) -> Numbers:
    """Under FP16 autocast the loss is scaled, by as much as does not overflow."""
    scale = FIRST_LOSS_SCALE if subject.training and subject.autocast == torch.float16 else 1.0
    while True:
        with subject.undone(), plain_attention():
            if noise:
                nudge(subject, noise)
            numbers = run_scaled(subject, calls, budget, scale)
        if scale == 1 or all(g.isfinite().all() for g in numbers.gradients.values()):
            return numbers
        scale /= 4


def run_scaled(subject: Subject, calls: list[Call], budget: int, scale: float) -> Numbers:
    numbers = Numbers(loss_scale=scale)
    wanted = set(calls)

    def sample(call: Call, output: Any) -> None:
        if call not in wanted or (activation := activation_of(output)) is None:
            return
        if most := budget // (len(wanted) * activation.element_size()):
            numbers.steps[call] = sampling_step(activation.numel(), most)
            numbers.activations[call] = on_host(activation.flatten()[:: numbers.steps[call]])

    state = subject.model.state_dict(keep_vars=True)
    initial = {name: on_host(state[name]) for name in state} if subject.optimizer else {}
    with watch_calls(subject.model, leave=sample):
        outputs = subject.forward(subject.fresh_inputs())
    numbers.outputs = [on_host(output) for output in outputs]
    if not subject.training:
        return numbers

    for name, gradient in backward(subject, outputs[-1] * scale).items():
        numbers.gradients[name] = on_host(gradient.div_(scale))
    if optimizer := subject.fresh_optimizer():
        optimizer.step()
        for name, value in subject.model.state_dict().items():
            if value.is_floating_point() and not torch.equal(
                after := on_host(value), initial[name]
            ):
                numbers.updated[name] = after
                numbers.changes[name] = after - initial[name]
    return numbers


def backward(subject: Subject, loss: Tensor) -> dict[str, Tensor]:
    parameters = {name: p for name, p in subject.model.named_parameters() if p.requires_grad}
    arrived: list[str] = []
    hooks = [
        parameter.register_post_accumulate_grad_hook(lambda _, name=name: arrived.append(name))
        for name, parameter in parameters.items()
    ]
    try:
        loss.backward(inputs=list(parameters.values()))
    finally:
        for hook in hooks:
            hook.remove()
    return {name: parameters[name].grad for name in arrived}
