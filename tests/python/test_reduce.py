"""`netlap reduce` on faults that are planted in a chain of residual blocks."""

import json
import shlex

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx_cases import parse, runtime_outputs

CPU = ("--device", "cpu")


@pytest.fixture
def given(tmp_path):
    """Block 7 of 12 has two products whose intermediate result is beyond FP16's range."""
    random = np.random.default_rng(0)
    lines, weights = [], {}
    for i in range(12):
        gain = 2000 if i == 7 else 1
        weights |= {f"u{i}": random.normal(0, 0.3, (8, 8)) * gain**1.3}
        weights |= {f"d{i}": random.normal(0, 0.3, (8, 8)) / gain**1.3}
        activation = "com.microsoft.Gelu" if i == 3 else "own.Bend" if i == 5 else "Relu"
        lines += [
            f"[up{i}] a{i} = MatMul(x{i}, u{i})  [bend{i}] b{i} = {activation}(a{i})",
            f"[down{i}] c{i} = MatMul(b{i}, d{i})  [add{i}] x{i + 1} = Add(x{i}, c{i})",
        ]
    model = parse(
        f"""g (float[n, 8] x0) => (float[n, 8] y) {{ {" ".join(lines)} [last] y = Tanh(x12) }}
        <domain: "own", opset_import: ["": 18]> Bend (x) => (y) {{ y = Elu(x) }}"""
    )
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    model.graph.initializer.extend(
        numpy_helper.from_array(np.float32(w), k) for k, w in weights.items()
    )
    onnx.save(model, tmp_path / "model.onnx")
    np.savez(tmp_path / "x.npz", x0=np.float32(random.normal(0, 3, (5, 8))))
    return [tmp_path / "model.onnx", "--inputs", tmp_path / "x.npz"]


def reduced(netlap, given, folder, *options):
    """The names of the nodes left, after checking that ONNX Runtime gives the stored outputs."""
    result = json.loads(netlap("reduce", *given, "-o", folder, "--json", "-", *options).stdout)
    model = onnx.load(folder / "model.onnx")
    onnx.checker.check_model(model)
    inputs, outputs = (
        [
            numpy_helper.to_array(onnx.load_tensor(path))
            for path in sorted(folder.glob(f"*/{kind}_*"))
        ]
        for kind in ("input", "output")
    )
    for found, stored in zip(runtime_outputs(model, inputs), outputs, strict=True):
        np.testing.assert_allclose(found, stored, rtol=1e-3, atol=1e-5)
    assert result["nodes_before"] == 49 and result["trials"] < 49
    assert [node["name"] for node in result["nodes"]] == [node.name for node in model.graph.node]
    return [node.name for node in model.graph.node]


def test_an_overflow_is_reduced_to_its_product(netlap, given, tmp_path, device):
    options = ("--device", device, "--precision", "fp16", "--tune", "off")
    assert reduced(netlap, given, tmp_path / "bug", *options) in (["up7"], ["bend7"], ["down7"])
    netlap("verify", tmp_path / "bug", *CPU)
    netlap("verify", tmp_path / "bug", *options, "--rtol", 0.1, status=1)


def test_a_check_keeps_all_the_nodes_that_it_needs_and_its_own_status(netlap, given, tmp_path):
    has = "grep -qa {} {{}}/model.onnx".format
    check = f"if {has('bend3')} && {has('bend5')}; then exit 3; fi; ! {has('up9')}"
    assert reduced(netlap, given, tmp_path / "bug", "--check", check) == ["bend3", "bend5"]
    whole = onnx.load(given[0])
    whole.graph.output[0].name = "a3"
    [real] = runtime_outputs(whole, [np.load(given[2])["x0"]])
    stored = numpy_helper.to_array(onnx.load_tensor(tmp_path / "bug/test_data_set_0/input_0.pb"))
    np.testing.assert_allclose(stored, real, rtol=1e-4, atol=1e-5)


def test_a_check_that_always_fails_is_doubted_and_its_output_is_shown_once(netlap, given, tmp_path):
    done = netlap("reduce", *given, "-o", tmp_path / "bug", "--check", "echo broken {}; false")
    assert done.stderr.count("broken") == 1 and "failed for every candidate" in done.stderr
    assert "broken" not in done.stdout


def test_what_cannot_be_reduced_is_said_and_nothing_is_written(netlap, given, tmp_path):
    def complaint(options, status, folder=tmp_path / "bug"):
        return netlap(
            "reduce", *given, *CPU, "-o", folder, *shlex.split(options), status=status
        ).stderr

    assert "there is no fault" in complaint("", 1)
    assert "the check exits with 0" in complaint("--check 'true {}'", 1)
    assert "cannot run" in complaint("--check 'no-such-program {}'", 2)
    assert "needs {}" in complaint("--check false", 2)
    assert "not an empty folder" in complaint("--precision fp16", 2, tmp_path)
    assert not (tmp_path / "bug").exists()
