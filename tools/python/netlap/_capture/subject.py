"""The user's model and arguments as one step that can be run, watched and undone."""

import contextlib
import copy
import pickle
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from inspect import Parameter, signature
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils import _pytree as pytree

LOSSES: dict[str, Callable[..., Tensor]] = {
    "cross-entropy": F.cross_entropy,
    "mse": F.mse_loss,
    "l1": F.l1_loss,
    "bce": F.binary_cross_entropy_with_logits,
}


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(value) if isinstance(leaf, Tensor)]


def is_batch_norm(module: nn.Module) -> bool:
    return isinstance(module, nn.modules.batchnorm._BatchNorm)


class Subject:
    """Takes and gives flat lists of tensors. With a loss, that is the last output."""

    def __init__(self, model: nn.Module, args: Any, loss: Any, target: Any, optimizer: Any) -> None:
        if loss is None and (optimizer is not None or target is not None):
            raise ValueError("a training step needs loss=")
        if isinstance(loss, str) and (loss not in LOSSES or target is None):
            raise ValueError(f"loss={loss!r} must be one of {', '.join(LOSSES)}, with target=")
        self.model = model
        self.call: Callable[..., Any] = model  # or its compiled form
        self.loss = LOSSES[loss] if isinstance(loss, str) else loss
        self.optimizer = optimizer
        named = dict(args) if isinstance(args, Mapping) else {}
        positional = () if named else tuple(args) if isinstance(args, tuple | list) else (args,)
        self.leaves, self.structure = pytree.tree_flatten((positional, named, target))
        self.inputs = [leaf.detach() for leaf in self.leaves if isinstance(leaf, Tensor)]
        if not self.inputs:
            raise ValueError("the arguments hold no tensor")
        self.input_names = name_inputs(model, positional, named, target)
        self.device = next(model.parameters(), self.inputs[0]).device
        self.autocast: torch.dtype | None = None
        if torch.is_autocast_enabled(self.device.type):
            self.autocast = torch.get_autocast_dtype(self.device.type)

    @property
    def training(self) -> bool:
        return self.loss is not None

    def forward(self, inputs: list[Tensor], *, autocast: bool = True) -> list[Tensor]:
        rest = iter(inputs)
        leaves = [next(rest) if isinstance(leaf, Tensor) else leaf for leaf in self.leaves]
        positional, named, target = pytree.tree_unflatten(leaves, self.structure)
        with contextlib.ExitStack() as scope:
            # torch.export would make one node of even a disabled autocast's body.
            if autocast and self.autocast is not None:
                scope.enter_context(
                    torch.autocast(self.device.type, self.autocast, cache_enabled=False)
                )
            result = self.call(*positional, **named)
            if self.loss is None:
                return tensors_in(result)
            loss = self.loss(result) if target is None else self.loss(result, target)
        if loss.numel() != 1:
            raise ValueError(f"the loss must be one number, but has the shape {tuple(loss.shape)}")
        return [*(output for output in tensors_in(result) if output is not loss), loss]

    def fresh_inputs(self) -> list[Tensor]:
        """Copies with the same strides, since a model may write to its arguments."""
        return [same_strides_copy(tensor) for tensor in self.inputs]

    def fresh_optimizer(self) -> torch.optim.Optimizer | None:
        """One with the same settings and no history. The user's own is never stepped."""
        if self.optimizer is None:
            return None
        twin = copy.copy(self.optimizer)
        twin.state = defaultdict(dict)
        twin.param_groups = [dict(group) for group in self.optimizer.param_groups]
        return twin

    @contextlib.contextmanager
    def undone(self) -> Iterator[None]:
        """Puts back the weights, statistics, gradients and random state afterwards."""
        tensors = [*self.model.parameters(), *self.model.buffers()]
        for group in self.optimizer.param_groups if self.optimizer else []:
            tensors += group["params"]
        saved = {id(tensor): (tensor, tensor.data, tensor.grad) for tensor in tensors}
        buffers = [(module, dict(module._buffers)) for module in self.model.modules()]
        values = [data.clone() for _, data, _ in saved.values()]
        python_state, numpy_state = random.getstate(), np.random.get_state()
        gpus = [self.device] if self.device.type == "cuda" else []
        try:
            for tensor, _, _ in saved.values():
                tensor.grad = None
            with torch.random.fork_rng(gpus), torch.set_grad_enabled(self.training):
                yield
        finally:
            for (tensor, data, gradient), value in zip(saved.values(), values):
                if not torch.equal(data, value):
                    data.copy_(value)
                tensor.grad = gradient
            for module, own in buffers:
                module._buffers.update(own)
            random.setstate(python_state)
            np.random.set_state(numpy_state)

    def is_random(self) -> bool:
        """Whether a forward pass draws random numbers and uses them."""

        def state() -> list[Any]:
            gpu = [torch.cuda.get_rng_state(self.device)] if self.device.type == "cuda" else []
            streams = [stream.tolist() for stream in [torch.get_rng_state(), *gpu]]
            return [streams, random.getstate(), pickle.dumps(np.random.get_state())]

        with self.undone(), torch.no_grad():
            before = state()
            first = self.forward(self.fresh_inputs())
            if state() == before:
                return False
            return not all(map(torch.equal, first, self.forward(self.fresh_inputs())))

    @contextlib.contextmanager
    def without_dropout(self) -> Iterator[None]:
        """Evaluation mode for all but batch norm, and RNNs, whose gradient cuDNN refuses in it."""
        modes = [(module, module.training) for module in self.model.modules()]
        rates = [(module, module.dropout) for module, _ in modes if isinstance(module, nn.RNNBase)]
        try:
            for module, _ in modes:
                module.training &= is_batch_norm(module) or isinstance(module, nn.RNNBase)
            for module, _ in rates:
                module.dropout = 0.0
            yield
        finally:
            for module, mode in modes:
                module.training = mode
            for module, rate in rates:
                module.dropout = rate


def same_strides_copy(tensor: Tensor) -> Tensor:
    if tensor.numel() == 0:
        return tensor
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    return tensor.as_strided((span,), (1,)).clone().as_strided(tensor.shape, tensor.stride())


def name_inputs(
    model: nn.Module, positional: tuple[Any, ...], named: dict[str, Any], target: Any
) -> list[str]:
    """One for each tensor, after the parameters of `forward`."""
    declared = signature(model.forward).parameters.values()
    titles = [p.name for p in declared if p.kind == Parameter.POSITIONAL_OR_KEYWORD]
    titles += [f"input_{i}" for i in range(len(titles), len(positional))]
    names: list[str] = []
    # netlap's trainer has its own use for the name "target".
    for title, value in [*zip(titles, positional), *named.items(), ("loss_target", target)]:
        count = len(tensors_in(value))
        stem = "input_target" if title == "target" else title
        names += [stem] if count == 1 else [f"{stem}_{i}" for i in range(count)]
    return names
