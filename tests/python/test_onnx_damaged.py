"""A bad model ends with exit status 2 or 3 and a message that names the cause."""

import copy
import json
import random
import subprocess

import numpy as np
import onnx
import pytest
from conftest import PROGRAM
from onnx import helper, numpy_helper
from onnx_cases import one_node, parse, runtime_outputs, unpassed, verify, write_case
from test_onnx_operators import FAMILIES, floats


def text(body, inputs="float[2,3] x", functions=""):
    return parse(f"g ({inputs}) => (float[?] y) {{ {body} }} {functions}")


def node(*args, **attributes):
    return one_node(*args, **attributes)[0]


def with_weight(**fields):
    model = text("y = Add(x, w)")
    model.graph.initializer.add(**{"name": "w", "data_type": 1, "dims": [3], **fields})
    return model


def external(**entries):
    pairs = [{"key": key, "value": str(value)} for key, value in entries.items()]
    return with_weight(data_location=onnx.TensorProto.EXTERNAL, external_data=pairs)


def overlapping(count):
    model = external(location="inside.bin")
    for i in range(count):
        (copy := model.graph.initializer.add()).CopyFrom(model.graph.initializer[0])
        copy.name = f"w{i}"
    return model


def endless(condition):
    return text(f"""go = Constant<value=bool {{1}}>()
        y = Loop("", go, x) <body = b (int64 i, bool c, float[] v) => (bool again, float[] w) {{
            w = Sin(v)  {condition} }}>""")


def doubling_functions(levels):
    header = '<domain: "own", opset_import: ["": 18, "own": 1]>'
    calls = [
        f"F{i} (x) => (y) {{ t = own.F{i + 1}(x)  y = own.F{i + 1}(t) }}" for i in range(levels)
    ]
    last = f"F{levels} (x) => (y) {{ y = Identity(x) }}"
    return text("y = own.F0(x)", functions="".join(header + f for f in [*calls, last]))


def nested_branches(depth):
    model = text("y = Identity(x)")
    graph = model.graph
    for _ in range(depth):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch", type=5).g
    return model


X = floats(2, 3)
RECURSIVE = '<domain: "own", opset_import: ["own": 1]> F (x) => (y) { y = own.F(x) }'
BAD_MODELS = {
    "cycle": (text("a = Add(x, y)  y = Relu(a)"), "cycle"),
    "undefined": (text("y = Add(x, ghost)"), 'Add "Add_0": "ghost" is not'),
    "defined twice": (text("y = Relu(x)  y = Neg(x)"), "defined elsewhere"),
    "missing operators": (text("a = Zig(x) b = Zig(a) y = own.Zag(b)"), "Zig (2 nodes), own.Zag"),
    "future opset": (node("Relu", [X], 99), "its opset is 99"),
    "operator before its opset": (node("HardSwish", [X], 13), "unsupported operators: HardSwish"),
    "missing input": (node("Gather", [X]), "input 1 is missing"),
    "attribute of another kind": (node("Softmax", [X], axis=1.5), '"axis" must be an integer'),
    "axis": (node("Softmax", [X], axis=2), 'Softmax "subject": axis 2 is out of range'),
    "mixed types": (node("Add", [X, np.ones(3, np.int64)]), "f32[2,3] and i64[2,3]"),
    "channels": (node("Conv", [floats(1, 4, 5), floats(2, 3, 1)]), "expects 3 input channels"),
    "stride": (node("MaxPool", [floats(1, 1, 4)], kernel_shape=[2], strides=[0]), "strides"),
    "reshape": (node("Reshape", [X, [4, -1]]), "cannot reshape f32[2,3] to [4,-1]"),
    "overflowing shape": (node("Expand", [X, [2**62, 2**62, 1, 1]]), "Expand"),
    "huge range": (node("Range", [0, 2**50, 1]), "limit"),
    "index": (node("Gather", [X, [2]]), 'Gather "subject"'),
    "index in a tuple": (node("GatherND", [X, [[0, 3]]]), "out of range"),
    "division by zero": (node("Div", [np.ones(2, np.int64), [1, 0]]), "division by zero"),
    "short data": (with_weight(raw_data=b"1234"), "needs 12 bytes of data, but has 4"),
    "sizes without data": (with_weight(dims=[2**20, 2**20]), 'initializer "w"'),
    "negative size": (with_weight(dims=[-3]), 'initializer "w"'),
    "data above the folder": (external(location="../outside.bin"), "outside the model's folder"),
    "data behind a link": (external(location="link.bin"), "outside the model's folder"),
    "data missing": (external(location="absent.bin"), "absent.bin"),
    "data too short": (external(location="inside.bin", offset=8), "which has only 12"),
    "data offset": (external(location="inside.bin", offset=-4), "count of bytes"),
    "data read over and over": (overlapping(1000), "overlap so much"),
    "window of padding": (
        node("MaxPool", [floats(1, 1, 4)], kernel_shape=[2**30], pads=[2**29, 2**29]),
        "may have 65536 taps",
    ),
    "huge resize": (node("Resize", [X, None, None, [2, 2**40]]), "the new size of axis 1"),
    "endless loop": (endless("again = Identity(c)"), "trips"),
    "endless by value": (endless("m = ReduceMax<keepdims=0>(w)  again = Equal(m, m)"), "trips"),
    "recursion": (text("y = own.F(x)", functions=RECURSIVE), "nested more than"),
    "exponential calls": (doubling_functions(40), "more than 1000000 nodes"),
    "deep nesting": (nested_branches(60), "nested too deeply"),
}


