"""Opsets 1 to 6. ONNX Runtime does not run them, so the values come from NumPy and PyTorch."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from onnx_cases import one_node, unpassed, verify, verify_on, write_case
from training import save_data, train, weights_of

RANDOM = np.random.default_rng(0)
# scripts/setup.sh unpacks an older release of ONNX beside the virtual environment.
ONNX_CASES = Path(sys.prefix).parent / "wheels/onnx/backend/test/data"


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def broadcasts():
    """All of x's axes have one size, so an operand on the wrong axis would fit too."""
    x = floats(3, 3, 3, 3)
    functions = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}
    functions |= {"Pow": np.power, "Less": np.less, "Greater": np.greater, "Equal": np.equal}
    functions |= {"And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor}
    for op, function in functions.items():
        convert = {"Pow": abs, "Equal": lambda v: v.astype(np.int32)}.get(op, np.asarray)
        if op in ("And", "Or", "Xor"):
            convert = np.signbit
        for shape, axis, aligned in [
            ((3,), {"axis": 1}, (3, 1, 1)),
            ((3, 3), {"axis": 0}, (3, 3, 1, 1)),
            ((3, 1), {"axis": 1}, (3, 1, 1)),
            ((3, 3), {}, (3, 3)),
            ((3, 3), {"axis": -1}, (3, 3)),
            ((1,), {"axis": 2}, ()),
        ]:
            a, b = convert(x), convert(floats(*shape))
            yield one_node(op, [a, b], 6, broadcast=1, **axis), function(a, b.reshape(aligned))
    for slope in (floats(3), floats(1), floats(3, 1, 1)):
        yield one_node("PRelu", [x, slope], 6), np.where(x > 0, x, x * slope.reshape(-1, 1, 1))
    slope = floats(3)
    yield one_node("PRelu", [x, slope], 7), np.where(x > 0, x, x * slope)


def old_forms():
    x = floats(2, 3, 4, 4)
    t = torch.tensor(x)
    yield one_node("Cast", [x * 9], 5, to="INT32"), (x * 9).astype(np.int32)
    yield one_node("Concat", [x, x], 3), np.concatenate([x, x], 1)
    yield one_node("Reshape", [x], 4, shape=[0, -1], consumed_inputs=[0]), x.reshape(2, -1)
    yield one_node("Pad", [x], 1, paddings=[0, 0, 1, 0, 0, 0, 0, 2]), F.pad(t, (0, 2, 1, 0))
    yield one_node("Split", [x, np.float32([1, 2])], 1, 2, axis=1), x[:, :1], x[:, 1:]
    yield one_node("Tile", [x, np.float32(2), np.float32(1)], 5), np.tile(x, (1, 2, 1, 1))
    yield (
        one_node("Upsample", [x], 6, height_scale=2.0, width_scale=3.0),
        x.repeat(2, 2).repeat(3, 3),
    )
    yield one_node("GlobalLpPool", [x], 1, p=1.5), t.norm(1.5, (2, 3), True)
    yield (
        one_node("LpPool", [x], 1, p=3.0, kernel_shape=[2, 2], strides=[2, 2]),
        F.lp_pool2d(t.abs(), 3, 2),
    )
    yield one_node("Selu", [x], 5), 1.0507 * F.elu(t, 1.6732)
    yield one_node("Clip", [x], 1, max=0.5), x.clip(None, 0.5)
    yield (
        one_node("AveragePool", [x], 6, kernel_shape=[3, 3], pads=[1] * 4),
        F.avg_pool2d(t, 3, 1, 1, count_include_pad=False),
    )
    a, b, c = floats(3, 2), floats(2, 3), floats(3)
    yield one_node("Gemm", [a, b, c], 6, broadcast=1), a @ b + c
    for mode in ({}, {"is_test": 1}):
        yield one_node("Dropout", [x], 6, **mode), x
    scale, bias, mean, variance = operands = [abs(floats(3)) for _ in range(4)]
    for mode in ({}, {"is_test": 1}, {"is_test": 1, "spatial": 0}, {"is_test": 0}):
        statistics = map(torch.tensor, (mean, variance, scale, bias))
        y = F.batch_norm(t, *statistics, training=mode.get("is_test") == 0)
        yield one_node("BatchNormalization", [x, *operands], 6, **mode), y


@pytest.mark.parametrize("family", [broadcasts, old_forms])
def test_old_operators(family, device, tmp_path):
    folders = []
    for number, ((model, inputs), *outputs) in enumerate(family()):
        for axis, dimension in enumerate(model.graph.input[0].type.tensor_type.shape.dim):
            dimension.dim_param = f"free{axis}"
        folder = tmp_path / f"{number}_{model.graph.node[0].op_type}"
        folders.append(write_case(folder, model, [(inputs, outputs)]))
    assert not unpassed(verify_on(device, folders))


def test_an_operand_that_does_not_fit_at_its_axis_is_refused(tmp_path):
    model, inputs = one_node("Add", [floats(2, 3, 4), floats(3, 4)], 6, broadcast=1, axis=2)
    (result,) = verify([write_case(tmp_path, model, [(inputs, inputs[:1])])]).values()
    assert result["status"] == "refused"
    assert "f32[3,4] does not fit f32[2,3,4] from axis 2 on" in result["message"]


def test_an_old_model_trains_and_keeps_its_opset(netlap, tmp_path):
    x = floats(2, 3, 3)
    model, _ = one_node("Mul", [x, [np.float32(1)] * 3], 6, broadcast=1, axis=1)
    model.graph.input[0].name = model.graph.node[0].input[0] = "x"
    onnx.save(model, tmp_path / "model.onnx")
    data = save_data(tmp_path / "data.npz", x, 0 * x)
    run = train(netlap, tmp_path / "model.onnx", data, "--device cpu --loss mse --lr 1 --steps 1")
    assert weights_of(run.path)["x1"] == pytest.approx(
        1 - 2 * (x * x).sum((0, 2)) / x.size, abs=1e-6
    )
    saved = onnx.load(run.path)
    assert (saved.opset_import, saved.graph.node) == (model.opset_import, model.graph.node)


@pytest.mark.skipif(not ONNX_CASES.exists(), reason="`make test` installs ONNX's old cases")
@pytest.mark.parametrize("suite", ["pytorch-converted", "pytorch-operator", "simple"])
def test_onnx_own_old_cases(suite, device):
    # Strings and the training domain are not supported.
    left_out = ("test_strnorm", "test_gradient")
    folders = [f for f in sorted((ONNX_CASES / suite).iterdir()) if not f.name.startswith(left_out)]
    assert len(folders) >= 15
    assert not unpassed(verify_on(device, folders))
