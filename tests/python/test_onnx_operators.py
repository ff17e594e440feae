"""The corners of operators in which runtimes tend to go wrong, against ONNX Runtime."""

from itertools import product

import numpy as np
import pytest
import torch
from onnx_cases import one_node, parse, runtime_outputs, unpassed, verify, verify_on, write_case

RANDOM = np.random.default_rng(0)
LARGEST, SMALLEST = 2**63 - 1, -(2**63)


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def scales(*values):
    return np.array(values, np.float32)


def pools():
    for size, (kernel, stride, pads), ceil in product(
        (6, 7), [(3, 2, (1, 1)), (2, 2, (1, 1)), (3, 3, (0, 2)), (4, 3, (2, 0))], (0, 1)
    ):
        window = {"kernel_shape": [kernel, 2], "strides": [stride, 2], "ceil_mode": ceil}
        window["pads"] = [pads[0], 0, pads[1], 0]
        x = floats(2, 3, size, 5)
        for counted in (0, 1):
            yield one_node("AveragePool", [x], count_include_pad=counted, **window)
        yield one_node("MaxPool", [x - 9], outputs=2, storage_order=size % 2, **window)
        yield one_node("LpPool", [x], p=3, **window)
    for mode, counted in product(("SAME_UPPER", "SAME_LOWER", "VALID"), (0, 1)):
        window = {"kernel_shape": [4], "strides": [2], "auto_pad": mode}
        yield one_node("AveragePool", [floats(1, 2, 9)], count_include_pad=counted, **window)
    for counted in (0, 1):
        window = {"kernel_shape": [3], "strides": [3], "dilations": [2], "ceil_mode": 1}
        yield one_node("AveragePool", [floats(1, 2, 12)], count_include_pad=counted, **window)


