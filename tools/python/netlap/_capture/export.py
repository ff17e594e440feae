"""Exports the step's forward pass to ONNX, and notes which module each node came from."""

import contextlib
import itertools
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import onnx
import torch
from torch import Tensor

from .calls import Call
from .exporters import MARK, Tracing
from .subject import Subject

EXPORTERS = {"dynamo": Tracing.with_dynamo, "torchscript": Tracing.with_torchscript}


@dataclass
class Export:
    model: onnx.ModelProto
    inputs: list[Tensor]  # as the model declares them
    output_types: list[torch.dtype]
    nodes: dict[Call, list[str]]
    values: dict[Call, str]  # the name of each call's result, in the order in which they end


@contextlib.contextmanager
def plain_attention() -> Iterator[None]:
    """The fused operators that nn.Transformer uses for inference cannot be exported."""
    enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(enabled)


def export(
    subject: Subject, output_names: list[str], exporter: str | None, notes: list[str]
) -> Export:
    """Without an `exporter`, TorchScript's takes the models that PyTorch's default one refuses."""
    if exporter is None:
        try:
            return export(subject, output_names, "dynamo", notes)
        except Exception as error:
            reason = f"{type(error).__name__}: {error}".splitlines()[0]
            notes.append(
                f"The TorchScript exporter was used, since the default one failed ({reason})."
            )
            return export(subject, output_names, "torchscript", notes)

    # Autocast is left out of the graph: netlap applies its own policy of the same width.
    inputs = [x.float() if x.dtype == subject.autocast else x for x in subject.inputs]
    traced = Tracing(subject, inputs, output_names)
    with subject.undone(), plain_attention(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # shapes are meant to be fixed, and the exporter is known
        model = EXPORTERS[exporter](traced)

    graph = model.graph
    # The exporter reads the buffers after it has run the model, which may have changed them.
    buffers = dict(subject.model.named_buffers(remove_duplicate=False))
    for initializer in graph.initializer:
        if initializer.name in buffers:
            initializer.raw_data = raw_bytes(buffers[initializer.name])
    name_tied_weights(graph, subject)
    named = dict(zip(subject.input_names, inputs))
    declared = [value for value in graph.input if value.name in named]
    del graph.input[:]
    graph.input.extend(declared)
    values = first_names(graph, dict(zip(traced.results, graph.output[len(output_names) :])))
    del graph.output[len(output_names) :]
    remove_unused_nodes(graph, set(values.values()))
    nodes = attribute_nodes(graph, traced.calls)
    return Export(model, [named[v.name] for v in declared], traced.output_types, nodes, values)


def name_tied_weights(graph: onnx.GraphProto, subject: Subject) -> None:
    """Gives a parameter that has several names the first, under which its gradient is stored."""
    first = {id(weight): name for name, weight in subject.model.named_parameters()}
    every = subject.model.named_parameters(remove_duplicate=False)
    names = {name: first[id(weight)] for name, weight in every}
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
    seen: set[str] = set()
    for i in reversed(range(len(graph.initializer))):
        name = graph.initializer[i].name = names.get(
            graph.initializer[i].name, graph.initializer[i].name
        )
        if name in seen:
            del graph.initializer[i]
        seen.add(name)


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
