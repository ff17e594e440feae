"""`netlap quantize`, and quantised files from ONNX Runtime's quantisers, against ONNX Runtime."""

import json
import shutil

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization

RANDOM = np.random.default_rng(0)


def save(path, nodes, weights, shape, rank, opset=13):
    graph = helper.make_graph(
        nodes,
        "graph",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", *shape])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [None] * rank)],
        [numpy_helper.from_array(value.astype("f"), name) for name, value in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)
    helper.set_model_props(model, {"author": "someone"})
    onnx.save(model, path)
    return path


def node(op, inputs, output, **attributes):
    return helper.make_node(op, inputs.split(), [output], name=output, **attributes)


def drawn(*shape):
    return RANDOM.normal(size=shape) * np.sqrt(2 / np.prod(shape[1:]))


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    """A stem, a block with a projection, one without, and a head; at an opset that is too old."""
    folder = tmp_path_factory.mktemp("classifier")
    same = {"pads": [1] * 4}
    nodes = [
        node("Conv", "x w0 b0", "stem", **same),
        node("Relu", "stem", "r0"),
        node("MaxPool", "r0", "pool", kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", "pool w1", "a", **same),
        node("Relu", "a", "r1"),
        node("Conv", "r1 w2", "b"),
        node("Conv", "pool w3", "projection"),
        node("Add", "b projection", "sum1"),
        node("Relu", "sum1", "r2"),
        node("Conv", "r2 w4", "c", **same),
        node("Add", "c r2", "sum2"),
        node("Relu", "sum2", "r3"),
        node("Flatten", "r3", "flat"),
        node("Gemm", "flat w5 b5", "y", transB=1),
    ]
    shapes = [(16, 3, 3, 3), (16, 16, 3, 3), (32, 16, 1, 1), (32, 16, 1, 1), (32, 32, 3, 3)]
    weights = {f"w{i}": drawn(*shape) for i, shape in enumerate([*shapes, (16, 32 * 36)])}
    weights |= {"b0": drawn(16) / 8, "b5": drawn(16)}
    np.savez(folder / "data.npz", x=RANDOM.normal(size=(64, 3, 12, 12)).astype("f"))
    return save(folder / "model.onnx", nodes, weights, [3, 12, 12], 2, opset=11)


@pytest.fixture(scope="module")
def perceptron(tmp_path_factory):
    """The input of its second layer has one channel that is far larger than the others."""
    folder = tmp_path_factory.mktemp("perceptron")
    weights = {f"w{i}": drawn(32, 32) for i in range(3)}
    weights["w0"][:, 0] *= 300
    weights["w1"][0] /= 300
    nodes = [
        node("MatMul", "x w0", "first"),
        node("MatMul", "first w1", "second"),
        node("Tanh", "second", "bent"),
        node("MatMul", "bent w2", "y"),
    ]
    np.savez(folder / "data.npz", x=RANDOM.normal(size=(64, 5, 32)).astype("f"))
    return save(folder / "model.onnx", nodes, weights, [5, 32], 3)


def data_of(model):
    return model.with_name("data.npz")


def by_onnx_runtime(model, x):
    """Without its rewrites, whose 8-bit kernels saturate on some processors."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model, options).run(None, {"x": x})[0]


def error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.fixture
def quantize(netlap, tmp_path):
    def run(model, *options):
        out = tmp_path / "quantized.onnx"
        arguments = ("--data", data_of(model), "-o", out, "--device", "cpu", "--json", "-")
        return out, json.loads(netlap("quantize", model, *arguments, *options).stdout)

    return run


@pytest.fixture
def by_netlap(netlap, tmp_path):
    def run(model, data, device):
        netlap("run", model, "--inputs", data, "--device", device, "-o", tmp_path / "y.npz")
        return np.load(tmp_path / "y.npz")["y"]

    return run


def profile(netlap, model, device):
    options = ("--batch", 4, "--duration", 0, "--warmup", 0, "--device", device, "--json", "-")
    return json.loads(netlap("profile", model, *options).stdout)


@pytest.mark.parametrize(("to", "most"), [("int8", 0.04), ("fp8", 0.12)])
def test_writes_a_standard_model_near_the_original(
    quantize, by_netlap, classifier, device, to, most
):
    out, report = quantize(classifier, "--to", to)
    model = onnx.load(out)
    onnx.checker.check_model(model, full_check=True)
    assert model.metadata_props[0].value == "someone"
    assert out.stat().st_size < classifier.stat().st_size / 3
    assert [layer["node"] for layer in report["layers"] if not layer["quantized"]] == ["stem"]

    x = np.load(data_of(classifier))["x"]
    exact, expected = by_onnx_runtime(classifier, x), by_onnx_runtime(out, x)
    (optimized,) = ort.InferenceSession(out).run(None, {"x": x})
    assert to == "int8" or error(optimized, expected) < 1e-2
    assert error(expected, exact) < most
    assert report["output_error"] == pytest.approx(error(expected, exact), rel=0.1)
    assert error(by_netlap(out, data_of(classifier), device), expected) < most / 4


def test_its_blocks_stay_in_8_bits(netlap, quantize, classifier):
    record = profile(netlap, quantize(classifier)[0], "cpu")
    products = [op["math"] for op in record["ops"] if op["op"] in ("Conv", "MatMul")]
    assert products == ["fp32"] + 5 * ["int8"]
    assert "quantized-in-floats" not in [finding["kind"] for finding in record["findings"]]


def test_a_layer_that_runs_in_floats_is_a_finding(netlap, quantize, classifier):
    findings = profile(netlap, quantize(classifier, "--to", "fp8")[0], "cpu")["findings"]
    (found,) = (finding for finding in findings if finding["kind"] == "quantized-in-floats")
    assert "no FP8 arithmetic" in found["cause"]


def test_calibrators_clip_as_they_should(quantize, tmp_path):
    x = RANDOM.laplace(size=(2048, 64)).astype("f")
    x[7, 7] = 200
    np.savez(tmp_path / "data.npz", x=x)
    model = save(tmp_path / "m.onnx", [node("MatMul", "x w", "y")], {"w": drawn(64, 8)}, [64], 2)

    def clip(*options):
        out, _ = quantize(
            model, "--symmetric", "--no-smooth", "--samples", 2048, "--batch", 1024, *options
        )
        values = {one.name: numpy_helper.to_array(one) for one in onnx.load(out).graph.initializer}
        assert values["x.q_zero"] == 0
        return 127 * values["x.q_scale"]

    assert clip("--calibrator", "max") == pytest.approx(200)
    assert clip("--percentile", 99) == pytest.approx(np.percentile(abs(x), 99), rel=0.01)
    assert np.percentile(abs(x), 99.9) < clip("--calibrator", "entropy") < 50


def test_smoothing_saves_the_small_channels_beside_a_large_one(quantize, tmp_path):
    sizes = np.where(np.arange(32) == 3, 100, 1).astype("f")
    weights = {"w": drawn(32, 16) / sizes[:, None]}
    model = save(tmp_path / "m.onnx", [node("MatMul", "x w", "y")], weights, [32], 2)
    x = (drawn(64, 32) * sizes).astype("f")
    np.savez(data_of(model), x=x)
    expected = by_onnx_runtime(model, x)
    smooth = error(by_onnx_runtime(quantize(model)[0], x), expected)
    plain = error(by_onnx_runtime(quantize(model, "--no-smooth")[0], x), expected)
    assert smooth < 0.03 and plain > 0.1


def test_max_error_leaves_the_harmful_layer_in_floats(quantize, perceptron):
    assert quantize(perceptron, "--no-smooth")[1]["output_error"] > 0.2
    out, report = quantize(perceptron, "--no-smooth", "--max-error", 0.05)
    assert [layer["node"] for layer in report["layers"] if not layer["quantized"]] == ["second"]
    x = np.load(data_of(perceptron))["x"]
    assert error(by_onnx_runtime(out, x), by_onnx_runtime(perceptron, x)) <= 0.05


def test_labels_count_by_the_share_that_changes(quantize, perceptron, tmp_path):
    model = onnx.load(perceptron)
    model.graph.node.append(node("ArgMax", "y", "label", axis=2))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("label", TensorProto.INT64, None))
    onnx.save(model, path := tmp_path / "labels.onnx")
    shutil.copy(data_of(perceptron), tmp_path)
    out, report = quantize(path, "--no-smooth")
    x = np.load(data_of(path))["x"]
    changed = np.mean(by_onnx_runtime(out, x) != by_onnx_runtime(path, x))
    assert changed > 0.1 and report["output_error"] == pytest.approx(changed, abs=0.01)


def test_unnamed_layers_keep_their_names_and_other_products_are_listed(quantize, tmp_path):
    nodes = [
        helper.make_node("Conv", ["x", "w0"], ["a"]),
        helper.make_node("Conv", ["a", "w1"], ["b"]),
        helper.make_node("ConvTranspose", ["b", "w2"], ["y"], strides=[2]),
    ]
    weights = {f"w{i}": drawn(8, 8, 3) for i in range(3)}
    np.savez(tmp_path / "data.npz", x=RANDOM.normal(size=(4, 8, 9)).astype("f"))
    out, report = quantize(save(tmp_path / "model.onnx", nodes, weights, [8, 9], 3))
    layers = {layer["node"]: layer["quantized"] for layer in report["layers"]}
    assert layers == {"Conv_0": True, "Conv_1": True, "ConvTranspose_2": False}
    assert [n.name for n in onnx.load(out).graph.node if "Conv" in n.op_type] == list(layers)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--to", "int4"], "expected int8 or fp8"),
        (["--calibrator", "mean"], "expected max, percentile or entropy"),
        (["--percentile", 101], "at most 100"),
        (["--keep-float", "nothing"], "no layer's name or module matches"),
        (["--keep-float", "."], "has no layer to quantise"),
        (["--max-error", 1e-6], "no layer can be quantised within"),
    ],
)
def test_bad_requests_write_nothing(netlap, perceptron, tmp_path, options, message):
    out = tmp_path / "out.onnx"
    done = netlap(
        "quantize", perceptron, "--data", data_of(perceptron), "-o", out, *options, status=2
    )
    assert message in done.stderr
    assert not out.exists()


def test_refuses_a_quantized_model_and_data_that_is_not_finite(netlap, quantize, perceptron):
    out, _ = quantize(perceptron)
    again = ("-o", out.with_name("again.onnx"), "--data")
    assert "already" in netlap("quantize", out, *again, data_of(perceptron), status=2).stderr
    np.savez(out.with_name("bad.npz"), x=np.full((2, 5, 32), np.nan, "f"))
    done = netlap("quantize", perceptron, *again, out.with_name("bad.npz"), status=2)
    assert "not finite" in done.stderr


def test_compare_gives_time_and_error_by_layer(netlap, classifier, device):
    common = ("compare", classifier, "--device", device, "--duration", 0, "--warmup", 0)
    common += ("--precision", "fp16,int8,fp8", "--json", "-")
    result = json.loads(netlap(*common, "--data", data_of(classifier)).stdout)
    half, integers, floats = result["runs"]
    assert not any("--data" in warning for warning in result["warnings"])
    assert half["output_error"] is None
    assert 1e-3 < integers["output_error"] < floats["output_error"] < 0.15
    errors = {layer["layer"]: layer["error"] for layer in integers["layers"] if layer["ms"] > 0}
    assert 1e-3 < errors["a"] < errors["y"] < 0.1
    assert "only their times mean anything" in "".join(
        json.loads(netlap(*common).stdout)["warnings"]
    )


class Batches(quantization.CalibrationDataReader):
    def __init__(self, x):
        self.left = [{"x": x}]

    def get_next(self):
        return self.left.pop() if self.left else None


@pytest.mark.parametrize("kind", ["static", "unsigned", "dynamic"])
def test_files_of_onnx_runtimes_quantisers(netlap, by_netlap, classifier, tmp_path, device, kind):
    out, x = tmp_path / "theirs.onnx", np.load(data_of(classifier))["x"]
    unsigned = quantization.QuantType.QUInt8
    if kind == "dynamic":
        quantization.quantize_dynamic(classifier, out, weight_type=unsigned)
    else:
        types = {"activation_type": unsigned, "weight_type": unsigned} if kind == "unsigned" else {}
        quantization.quantize_static(classifier, out, Batches(x), **types)
    assert error(by_netlap(out, data_of(classifier), device), by_onnx_runtime(out, x)) < 0.01
    if device == "cpu":
        ops = profile(netlap, out, device)["ops"]
        assert {op["math"] for op in ops if op["op"] in ("Conv", "MatMul")} == {"int8"}