def convolutions():
    for group, dilation, stride, pads in product((1, 2, 4), (1, 3), (1, 2), ([0, 3], [4, 1])):
        window = {"group": group, "dilations": [dilation], "strides": [stride], "pads": pads}
        yield one_node("Conv", [floats(2, 4, 11), floats(8, 4 // group, 3), floats(8)], **window)
        inputs = [floats(2, 4, 7), floats(4, 3, 3), floats(3 * group)]
        yield one_node("ConvTranspose", inputs, output_padding=[stride - 1], **window)
    for mode, kernel, stride in product(("SAME_UPPER", "SAME_LOWER", "VALID"), (2, 3), (1, 2)):
        window = {"auto_pad": mode, "strides": [stride, 2]}
        yield one_node("Conv", [floats(1, 3, 7, 8), floats(4, 3, kernel, 4)], **window)
        yield one_node("ConvTranspose", [floats(1, 3, 4, 5), floats(3, 2, kernel, 3)], **window)
    for size in (8, 9, 10):
        inputs = [floats(1, 2, 4), floats(2, 3, 3)]
        yield one_node("ConvTranspose", inputs, strides=[2], output_shape=[size])
    yield one_node("Conv", [floats(1, 2, 4, 5, 6), floats(3, 2, 2, 3, 1)], pads=[1, 0, 0, 0, 2, 1])


def products():
    for a, b, bias in product((0, 1), (0, 1), [(), (1,), (5,), (3, 1), (1, 5), (3, 5)]):
        inputs = [floats(4, 3) if a else floats(3, 4), floats(5, 4) if b else floats(4, 5)]
        yield one_node("Gemm", [*inputs, floats(*bias)], transA=a, transB=b, alpha=0.5, beta=-2.0)
    for a, b in [((4,), (4,)), ((4,), (2, 4, 3)), ((2, 1, 3, 4), (5, 4, 2)), ((3, 0), (0, 2))]:
        yield one_node("MatMul", [floats(*a), floats(*b)])
    for equation, *shapes in [
        ("bhqd,bhkd->bhqk", (2, 3, 4, 5), (2, 3, 6, 5)),
        ("...ij,...jk", (2, 1, 3, 4), (1, 5, 4, 2)),
        ("ij,jk,kl->li", (2, 3), (3, 4), (4, 5)),
        ("iij,k->kj", (3, 3, 2), (4,)),
        ("ba", (2, 3)),
    ]:
        yield one_node("Einsum", [floats(*shape) for shape in shapes], equation=equation)
    yield one_node("Det", [floats(3, 5, 5)])


def integers():
    a = np.array([7, -7, 7, -7, 0, 2**53 + 1, -(2**62) - 3, LARGEST, SMALLEST + 1])
    b = np.array([2, 2, -2, -2, 5, 3, 2**33 + 1, -(2**53) - 1, 7])
    for op in ("Div", "Mod", "Max", "Min", "Less", "Equal", "Sub"):
        yield one_node(op, [a, b])
    for dtype in (np.int8, np.int32, np.uint8):
        yield one_node("Mod", [a[:5].astype(dtype), b[:5].astype(dtype)])
    yield one_node("Mod", [a[:5], b[:5]], fmod=1)
    yield one_node("Equal", [a, a - 1])
    yield one_node("CumSum", [a[:7], np.array(0)], reverse=1, exclusive=1)
    yield one_node("Cast", [scales(2.9, -2.9, 0.4, 1e10)], to=7)


def slices():
    bounds = (SMALLEST, -9, -2, 0, 3, 9, LARGEST)
    for start, end, step in product(bounds, bounds, (SMALLEST, -2, 3, LARGEST)):
        # ONNX Runtime reads this end as "through the first element"; the standard clamps it.
        if end != LARGEST or step > 0:
            yield one_node("Slice", [floats(2, 6), [start], [end], [-1], [step]])
    yield one_node("Slice", [floats(4, 5)], 9, starts=[1, -3], ends=[LARGEST, -1])


def resizes():
    modes = ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners")
    for mode, coordinates in product(("nearest", "linear", "cubic"), modes):
        attributes = {"mode": mode, "coordinate_transformation_mode": coordinates}
        for factors in ((2, 2), (1.7, 0.6), (0.25, 1)):
            yield one_node(
                "Resize", [floats(1, 2, 7, 10), None, scales(1, 1, *factors)], **attributes
            )
        for sizes in ((1, 13), (4, 6)):
            yield one_node(
                "Resize", [floats(1, 2, 7, 10), None, None, [1, 2, *sizes]], **attributes
            )
    for rounding in ("round_prefer_ceil", "floor", "ceil"):
        yield one_node(
            "Resize", [floats(1, 1, 4, 6), None, None, [1, 1, 8, 3]], nearest_mode=rounding
        )
    for mode, (op, opset) in product(("nearest", "linear"), (("Resize", 10), ("Upsample", 9))):
        yield one_node(op, [floats(1, 2, 3, 4), scales(1, 1, 2, 1.5)], opset, mode=mode)


def recurrent_layers():
    lengths = np.array([5, 1, 3], np.int32)
    for (op, gates, own), direction, cut in product(
        [
            ("LSTM", 4, {}),
            ("LSTM", 4, {"input_forget": 1, "clip": 0.8}),
            ("GRU", 3, {"linear_before_reset": 1}),
            ("GRU", 3, {}),
            ("RNN", 1, {}),
        ],
        ("forward", "reverse", "bidirectional"),
        (None, lengths),
    ):
        d = 2 if direction == "bidirectional" else 1
        weights = [floats(d, gates * 4, 2), floats(d, gates * 4, 4) / 2, floats(d, gates * 8)]
        states = [floats(d, 3, 4) for _ in range(2 if op == "LSTM" else 1)]
        inputs = [floats(5, 3, 2), *weights, cut, *states]
        yield one_node(op, inputs, 14, 1 + len(states), hidden_size=4, direction=direction, **own)
    for names in (["Relu"], ["Softsign"]):
        inputs = [floats(4, 1, 2), floats(1, 3, 2), floats(1, 3, 3)]
        yield one_node("RNN", inputs, 14, 2, hidden_size=3, activations=names)


def old_opsets():
    x = floats(2, 3, 4)
    for op in ("Softmax", "LogSoftmax", "Hardmax"):
        yield one_node(op, [x], 11)
        yield one_node(op, [x], 13)
    yield one_node("Clip", [x], 7, min=-0.5)
    yield one_node("Pad", [x], 7, pads=[0, 1, 2, 0, -1, 0], value=1.5)
    yield one_node("Split", [x], 11, 2, axis=-1, split=[1, 3])
    yield one_node("Unsqueeze", [x], 11, axes=[-1, 0])
    yield one_node("ReduceSum", [x], 11, axes=[-1, 0], keepdims=0)
    yield one_node("TopK", [x], 9, 2, k=2)
    yield one_node("BatchNormalization", [x, *(abs(floats(3)) for _ in range(4))], 9, epsilon=0.1)


def movement():
    x = floats(4, 5)
    for mode, pads in product(
        ("constant", "reflect", "edge", "wrap"), ([1, 2, 3, 0], [0, 3, 2, 1])
    ):
        yield one_node("Pad", [x, pads], mode=mode)
    yield one_node("GatherElements", [x, [[-1, 0], [2, 2]]], axis=1)
    yield one_node("ScatterElements", [x, [[-1, 0], [2, 2]], floats(2, 2)], axis=1, reduction="add")
    yield one_node("GatherND", [floats(2, 3, 4), [[[-1]], [[1]]]], batch_dims=1)
    yield one_node("Reshape", [floats(2, 3, 4), [0, -1, 2]])
    yield one_node("Expand", [floats(3, 1), [2, 1, 1]])
    yield one_node("Concat", [floats(2, 0), floats(2, 3)], axis=-1)
    yield one_node("NonZero", [x > 0])


FAMILIES = [pools, convolutions, products, integers, slices, resizes, recurrent_layers]
FAMILIES += [old_opsets, movement]


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_operators_match_onnx_runtime(family, device, tmp_path):
    folders = []
    for number, (model, inputs) in enumerate(family()):
        folder = tmp_path / f"{number}_{model.graph.node[0].op_type}"
        folders.append(write_case(folder, model, [(inputs, runtime_outputs(model, inputs))]))
    assert not unpassed(verify_on(device, folders))


def test_transposed_convolution_with_output_padding_beyond_the_stride(device, tmp_path):
    x, w = floats(1, 2, 5), floats(2, 3, 3)
    model, inputs = one_node(
        "ConvTranspose", [x, w], dilations=[3], output_padding=[2], pads=[1, 1]
    )
    y = torch.conv_transpose1d(torch.tensor(x), torch.tensor(w), None, 1, 1, 2, 1, 3)
    assert not unpassed(verify([write_case(tmp_path, model, [(inputs, [y])])], "--device", device))


# Each gets several inputs in a row, which take different ways through one loaded model.
STEERED = {
    "branch": """g (float[n] x) => (float[m] y) {
        total = ReduceSum<keepdims=0>(x)  zero = Constant<value_float=0.0>()
        positive = Greater(total, zero)
        y = If(positive) <then_branch = t () => (float[k] a) { a = Concat<axis=0>(x, x) },
                          else_branch = e () => (float[k] b) { b = Softmax(x) }> }""",
    "loop": """g (float[n] x) => (float[n] y, float[t] sizes) {
        limit = Constant<value_float=50.0>()  go = Constant<value=bool {1}>()
        y, sizes = Loop("", go, x) <body = b (int64 i, bool c, float[n] v) =>
                                             (bool again, float[n] w, float size) {
            w = Add(v, v)  size = ReduceL1<keepdims=0>(w)  again = Less(size, limit) }> }""",
    "selection": """g (float[n] x) => (float[m] y) {
        zero = Constant<value_float=0.0>()  mask = Greater(x, zero)  at = NonZero(mask)
        rows = Transpose(at)  y = GatherND(x, rows) }""",
    "function": """g (float[n] x) => (float[n] y) {
        a = own.Leak<slope=0.5>(x)  y = own.Leak(a) }
        <domain: "own", opset_import: ["": 18]>
        Leak <slope: float = 0.25> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }""",
}


def test_values_steer_the_plan(device, tmp_path):
    rows = [(1, 2, -1), (-3, 1, -1), (2, -1, 1), (-9, -20, -1), (0.5, 0.25), (1, 2, -1)]
    folders = []
    for name, text in STEERED.items():
        model = parse(text)
        data_sets = [([x], runtime_outputs(model, [x])) for x in (scales(*row) for row in rows)]
        folders.append(write_case(tmp_path / name, model, data_sets))
    assert not unpassed(verify_on(device, folders))


def test_verify_reports_what_differs(netlap, tmp_path):
    x = np.array([[1, 2], [2**60, 4]])
    model, inputs = one_node("Identity", [x])
    off_by_one = write_case(tmp_path / "a", model, [(inputs, [x]), (inputs, [x + (x > 4)])])
    assert "test_data_set_1" in (text := netlap("verify", off_by_one, status=1).stdout)
    assert f"at [1,0] it is {2**60}, but should be {2**60 + 1}" in text

    model, inputs = one_node("Relu", [scales(1, np.nan)])
    near = write_case(tmp_path / "b", model, [(inputs, [scales(1.01, np.nan)])])
    netlap("verify", near, status=1)
    netlap("verify", near, "--atol", "0.02")
    netlap("verify", near, "--rtol", "0.02")
    for number, wrong in enumerate([scales(1, 1), scales(np.inf, np.nan), scales(1)]):
        folder = write_case(tmp_path / f"c{number}", model, [(inputs, [wrong])])
        netlap("verify", folder, "--rtol", "9", status=1)
    assert (
        "no folder test_data_set_N"
        in netlap("verify", write_case(tmp_path, model, []), status=2).stderr
    )
