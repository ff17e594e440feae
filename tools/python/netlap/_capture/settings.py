"""The settings of PyTorch, the model and the optimizer that decide speed and numbers."""

from typing import Any

import torch
from torch import Tensor, nn

from .subject import Subject, is_batch_norm

NARROW = {torch.float16: "fp16", torch.bfloat16: "bf16"}
# The relative error of one layer. In FP32 that is the many roundings of a long sum.
ROUNDING = {"fp32": 2.0**-20, "tf32": 2.0**-11, "fp16": 2.0**-11, "bf16": 2.0**-8}
OPTIMIZERS = {torch.optim.SGD: "sgd", torch.optim.Adam: "adam", torch.optim.AdamW: "adamw"}


def layout_of(tensor: Tensor) -> str:
    if tensor.is_contiguous():
        return "contiguous"
    last = tensor.dim() >= 4 and tensor.movedim(1, -1).is_contiguous()
    return "channels_last" if last else "strided"


def allows_tf32(*levels: Any) -> bool:
    """Each level leaves the choice to the next unless it is set."""
    choices = (level.fp32_precision for level in (*levels, torch.backends))
    return next((choice for choice in choices if choice != "none"), "ieee") == "tf32"


def framework_settings(subject: Subject) -> dict[str, Any]:
    on_gpu = subject.device.type == "cuda"
    cudnn = torch.backends.cudnn
    filters = [p for p in subject.model.parameters() if p.dim() in (4, 5)]
    last = any(layout_of(t) == "channels_last" for t in (*filters, *subject.inputs))
    return {
        "name": "PyTorch",
        "version": str(torch.__version__),
        "device": torch.cuda.get_device_name(subject.device) if on_gpu else "CPU",
        "gpu": on_gpu,
        "threads": torch.get_num_threads(),
        "cuda": torch.version.cuda if on_gpu else None,
        "cudnn": cudnn.version() if on_gpu else None,
        "autocast": NARROW.get(subject.autocast),
        "tf32_conv": allows_tf32(cudnn.conv, cudnn),
        "tf32_matmul": allows_tf32(torch.backends.cuda.matmul),
        "cudnn_benchmark": cudnn.benchmark,
        "deterministic": torch.are_deterministic_algorithms_enabled() or cudnn.deterministic,
        "memory_format": "channels_last" if last else "contiguous",
    }


def precision_of(subject: Subject, settings: dict[str, Any]) -> str:
    """netlap's name for the narrowest arithmetic in the step."""
    for dtype in (subject.autocast, *(p.dtype for p in subject.model.parameters())):
        if dtype in NARROW:
            return NARROW[dtype]
    kinds = nn.modules.conv._ConvNd | nn.RNNBase
    uses_cudnn = any(isinstance(module, kinds) for module in subject.model.modules())
    tf32 = settings["tf32_matmul"] or (settings["tf32_conv"] and uses_cudnn)
    return "tf32" if settings["gpu"] and tf32 else "fp32"


def freezes_batch_norm(subject: Subject) -> bool:
    modes = {m.training for m in subject.model.modules() if is_batch_norm(m)}
    if len(modes) > 1:
        raise ValueError("netlap trains with every batch norm in train() or every one in eval()")
    return modes == {False}


def optimizer_settings(subject: Subject) -> dict[str, Any] | None:
    """None unless netlap has the same rule, with one setting for all trained parameters."""
    kind = OPTIMIZERS.get(type(subject.optimizer))
    if kind is None:
        return None
    groups = subject.optimizer.param_groups
    stepped = {id(parameter) for group in groups for parameter in group["params"]}
    if any(p.requires_grad and id(p) not in stepped for p in subject.model.parameters()):
        return None
    if any(group.get(key) for group in groups for key in ("amsgrad", "maximize", "dampening")):
        return None
    found = [
        {
            "kind": "adamw" if group.get("decoupled_weight_decay") else kind,
            "lr": float(group["lr"]),
            "weight_decay": group["weight_decay"],
            "momentum": group.get("momentum", 0),
            "nesterov": group.get("nesterov", False),
            "betas": [float(beta) for beta in group.get("betas", (0.9, 0.999))],
            "epsilon": group.get("eps", 1e-8),
        }
        for group in groups
    ]
    return found[0] if all(settings == found[0] for settings in found) else None
