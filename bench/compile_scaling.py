"""Times one step of ever larger graphs of tiny tensors, so that nearly all of the time and memory
goes to importing and compiling. Both should grow about linearly."""

import argparse
import os
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

PROGRAM = os.environ.get("NETLAP", str(Path(__file__).resolve().parents[1] / "build" / "netlap"))


class Writer:
    """A model whose input is f32[4,4]. It is scaled to `x`, so that every graph has a parameter."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.random = np.random.default_rng(0)
        self.x = self.node("Mul", "x", self.weight(4))

    def node(self, op: str, *inputs: str, axis: int | None = None) -> str:
        name = f"n{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, axis=axis))
        return name

    def constant(self, value: np.ndarray) -> str:
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(value, name))
        return name

    def weight(self, *shape: int) -> str:
        """Small, so that nothing overflows at any depth."""
        return self.constant(self.random.uniform(1e-4, 1e-3, shape).astype(np.float32))

    def chain(self, length: int, *ops: str) -> list[str]:
        values = [self.x]
        for i in range(length):
            op = ops[i % len(ops)]
            values.append(self.node(op, values[-1], *([self.x] if op in ("Add", "MatMul") else [])))
        return values[1:]

    def fan(self, width: int) -> list[str]:
        source = self.node("MatMul", self.x, self.x)
        return [self.node("Add", source, self.weight(4)) for _ in range(width)]

    def save(self, outputs: list[str], path: Path) -> None:
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [4, 4])
        ys = [helper.make_tensor_value_info(y, onnx.TensorProto.FLOAT, None) for y in outputs]
        graph = helper.make_graph(self.nodes, "graph", [x], ys, self.constants)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


def residual(w: Writer, nodes: int) -> list[str]:
    """Convolutions and batch norms, each with parameters of its own."""
    y = w.node("Reshape", w.x, w.constant(np.array([2, 2, 2, 2])))
    for _ in range(nodes // 4):
        inner = w.node("Conv", y, w.weight(2, 2, 1, 1))
        inner = w.node("BatchNormalization", inner, *(w.weight(2) for _ in range(4)))
        y = w.node("Add", y, w.node("Relu", inner))
    return [y]


def transformer(w: Writer, nodes: int) -> list[str]:
    y = w.x
    for _ in range(nodes // 9):
        normal = w.node("LayerNormalization", y, w.weight(4), w.weight(4))
        q, k, v = (w.node("MatMul", normal, w.weight(4, 4)) for _ in range(3))
        scores = w.node("Softmax", w.node("MatMul", q, w.node("Transpose", k)))
        y = w.node("Add", y, w.node("MatMul", scores, v))
    return [y]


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
    y = w.node("Gather", w.x, w.constant(np.array(0)), axis=1)
    for step in range(steps):
        y = w.node("Add", y, w.node("Gather", columns, w.constant(np.array(step)), axis=1))
    return [w.node("Add", w.x, y)]


GRAPHS: dict[str, Callable[[Writer, int], list[str]]] = {
    "pointwise": lambda w, nodes: w.chain(nodes, "Tanh", "Add")[-1:],
    "layers": lambda w, nodes: w.chain(nodes, "MatMul", "Add", "Relu", "Transpose", "Softmax")[-1:],
    "residual": residual,
    "transformer": transformer,
    "fan-out": lambda w, nodes: [w.node("Concat", *w.fan(nodes), axis=0)],
    "outputs": lambda w, nodes: w.chain(nodes, "MatMul")[::-1],
    "there-and-back": there_and_back,
    "unrolled": unrolled,
}


def write_model(name: str, nodes: int, path: Path) -> str:
    """Returns its first output."""
    writer = Writer()
    outputs = GRAPHS[name](writer, nodes)
    writer.save(outputs, path)
    return outputs[0]


def measure(words: list[str]) -> tuple[float, float]:
    """CPU seconds and peak MiB. Linux counts this script's size as the least peak."""
    command = [PROGRAM, *words, "--tune", "off", "--threads", "1"]
    with tempfile.TemporaryFile("w+") as log:
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=log) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            log.seek(0)
            raise SystemExit(f"{' '.join(command)} failed:\n{log.read()}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[20_000, 100_000])
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=list(GRAPHS))
    parser.add_argument("--train", action="store_true", help="a training step, not inference")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    print(f"{'graph':<16}{'nodes':>8}{'CPU s':>8}{'MiB':>8}")
    # Another process writes the models, so that this one stays small.
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as pool:
        model, data = Path(folder) / "model.onnx", Path(folder) / "data.npz"
        np.savez(data, x=np.random.default_rng(0).random((4, 4), np.float32))
        for name in arguments.graphs:
            for nodes in sorted(arguments.nodes):
                output = pool.submit(write_model, name, nodes, model).result()
                words = ["run", str(model)]
                if arguments.train:
                    words = ["train", str(model), "--data", str(data), "--loss", f"output:{output}"]
                seconds, mebibytes = measure([*words, "--device", arguments.device])
                print(f"{name:<16}{nodes:>8}{seconds:>8.2f}{mebibytes:>8.0f}", flush=True)


if __name__ == "__main__":
    main()