@pytest.mark.parametrize("name", BAD_MODELS)
def test_bad_model_is_refused(name, netlap, tmp_path):
    model, cause = BAD_MODELS[name]
    (folder := tmp_path / "model").mkdir()
    (tmp_path / "outside.bin").write_bytes(bytes(12))
    (folder / "inside.bin").write_bytes(bytes(12))
    (folder / "link.bin").symlink_to(tmp_path / "outside.bin")
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    assert cause in netlap("run", folder / "m.onnx", "--device", "cpu", status=2).stderr


def test_index_out_of_range_on_the_device(netlap, device, tmp_path):
    onnx.save(BAD_MODELS["index"][0], tmp_path / "m.onnx")
    assert "out of range" in netlap("run", tmp_path / "m.onnx", "--device", device, status=2).stderr


def test_result_larger_than_memory(netlap, tmp_path):
    onnx.save(node("Expand", [X, [2**20, 2**20, 1, 1]]), tmp_path / "m.onnx")
    netlap("run", tmp_path / "m.onnx", "--device", "cpu", status=3)


def test_every_truncation_is_refused(tmp_path):
    whole = with_weight(raw_data=bytes(12)).SerializeToString()
    folders = [write_case(tmp_path / str(n), None, [([X], [X])]) for n in range(len(whole) - 9)]
    for length, folder in enumerate(folders):
        (folder / "model.onnx").write_bytes(whole[:length])
    assert {result["status"] for result in verify(folders).values()} == {"refused"}


def mutated(model, chance):
    """The same node with one operand or attribute wrong."""
    model = copy.deepcopy(model)
    subject = model.graph.node[0]
    odd = chance.choice([0, -1, -7, 5, 2**31, 2**62, -(2**63)])
    choice = chance.randrange(4)
    if choice == 0 and subject.attribute:
        attribute = chance.choice(subject.attribute)
        attribute.i = odd
        if attribute.ints:
            attribute.ints[chance.randrange(len(attribute.ints))] = odd
    elif choice == 1 and model.graph.initializer:
        stored = chance.choice(model.graph.initializer)
        values = numpy_helper.to_array(stored).astype(np.int64)
        values.flat[chance.randrange(values.size)] = odd
        stored.CopyFrom(numpy_helper.from_array(values, stored.name))
    elif choice == 2:
        subject.input[chance.randrange(len(subject.input))] = chance.choice(["", *subject.input])
    else:
        subject.attribute.append(helper.make_attribute("axis", odd))
        del subject.input[-1]
    return model


def test_mutated_nodes_never_crash(tmp_path):
    chance = random.Random(1)
    folders = []
    for model, inputs in (case for family in FAMILIES for case in family()):
        data_sets = [(inputs, [X] * len(model.graph.output))]
        folders.append(write_case(tmp_path / str(len(folders)), mutated(model, chance), data_sets))
    command = [PROGRAM, "verify", *folders, "--device", "cpu", "--json", "-"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert len(json.loads(done.stdout)["cases"]) == len(folders), done.stderr[-500:]


def test_unsorted_nodes_and_odd_names_are_fine(tmp_path):
    model = text("a = Relu(x)  y = Sub(a, x)")
    model.graph.output[0].type.CopyFrom(model.graph.input[0].type)
    outputs = runtime_outputs(model, [X])
    model.graph.node.reverse()
    model.graph.node[0].name = model.graph.node[0].input[0] = 'a "é" {}\n*/'
    model.graph.node[1].output[0] = model.graph.node[0].name
    assert not unpassed(verify([write_case(tmp_path / "ü b", model, [([X], outputs)])]))


def test_model_and_data_may_both_be_links_into_a_cache(tmp_path):
    (blobs := tmp_path / "blobs").mkdir()
    (blobs / "1").write_bytes(external(location="w.bin").SerializeToString())
    (blobs / "2").write_bytes(X[0].tobytes())
    snapshot = write_case(tmp_path / "snapshot", None, [([X], [X + X[0]])])
    (snapshot / "model.onnx").symlink_to("../blobs/1")
    (snapshot / "w.bin").symlink_to("../blobs/2")
    assert not unpassed(verify([snapshot]))
