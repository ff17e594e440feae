"""From a symptom to a remedy: compare --find-fp32, profile --try, and warnings about timings."""

import json
import shlex

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from test_explain import BRIEFLY, save_chain, weight
from test_train_exports import written


def save_graph(path, nodes, output_type=TensorProto.FLOAT, **weights):
    graph = helper.make_graph(
        [helper.make_node(op, inputs, [name], name) for name, op, *inputs in nodes],
        "graph",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [8, 16])],
        [helper.make_tensor_value_info(nodes[-1][0], output_type, None)],
        [numpy_helper.from_array(np.float32(value), name) for name, value in weights.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


@pytest.fixture
def two_faults(tmp_path):
    """Twenty layers, of which one pair overflows FP16 and another underflows."""
    rotation = np.linalg.qr(weight())[0] * 0.2 + np.eye(16)
    scales = {3: 6e4, 4: 1 / 6e4, 14: 1e-7, 15: 1e7}
    layers = {f"layer{i}": rotation * scales.get(i, 1) for i in range(20)}
    return save_chain(tmp_path / "faults.onnx", layers)


def test_find_fp32_mends_the_faulty_layers_alone(netlap, result, device, two_faults, tmp_path):
    x = np.random.default_rng(0).normal(size=(2, 8, 16)).astype(np.float32)
    np.save(tmp_path / "x.npy", x)
    common = [two_faults, "--device", device, "-i", tmp_path / "x.npy", "--precision", "fp16"]
    found = result("compare", *common, "--find-fp32", *BRIEFLY)
    kept = set(found["keep_fp32"].strip("^($)").split("|"))
    assert {"layer3", "layer4", "layer14", "layer15"} <= kept
    assert kept <= {f"{kind}{i}" for kind in ("layer", "relu") for i in (3, 4, 14, 15)}
    _, narrow, mended = found["runs"]
    assert not narrow["outputs_finite"] and mended["output_error"] < 0.01
    cost = mended["step_ms"]["median"] - narrow["step_ms"]["median"]
    assert narrow["keep_fp32_cost_ms"] == pytest.approx(cost, abs=1e-5)
    assert (
        shlex.quote(found["keep_fp32"])
        in netlap("compare", *common, "--find-fp32", *BRIEFLY).stdout
    )

    netlap("run", *common, "--keep-fp32", found["keep_fp32"], "-o", tmp_path / "y.npz")
    model = onnx.load(two_faults)
    model.ir_version = 9
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    (y,) = np.load(tmp_path / "y.npz").values()
    assert np.linalg.norm(y - expected) < 0.01 * np.linalg.norm(expected)


def test_find_fp32_says_when_nothing_is_needed(netlap, result, tmp_path):
    model = save_chain(tmp_path / "fine.onnx", {"a": weight(), "b": weight()})
    command = ["compare", model, "--device", "cpu", "--dim", "length=8", "--find-fp32", *BRIEFLY]
    assert result(*command)["keep_fp32"] == ""
    assert "no layer needs FP32" in netlap(*command).stdout
    assert result(*command, "--rtol", "1e-6")["keep_fp32"] == "^(a|b)$"
    assert "only one" in netlap(*command, "--keep-fp32", "a", status=2).stderr
    assert (
        "wider precision"
        in netlap(*command, "--precision", "fp32", "--tune", "on,off", status=2).stderr
    )


@pytest.mark.parametrize("precisions", ["fp16,bf16", "bf16,fp16"])
def test_fp16_and_bf16_are_both_judged_against_fp32(result, two_faults, precisions):
    common = ["compare", two_faults, "--device", "cpu", "--dim", "length=8", *BRIEFLY]
    found = result(*common, "--precision", precisions, "--find-fp32")
    runs = {run["name"]: run for run in found["runs"]}
    assert list(runs) == [*precisions.split(","), "fp16 + fp32"]
    assert not runs["fp16"]["outputs_finite"] and runs["fp16"]["first_loss"]["node"] == "layer3"
    beside_fp32 = result(*common, "--precision", "fp32,bf16")["runs"][1]
    assert runs["bf16"]["output_error"] == pytest.approx(beside_fp32["output_error"])


def test_a_reference_that_is_not_finite_is_pointed_out(result, two_faults):
    common = ["compare", two_faults, "--device", "cpu", "--dim", "length=8", "--tune", "on,off"]
    for precision in ("fp16", "fp32"):
        warnings = result(*common, "--precision", precision, *BRIEFLY)["warnings"]
        assert any("its own results" in one for one in warnings) == (precision == "fp16")


def test_an_overflow_in_the_forward_pass_is_not_blamed_on_the_loss_scale(result, two_faults):
    options = ["--train", "--loss", "mse", "--dim", "length=8", "--device", "cpu", *BRIEFLY]
    half = result("compare", two_faults, *options)["runs"][1]
    assert half["first_loss"]["kind"] == "overflow" and half["first_gradient_loss"] is None


def test_underflow_that_a_later_layer_magnifies_is_named(result, device, tmp_path):
    sizes = np.where(np.arange(16) < 4, 1e-9, 1)
    nodes = [("mix", "MatMul", "x", "w"), ("sine", "Sin", "mix"), ("gain", "Div", "sine", "sizes")]
    model = save_graph(tmp_path / "gain.onnx", nodes, w=weight() * sizes, sizes=sizes)
    loss = result("compare", model, "--device", device, *BRIEFLY)["runs"][1]["first_loss"]
    assert (loss["node"], loss["kind"]) == ("gain", "underflow")
    assert "It reads sine, 25%" in loss["cause"]


def test_training_examines_the_gradients(result, device, tmp_path):
    model = save_chain(tmp_path / "m.onnx", {"first": weight(), "last": weight()})
    options = ["--train", "--loss", "mse", "--dim", "length=8", "--device", device, *BRIEFLY]
    tiny, usual, huge = (
        result("compare", model, *options, "--loss-scale", scale)["runs"][1]
        for scale in ("1e-7", "128", "1e9")
    )
    assert tiny["output_error"] < 0.01 and tiny["first_loss"] is None
    loss = tiny["first_gradient_loss"]
    assert (loss["node"], loss["kind"]) == ("last", "underflow")
    assert usual["mended_overflow"] is None and usual["loss_scale"] == 128
    assert huge["mended_overflow"]["node"] == "last" and huge["loss_scale"] < 1e9
    for run in (usual, huge):
        assert run["first_gradient_loss"] is None and 0 < run["gradient_error"] < 0.1


def test_try_times_a_larger_batch_and_a_rounder_length(netlap, result, device, tmp_path):
    model = save_chain(tmp_path / "m.onnx", {"a": weight(), "b": weight()})
    command = ["profile", model, "--device", device, "--dim", "length=333", "--try", *BRIEFLY]
    profile = result(*command)
    tried = {one["change"]: one for one in profile["tried"]}
    batch, length = tried["--batch 4"], tried["--dim length=336"]
    assert batch["per_sample"] and not length["per_sample"]
    assert batch["speedup"]["ratio"] == pytest.approx(
        4 * batch["before_ms"] / batch["after_ms"], 0.01
    )
    assert length["speedup"]["ratio"] == pytest.approx(
        length["before_ms"] / length["after_ms"], 0.01
    )
    if device == "cuda":
        assert 0 < tried["--precision fp16"]["output_error"] < 0.01
    (tmp_path / "saved.json").write_text(json.dumps(profile))
    assert "--dim length=336" in netlap("profile", tmp_path / "saved.json").stdout


def test_try_repeats_given_inputs_for_a_larger_batch(result, tmp_path):
    model = save_chain(tmp_path / "m.onnx", {"a": weight(), "b": weight()})
    np.savez(tmp_path / "x.npz", x=np.ones((3, 8, 16), np.float32))
    options = ["--device", "cpu", "--inputs", tmp_path / "x.npz", "--try", *BRIEFLY]
    tried = {one["change"]: one for one in result("profile", model, *options)["tried"]}
    assert tried["--batch 12"]["per_sample"]


@pytest.mark.parametrize("gives_values", [False, True])
def test_try_leaves_an_axis_that_dim_fixes_alone(result, tmp_path, gives_values):
    """The sum would fail if the table grew with the batch."""
    model = written(
        tmp_path / "m.onnx",
        """g (float[batch,2] x, float[rows,2] table) => (float[batch,2] y) {
            shifted = Add(table, bias)
            y = MatMul(x, shifted)
        }""",
        bias=np.ones((2, 2)),
    )
    batch = ["-i", "x=[[1,2],[3,4]]"] if gives_values else ["--batch", 2]
    options = ["--device", "cpu", "--dim", "rows=2", *batch, "--try", *BRIEFLY]
    tried = {one["change"]: one for one in result("profile", model, *options)["tried"]}
    assert not tried["--batch 8"]["failure"]


def test_try_enlarges_a_batch_that_dim_gives(result, tmp_path):
    model = save_chain(tmp_path / "m.onnx", {"a": weight(), "b": weight()})
    options = ["--device", "cpu", "--dim", "batch=2", "--dim", "length=8", "--try", *BRIEFLY]
    tried = {one["change"]: one for one in result("profile", model, *options)["tried"]}
    assert tried["--dim batch=8"]["per_sample"]


def test_try_does_not_time_a_change_that_leaves_the_plan_as_it_is(result, tmp_path):
    """A copy that no layout avoids takes most of the step."""
    model = written(
        tmp_path / "m.onnx",
        """g (float[1024,1024] x, float[1,1,4,4] small)
            => (float[1,1,2,2] conv, float[1024,1024] turned) {
            conv = Conv(small, w)
            turned = Transpose(x)
        }""",
        w=np.ones((1, 1, 3, 3)),
    )
    profile = result("profile", model, "--device", "cpu", "--try", *BRIEFLY)
    failures = {one["change"]: one["failure"] for one in profile["tried"]}
    assert "plan as it is" in failures["--layout nhwc"]


def test_try_says_why_a_change_cannot_be_made(netlap, tmp_path):
    model = save_graph(tmp_path / "fixed.onnx", [("y", "MatMul", "x", "w")], w=weight())
    text = netlap("profile", model, "--device", "cpu", "--try", *BRIEFLY).stdout
    assert "--batch 32" in text and "could not be tried" in text


@pytest.mark.gpu
def test_try_rounds_the_channels_of_a_layer(result):
    layer = "conv:n=32,c=64,h=128,w=128,k=33,kernel=3"
    profile = result("profile", layer, "--precision", "fp16", "--tune", "off", "--try", *BRIEFLY)
    assert "33 filters" in profile["findings"][0]["cause"]
    tried = [one for one in profile["tried"] if one["finding"] == 0]
    assert [one["change"] for one in tried] == [
        "--tune on",
        "conv:c=64,h=128,k=40,kernel=3,n=32,w=128",
    ]
    assert not any(one["failure"] for one in tried)


def test_random_inputs_that_decide_the_work_are_pointed_out(result, tmp_path):
    nodes = [("positive", "Relu", "x"), ("places", "NonZero", "positive")]
    model = save_graph(tmp_path / "count.onnx", nodes, TensorProto.INT64)
    np.save(tmp_path / "x.npy", np.ones((8, 16), np.float32))
    for inputs, expected in (([], True), (["-i", tmp_path / "x.npy"], False)):
        warnings = result("profile", model, "--device", "cpu", *inputs, *BRIEFLY)["warnings"]
        assert any("inputs are random" in warning for warning in warnings) == expected


def test_a_busy_cpu_is_pointed_out(result, on_a_busy_core):
    layer = ["gemm:m=64,n=64,k=64", "--device", "cpu", "--warmup", 0, "--duration", 0.3]
    profile = result("profile", *layer, **on_a_busy_core)
    sweep = result("sweep", *layer, "--over", "m=64,65", **on_a_busy_core)
    assert "another process was using the CPU" in profile["warnings"][0]
    assert "cannot be trusted" in sweep["warnings"][0]
