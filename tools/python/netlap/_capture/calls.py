"""Watches the calls of a model's modules during a forward pass."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from .subject import tensors_in


@dataclass(frozen=True)
class Call:
    """A module may run several times in a step, as the ReLU of a residual block does."""

    module: str  # its path; empty for the model itself
    number: int = 0


@contextlib.contextmanager
def watch_calls(
    model: nn.Module,
    enter: Callable[[Call], None] = lambda call: None,
    leave: Callable[[Call, Any], None] = lambda call, output: None,
) -> Iterator[None]:
    """Reports each call of a submodule. Numbers start again with each call of the model."""
    counts: Counter[str] = Counter()
    open_calls: list[Call] = []

    def before(name: str, _module: nn.Module, _args: Any) -> None:
        open_calls.append(Call(name, counts[name]))
        counts[name] += 1
        enter(open_calls[-1])

    def after(_module: nn.Module, _args: Any, output: Any) -> None:
        leave(open_calls.pop(), output)

    with contextlib.ExitStack() as hooks:
        hooks.enter_context(model.register_forward_pre_hook(lambda *_: counts.clear()))
        for name, module in model.named_modules():
            if name and not isinstance(module, torch.jit.ScriptModule):
                hooks.enter_context(module.register_forward_pre_hook(partial(before, name)))
                hooks.enter_context(module.register_forward_hook(after, always_call=True))
        yield


def activation_of(output: Any) -> Tensor | None:
    """The part of a module's result that is compared: its first tensor of floats."""
    return next((t for t in tensors_in(output) if t.is_floating_point() and t.numel()), None)
