"""Exports the step's forward pass to ONNX, and notes which module each node came from."""

import contextlib
import itertools
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from .calls import Call, activation_of, watch_calls
from .subject import Subject

OPSET = 18
MARK = re.compile(r"/netlap_call_(\d+)(?:_\d+)?(?=/)")


@dataclass
class Export:
    model: onnx.ModelProto
    inputs: list[Tensor]  # as the model declares them
    output_types: list[torch.dtype]
    nodes: dict[Call, list[str]]
    values: dict[Call, str]  # the name of each call's result, in the order in which they end


class Traced(nn.Module):
    """Returns the step's outputs and then every module's, so that the exporter names those too."""

    def __init__(self, subject: Subject) -> None:
        super().__init__()
        # Sharing these, and not holding the model as a child, keeps the parameters' own names.
        for members in ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set"):
            self.__dict__[members] = getattr(subject.model, members)
        self.subject = subject
        self.calls: list[Call] = []
        self.results: list[Call] = []
        self.output_types: list[torch.dtype] = []

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        activations: list[Tensor] = []
        tracer = torch._C._get_tracing_state()

        def enter(call: Call) -> None:
            tracer.push_scope(f"Call::netlap_call_{len(self.calls)}")
            self.calls.append(call)

        def leave(call: Call, output: Any) -> None:
            tracer.pop_scope()
            if (activation := activation_of(output)) is not None:
                activations.append(activation.clone())  # the next op may work in place
                self.results.append(call)

        with watch_calls(self.subject.model, enter, leave):
            outputs = self.subject.forward(list(inputs), autocast=False)
        self.output_types = [output.dtype for output in outputs]
        return (*outputs, *activations)


@contextlib.contextmanager
def plain_attention() -> Iterator[None]:
    """The fused operators that nn.Transformer uses for inference cannot be exported."""
    enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(enabled)


def export(subject: Subject, output_names: list[str]) -> Export:
    """Autocast is left out of the graph: netlap applies its own policy of the same width."""
    inputs = [x.float() if x.dtype == subject.autocast else x for x in subject.inputs]
    traced = Traced(subject)
    with (
        subject.undone(),
        plain_attention(),
        TemporaryDirectory() as folder,
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")  # shapes are meant to be fixed, and the exporter is known
        path = str(Path(folder, "model.onnx"))
        torch.onnx.export(
            traced,
            tuple(x.clone() for x in inputs),
            path,
            input_names=subject.input_names,
            output_names=output_names,
            opset_version=OPSET,
            dynamo=False,
            training=torch.onnx.TrainingMode.PRESERVE,
            do_constant_folding=False,  # it would fold batch norm away, and rename weights
            keep_initializers_as_inputs=True,  # else equal parameters are merged into one
        )
        model = onnx.load(path)

    graph = model.graph
    # The exporter reads the buffers after it has run the model, which may have changed them.
    buffers = dict(subject.model.named_buffers(remove_duplicate=False))
    for initializer in graph.initializer:
        if initializer.name in buffers:
            initializer.raw_data = raw_bytes(buffers[initializer.name])
    named = dict(zip(subject.input_names, inputs))
    declared = [value for value in graph.input if value.name in named]
    del graph.input[:]
    graph.input.extend(declared)
    values = first_names(graph, dict(zip(traced.results, graph.output[len(output_names) :])))
    del graph.output[len(output_names) :]
    remove_unused_nodes(graph, set(values.values()))
    nodes = attribute_nodes(graph, traced.calls)
    return Export(model, [named[v.name] for v in declared], traced.output_types, nodes, values)


def raw_bytes(tensor: Tensor) -> bytes:
    return tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes()


def first_names(graph: onnx.GraphProto, outputs: dict[Call, Any]) -> dict[Call, str]:
    """Leaves out the calls that only pass on an earlier one's result, as containers do."""
    copies = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Identity"}
    first: dict[str, Call] = {}
    for call, output in outputs.items():
        name = output.name
        while name in copies:
            name = copies[name]
        first.setdefault(name, call)
    return {call: name for name, call in first.items()}


def remove_unused_nodes(graph: onnx.GraphProto, kept: set[str]) -> None:
    def reads(node: onnx.NodeProto) -> list[str]:
        inner = [inside for attribute in node.attribute for inside in attribute.g.node]
        return [*node.input, *itertools.chain.from_iterable(map(reads, inner))]

    needed = kept | {output.name for output in graph.output}
    for i in reversed(range(len(graph.node))):
        if needed.isdisjoint(graph.node[i].output):
            del graph.node[i]
        else:
            needed.update(reads(graph.node[i]))


def attribute_nodes(graph: onnx.GraphProto, calls: list[Call]) -> dict[Call, list[str]]:
    """Takes the marks out of the nodes' names, and stores the module path as newer exporters do."""
    nodes: dict[Call, list[str]] = defaultdict(list)
    seen: Counter[str] = Counter()
    for node in graph.node:
        marks = MARK.findall(node.name)
        call = calls[int(marks[-1])] if marks else Call("")
        stem = f"/{call.module}/{node.op_type}" if call.module else f"/{node.op_type}"
        node.name = f"{stem}_{seen[stem]}" if seen[stem] else stem
        seen[stem] += 1
        scopes = repr(["", call.module, node.name])
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=scopes)
        nodes[call].append(node.name)
    return nodes
