"""Writes folders in ONNX's test-data layout, and has `netlap verify` check them."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
from conftest import PROGRAM
from onnx import helper, numpy_helper


def write_case(folder, model, data_sets):
    """`data_sets` holds pairs of lists: the inputs, and the outputs they should give."""
    folder.mkdir(parents=True, exist_ok=True)
    if model is not None:
        onnx.save(model, folder / "model.onnx")
    for number, data_set in enumerate(data_sets):
        (place := folder / f"test_data_set_{number}").mkdir()
        for kind, values in zip(("input", "output"), data_set):
            for index, value in enumerate(values):
                if not isinstance(value, onnx.TensorProto):
                    value = numpy_helper.from_array(np.asarray(value))
                (place / f"{kind}_{index}.pb").write_bytes(value.SerializeToString())
    return folder


def verify(folders, *options):
    """One process checks them all. Gives each folder's entry of the JSON, by its name."""
    command = [PROGRAM, "verify", *folders, "--tune", "off", "--json", "-", *options]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode in (0, 1, 2, 3) and done.stdout, done.stderr[-2000:]
    return {folder.name: case for folder, case in zip(folders, json.loads(done.stdout)["cases"])}


def verify_on(device, folders, *options):
    """A GPU's kernels take a while to compile, so several processes share its folders."""
    count = 1 if device == "cpu" else min(os.cpu_count(), 12, len(folders))
    with ThreadPoolExecutor(count) as pool:
        shares = [folders[i::count] for i in range(count)]
        parts = pool.map(lambda share: verify(share, "--device", device, *options), shares)
    return {name: result for part in parts for name, result in part.items()}


def unpassed(results):
    return [f"{name}: {r['message']}" for name, r in results.items() if r["status"] != "passed"]


def runtime_outputs(model, inputs):
    """What ONNX Runtime gives, with none of its own rewrites."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {i.name: x for i, x in zip(session.get_inputs(), inputs)})


def one_node(op, inputs, opset=21, outputs=1, **attributes):
    """A model of one node, and its inputs. The first operand and each float array is an input;
    the others are initializers, lists of integers are i64, and None is left out."""
    names, declared, given, stored = [], [], [], []
    for index, value in enumerate(inputs):
        names.append("" if value is None else f"x{index}")
        if isinstance(value, np.ndarray) and (index == 0 or value.dtype.kind == "f"):
            kind = helper.np_dtype_to_tensor_dtype(value.dtype)
            declared.append(helper.make_tensor_value_info(names[-1], kind, value.shape))
            given.append(value)
        elif value is not None:
            stored.append(numpy_helper.from_array(np.asarray(value), names[-1]))
    results = [f"y{index}" for index in range(outputs)]
    node = helper.make_node(op, names, results, name="subject", **attributes)
    untyped = [helper.make_empty_tensor_value_info(name) for name in results]
    graph = helper.make_graph([node], "test", declared, untyped, stored)
    imports = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=imports, ir_version=10), given


def parse(text, opset=18):
    """A model from ONNX's text form."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]>'
    return onnx.parser.parse_model(header + text)
