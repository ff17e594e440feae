"""Times `netlap run` on the CPU for ever larger graphs of tiny tensors, so that nearly all of the
time and memory goes to importing and compiling. Both should grow about linearly."""

import argparse
import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import onnx
from onnx import TensorProto, helper

PROGRAM = os.environ.get("NETLAP", str(Path(__file__).resolve().parents[1] / "build" / "netlap"))


class Writer:
    """A model whose input "x" is f32[4,4]."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def node(self, op: str, *inputs: str, axis: int | None = None) -> str:
        name = f"n{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, axis=axis))
        return name

    def constant(self, value: float, dtype: int = TensorProto.FLOAT) -> str:
        name = f"c{len(self.constants)}"
        self.constants.append(helper.make_tensor(name, dtype, [], [value]))
        return name

    def chain(self, length: int, *ops: str) -> list[str]:
        values = ["x"]
        for i in range(length):
            op = ops[i % len(ops)]
            values.append(self.node(op, values[-1], *(["x"] if op in ("Add", "MatMul") else [])))
        return values[1:]

    def fan(self, width: int) -> list[str]:
        source = self.node("MatMul", "x", "x")
        return [self.node("Add", source, self.constant(i + 1)) for i in range(width)]

    def save(self, outputs: list[str], path: Path) -> None:
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [4, 4])
        ys = [helper.make_tensor_value_info(y, TensorProto.FLOAT, [None, None]) for y in outputs]
        graph = helper.make_graph(self.nodes, "graph", [x], ys, self.constants)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


def there_and_back(w: Writer, nodes: int) -> list[str]:
    """Every result stays alive until the way back, as in training."""
    values = w.chain(nodes // 2, "MatMul")
    y = values.pop()
    for value in reversed(values):
        y = w.node("MatMul", y, value)
    return [y]


def unrolled(w: Writer, nodes: int) -> list[str]:
    """Each step reads one column of a long result, so that all those reads overlap."""
    steps = nodes // 3
    columns = w.node("Concat", *w.fan(steps), axis=1)
    y = w.node("Gather", "x", w.constant(0, TensorProto.INT64), axis=1)
    for step in range(steps):
        column = w.node("Gather", columns, w.constant(step, TensorProto.INT64), axis=1)
        y = w.node("Add", y, column)
    return [w.node("Add", "x", y)]


GRAPHS: dict[str, Callable[[Writer, int], list[str]]] = {
    "pointwise": lambda w, nodes: w.chain(nodes, "Tanh", "Add")[-1:],
    "layers": lambda w, nodes: w.chain(nodes, "MatMul", "Add", "Relu", "Transpose", "Softmax")[-1:],
    "fan-out": lambda w, nodes: [w.node("Concat", *w.fan(nodes), axis=0)],
    "outputs": lambda w, nodes: w.chain(nodes, "MatMul"),
    "there-and-back": there_and_back,
    "unrolled": unrolled,
}


def measure(model: Path) -> tuple[float, float]:
    """CPU seconds and peak MiB. Linux counts this script's size as the least peak."""
    command = [PROGRAM, "run", str(model), "--device", "cpu", "--threads", "1"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"{' '.join(command)} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[25_000, 100_000])
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=list(GRAPHS))
    arguments = parser.parse_args()
    print(f"{'graph':<16}{'nodes':>8}{'CPU s':>8}{'MiB':>8}")
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "model.onnx"
        for nodes in sorted(arguments.nodes):
            for name in arguments.graphs:
                writer = Writer()
                writer.save(GRAPHS[name](writer, nodes), model)
                seconds, mebibytes = measure(model)
                print(f"{name:<16}{nodes:>8}{seconds:>8.2f}{mebibytes:>8.0f}", flush=True)


if __name__ == "__main__":
    main()
