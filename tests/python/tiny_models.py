"""Models of a node or two, for the tests of the command line."""

import numpy as np
import onnx
from onnx import helper


def save_model(path, nodes, inputs, outputs, initializers=()):
    """`inputs` maps each name to its NumPy type and shape, and `outputs` each name to its type."""

    def value(name, dtype, shape=None):
        code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return helper.make_tensor_value_info(name, code, shape)

    graph = helper.make_graph(
        nodes,
        "tiny",
        [value(name, *kind) for name, kind in inputs.items()],
        [value(name, dtype) for name, dtype in outputs.items()],
        initializers,
    )
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("acme", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets), path)
    return path


def identity(path, shape, dtype=np.float32):
    """From "x" to "y"."""
    node = helper.make_node("Identity", ["x"], ["y"])
    return save_model(path, [node], {"x": (dtype, shape)}, {"y": dtype})


def difference(path):
    """y = a - b, each [batch, length]."""
    kind = (np.float32, ["batch", "length"])
    node = helper.make_node("Sub", ["a", "b"], ["y"], name="subtract")
    return save_model(path, [node], {"a": kind, "b": kind}, {"y": np.float32})
