"""ONNX Runtime's own operators and ONNX's experimental ones, node by node."""

import subprocess

import ml_dtypes
import numpy as np
import onnx
import pytest
from conftest import PROGRAM
from contrib_cases import FAMILIES, SIZES, Case, Input, activations, floats, integers, scales
from onnx import numpy_helper
from onnx_cases import parse, runtime_outputs, unpassed, verify, verify_on, write_case
from tiny_models import difference, save_model


def write(folder, case, all_sizes):
    model, data_sets = case.model(), []
    for sizes in all_sizes:
        inputs = {name: x.value(sizes) for name, x in case.inputs().items()}
        if case.expected:
            outputs = case.expected(*[inputs.get(f"x{i}", x) for i, x in enumerate(case.operands)])
        else:
            outputs = runtime_outputs(model, inputs.values())
        data_sets.append((inputs.values(), outputs))
    return write_case(folder, model, data_sets)


@pytest.mark.parametrize("family", FAMILIES)
def test_nodes_give_what_onnx_runtime_does_at_any_length(tmp_path, family):
    cases = {tmp_path / f"{i}_{case.op}": case for i, case in enumerate(family())}
    for folder, case in cases.items():
        write(folder, case, SIZES)
    exact = [folder for folder, case in cases.items() if not case.any_length]
    assert not exact or not unpassed(verify(exact, "--device", "cpu"))
    padded = [folder for folder in cases if folder not in exact]
    done = subprocess.run(
        [PROGRAM, "verify", "--device", "cpu", *padded], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "a plan of its own" not in done.stderr


@pytest.mark.gpu
def test_each_operator_runs_on_a_gpu(tmp_path):
    last = {case.op: case for family in FAMILIES for case in family()}
    folders = [write(tmp_path / op, case, SIZES[:1]) for op, case in last.items()]
    assert not unpassed(verify_on("cuda", folders))


def test_options_that_are_not_supported_are_refused_by_name(tmp_path):
    x, count = activations(8), np.int32([4])
    packed = [x, integers(np.uint8, 2, 1, 8), scales(2)]
    sizes = {"K": 8, "N": 2, "block_size": 16}
    grouped = [x, x, x, None, None, count, np.int32(5)]
    heads = {"num_heads": 1, "kv_num_heads": 1}
    cases = {
        "do_rotary = 1": Case("Attention", [x, floats(8, 24)], {"num_heads": 2, "do_rotary": 1}),
        '"past_sequence_length"': Case(
            "MultiHeadAttention", [x, x, x, *[None] * 5, count], {"num_heads": 2}
        ),
        'k_quant_type = "PER_TENSOR"': Case(
            "GroupQueryAttention", grouped, {**heads, "k_quant_type": "PER_TENSOR"}
        ),
        "bits = 3": Case("MatMulNBits", packed, {**sizes, "bits": 3}),
        "weight_prepacked = 1": Case("MatMulNBits", packed, {**sizes, "weight_prepacked": 1}),
        'the attribute "sharpness"': Case("FastGelu", [x], {"sharpness": 2}),
        "input 2 is not": Case("FastGelu", [x, floats(8), floats(8)]),
        "cannot hold 2 rows": Case(
            "MatMulNBits", [activations(32), *packed[1:]], {**sizes, "K": 32}
        ),
        "8 channels do not make 3 heads": Case("MultiHeadAttention", [x, x, x], {"num_heads": 3}),
        "ORT_ENABLE_EXTENDED": Case(
            "ReorderInput", [Input(1, 8, 2, 2)], domain="com.microsoft.nchwc"
        ),
    }
    for case in cases.values():
        case.expected = lambda first, *_: [first]
    folders = [write(tmp_path / str(i), case, SIZES[:1]) for i, case in enumerate(cases.values())]
    for reason, result in zip(cases, verify(folders, "--device", "cpu").values()):
        assert result["status"] == "refused" and reason in result["message"], result


def test_4_bit_tensors_are_cast_and_saved_as_onnx_runtime_has_them(netlap, tmp_path):
    x = np.arange(-20, 21, dtype=np.float32) * 0.9 + 0.03
    for code, dtype in ((21, ml_dtypes.uint4), (22, ml_dtypes.int4)):
        model = parse(
            f"""g (float[41] x) => (float[41] y) {{
              q = Cast<to = {code}>(x)  cast = Cast<to = 1>(q)
              [weights] w = DequantizeLinear(codes, x_scale)  [sum] y = Add(cast, w) }}""",
            21,
        )
        stored = {"codes": integers(dtype, 41), "x_scale": np.float32(0.5)}
        model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in stored.items())
        folder = write_case(tmp_path / str(code), model, [([x], runtime_outputs(model, [x]))])
        netlap("verify", folder, "--device", "cpu")
        netlap("inspect", folder / "model.onnx", "--extract", "weights", "-o", tmp_path / "w.onnx")
        [weights] = runtime_outputs(onnx.load(tmp_path / "w.onnx"), [])
        assert np.array_equal(weights, np.float32(stored["codes"]) / 2)


def test_an_axis_name_may_stand_for_two_lengths(netlap, tmp_path):
    kind = (np.float32, ["batch", "sequence"])
    node = onnx.helper.make_node("Concat", ["a", "b"], ["y"], axis=1)
    model = save_model(tmp_path / "m.onnx", [node], {"a": kind, "b": kind}, {"y": np.float32})
    np.savez(tmp_path / "x.npz", a=floats(1, 3), b=floats(1, 7))
    for given in (["--inputs", tmp_path / "x.npz"], ["--shape", "a=1x3", "--shape", "b=1x7"]):
        done = netlap("run", model, "--device", "cpu", *given)
        assert "f32[1,10]" in done.stdout
        assert '"sequence" stands for different lengths: 3 in "a", 7 in "b"' in done.stderr
    stated = netlap("run", model, "--inputs", tmp_path / "x.npz", "--dim", "sequence=3", status=2)
    assert 'input "b" must be f32[batch,3]' in stated.stderr
    tied = netlap("run", difference(tmp_path / "d.onnx"), "--inputs", tmp_path / "x.npz", status=2)
    assert "different lengths" in tied.stderr and 'Sub "subtract"' in tied.stderr
