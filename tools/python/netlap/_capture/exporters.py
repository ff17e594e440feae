"""PyTorch's two ONNX exporters. Both put a mark for its module call into each node's name."""

import contextlib
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx
import torch
import torch.fx.traceback
from torch import Tensor, nn

from .calls import Call, activation_of, watch_calls
from .subject import Subject

OPSET = 18
MARK = re.compile(r"netlap_call_(\d+)")


class Traced(nn.Module):
    """Returns the step's outputs and then every module's, so that the exporter names those too."""

    def __init__(self, subject: Subject) -> None:
        super().__init__()
        # Sharing these, and not holding the model as a child, keeps the parameters' own names.
        for members in ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set"):
            self.__dict__[members] = getattr(subject.model, members)
        # torch.export undoes what a forward pass does to a module's own attributes.
        self.run: Callable[[list[Tensor]], tuple[Tensor, ...]]

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return self.run(list(inputs))


class Tracing:
    """One export, and the module calls that it met."""

    def __init__(self, subject: Subject, inputs: list[Tensor], output_names: list[str]) -> None:
        self.subject = subject
        self.inputs = tuple(x.clone() for x in inputs)
        self.names: dict[str, Any] = {
            "input_names": subject.input_names,
            "output_names": output_names,
            "opset_version": OPSET,
        }
        self.calls: list[Call] = []  # by the number in the mark
        self.results: list[Call] = []  # whose activations follow the outputs
        self.output_types: list[torch.dtype] = []

    def module(self, scope: Callable[[str], contextlib.AbstractContextManager[Any]]) -> Traced:
        """What runs inside `scope(mark)` gets that mark."""

        def run(inputs: list[Tensor]) -> tuple[Tensor, ...]:
            activations: list[Tensor] = []
            scopes: list[contextlib.ExitStack] = []
            self.calls, self.results = [], []

            def enter(call: Call) -> None:
                scopes.append(contextlib.ExitStack())
                scopes[-1].enter_context(scope(f"netlap_call_{len(self.calls)}"))
                self.calls.append(call)

            def leave(call: Call, output: Any) -> None:
                scopes.pop().close()
                if (activation := activation_of(output)) is not None:
                    activations.append(activation.clone())  # the next op may work in place
                    self.results.append(call)

            with watch_calls(self.subject.model, enter, leave):
                outputs = self.subject.forward(inputs, autocast=False)
            self.output_types = [output.dtype for output in outputs]
            return (*outputs, *activations)

        traced = Traced(self.subject)
        traced.run = run
        return traced

    def with_dynamo(self) -> onnx.ModelProto:
        traced = self.module(lambda mark: torch.fx.traceback.annotate({"netlap": mark}))
        with torch.fx.traceback.preserve_node_meta():
            program = torch.export.export(traced, self.inputs, strict=False)
        # The exporter copies only the module stack into the ONNX nodes.
        for node in program.graph.nodes:
            mark = node.meta.get("custom", {}).get("netlap", "")
            node.meta["nn_module_stack"] = {mark: (mark, "Call")}
        # Its optimiser would fold batch norm away, and rename weights.
        exported = torch.onnx.export(program, optimize=False, verbose=False, **self.names)
        assert exported is not None
        model: onnx.ModelProto = exported.model_proto
        for node in model.graph.node:
            node.name = "".join(p.value for p in node.metadata_props if p.key == "namespace")
            del node.metadata_props[:]
        return model

    def with_torchscript(self) -> onnx.ModelProto:
        @contextlib.contextmanager
        def scope(mark: str) -> Iterator[None]:
            torch._C._get_tracing_state().push_scope(f"Call::{mark}")
            yield
            torch._C._get_tracing_state().pop_scope()

        with TemporaryDirectory() as folder:
            path = str(Path(folder, "model.onnx"))
            torch.onnx.export(
                self.module(scope),
                self.inputs,
                path,
                dynamo=False,
                training=torch.onnx.TrainingMode.PRESERVE,
                do_constant_folding=False,  # it would fold batch norm away, and rename weights
                keep_initializers_as_inputs=True,  # else equal parameters are merged into one
                **self.names,
            )
            return onnx.load(path)
