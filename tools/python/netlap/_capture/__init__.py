"""Captures one step of a PyTorch model in a folder that `netlap replay` reads."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

from . import folder, settings, timing
from .calls import Call
from .export import EXPORTERS, Export, export
from .reference import run_step
from .subject import Subject


def capture(
    model: nn.Module,
    args: Any,
    path: str | os.PathLike[str],
    *,
    loss: Any = None,
    target: Any = None,
    optimizer: torch.optim.Optimizer | None = None,
    activation_bytes: int = 64 << 20,
    duration: float = 1.0,
    compile: bool = False,
    exporter: str | None = None,
) -> Path:
    """Writes one step of `model` to the folder `path`, and leaves all else as it was.

    Call it where the step would run, so that it sees the same autocast and other settings.

    args: a tensor, a tuple of positional arguments, or a dict of keyword arguments.
    loss: makes it a training step. Called as `loss(output)`, or `loss(output, target)` if there is
        a `target`. "cross-entropy", "mse", "l1" and "bce" name the usual ones.
    optimizer: adds the first update of a fresh optimizer with the same settings.
    activation_bytes: the room for modules' outputs. Those that do not fit are sampled evenly.
    duration: the seconds for which the step is timed.
    compile: also times the step under torch.compile. A model that is compiled already gets that
        in any case, with its own settings.
    exporter: "dynamo" or "torchscript". By default the first is used, and the second if that fails.
    """
    if exporter is not None and exporter not in EXPORTERS:
        raise ValueError(f"exporter={exporter!r} must be one of {', '.join(EXPORTERS)}")
    notes: list[str] = []
    eager, compiled = unwrapped(model)
    if compile and compiled is None:
        compiled = torch.compile(eager)
    subject = Subject(eager, args, loss, target, optimizer)
    with contextlib.ExitStack() as scope:
        stage = scope.enter_context(folder.staged(Path(path)))
        scope.enter_context(torch.inference_mode(False))
        scope.enter_context(torch.autocast(subject.device.type, enabled=False))
        if subject.is_random():
            scope.enter_context(subject.without_dropout())
            notes.append("Dropout was switched off, since two programs draw different masks.")
            if subject.is_random():
                notes.append("The model draws random numbers even so; its results will not agree.")
        manifest = record(subject, stage, activation_bytes, duration, exporter, notes)
        if compiled is not None:
            scale = manifest["training"]["loss_scale"] if subject.training else 1.0
            manifest["compiled"] = timing.time_compiled(subject, compiled, scale, duration)
        folder.write_manifest(stage, manifest)
    return Path(path)


def unwrapped(model: nn.Module) -> tuple[nn.Module, Callable[..., Any] | None]:
    """The model itself, and its compiled form if it came in one."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    if not hasattr(model, "_orig_mod"):
        return model, None
    eager = unwrapped(model._orig_mod)[0]
    # A step of DistributedDataParallel would wait for the other ranks.
    return eager, model if eager is model._orig_mod else torch.compile(eager)


def record(
    subject: Subject,
    stage: Path,
    budget: int,
    duration: float,
    exporter: str | None,
    notes: list[str],
) -> dict[str, Any]:
    framework = settings.framework_settings(subject)
    precision = settings.precision_of(subject, framework)
    training = describe_training(subject, notes) if subject.training else None
    exported = export(subject, name_outputs(subject), exporter, notes)

    calls = list(exported.values)
    numbers = run_step(subject, calls, budget)
    # How far rounding alone moves each result tells a replay what counts as agreement.
    nudged = run_step(subject, calls, budget, noise=settings.ROUNDING[precision])
    folder.write_model(stage, exported, numbers)
    lists = folder.write_numbers(stage, exported, numbers, nudged)

    with subject.undone():
        step = timing.make_step(subject, numbers.loss_scale)
        step_ms = timing.time_step(step, subject.device, duration)
        kernels = timing.time_kernels(step, subject)
    return {
        "model": type(subject.model).__name__,
        "framework": framework,
        "precision": precision,
        "training": training and {**training, "loss_scale": numbers.loss_scale},
        "notes": notes,
        "inputs": [describe_input(*named) for named in zip(subject.input_names, subject.inputs)],
        "step_ms": step_ms,
        "calls": describe_calls(exported, kernels),
        **lists,
    }


def name_outputs(subject: Subject) -> list[str]:
    with subject.undone(), torch.no_grad():
        count = len(subject.forward(subject.fresh_inputs())) - subject.training
    names = ["output"] if count == 1 else [f"output_{i}" for i in range(count)]
    return [*names, "loss"] if subject.training else names


def describe_training(subject: Subject, notes: list[str]) -> dict[str, Any]:
    optimizer = settings.optimizer_settings(subject)
    if optimizer is None:
        why = "netlap has no optimizer like this one" if subject.optimizer else "No optimizer given"
        notes.append(f"{why}: updates are not compared, and netlap's times are with plain SGD.")
    freeze = settings.freezes_batch_norm(subject)
    return {"loss": "loss", "optimizer": optimizer, "freeze_batch_norm": freeze}


def describe_input(name: str, tensor: torch.Tensor) -> dict[str, Any]:
    return {
        "name": name,
        "dtype": str(tensor.dtype).removeprefix("torch."),
        "shape": list(tensor.shape),
        "strides": list(tensor.stride()),
        "layout": settings.layout_of(tensor),
    }


def describe_calls(
    exported: Export, kernels: dict[timing.Place, list[dict[str, Any]]]
) -> list[dict[str, Any]]:
    calls = dict.fromkeys([Call(""), *exported.nodes, *(call for call, _ in kernels)])
    phases = ("forward", "backward", "update")
    return [
        {"module": call.module, "nodes": exported.nodes.get(call, [])}
        | {phase: kernels[call, phase] for phase in phases if (call, phase) in kernels}
        for call in calls
    ]
