"""Small graphs that optimisers tend to get wrong, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx_cases import parse, runtime_outputs, unpassed, verify_on, write_case

RANDOM = np.random.default_rng(1)


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def with_initializers(text, opset=18, **values):
    model = parse(text, opset)
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(v), k) for k, v in values.items()
    )
    return model


def case(folder, model, *inputs):
    return write_case(folder, model, [([x], runtime_outputs(model, [x])) for x in inputs])


def shared_convolution():
    """One weight serves three convolutions, and one result is read before and after its norm."""
    statistics = {name: abs(floats(4)) / 50 for name in ("s", "t", "m", "v")}
    return with_initializers(
        """g (float[n,3,6,6] x, float[4,3,3,3] w) => (float[] a, float[] b, float[] c, float[] r) {
            p = Conv(x, w, bias)  a = BatchNormalization<epsilon=0.1>(p, s, t, m, v)
            q = Conv<pads=[1,1,1,1]>(x, w)  b = BatchNormalization<epsilon=0.001>(q, t, s, v, m)
            r = Conv<strides=[2,2]>(x, w)  c = BatchNormalization(r, s, t, m, v) }""",
        w=floats(4, 3, 3, 3),
        bias=floats(4),
        **statistics,
    )


def test_folding_leaves_shared_weights_alone(device, tmp_path):
    folder = case(tmp_path, shared_convolution(), floats(2, 3, 6, 6), floats(1, 3, 6, 6))
    assert not unpassed(verify_on(device, [folder]))


def test_external_data_at_odd_offsets(device, tmp_path):
    model = shared_convolution()
    folder = case(tmp_path, model, floats(2, 3, 6, 6))
    data = b"odd"
    for tensor in reversed(model.graph.initializer):
        onnx.external_data_helper.set_external_data(tensor, "sub/w.bin", len(data))
        data += tensor.raw_data + b"-"
        tensor.ClearField("raw_data")
    (folder / "sub").mkdir()
    (folder / "sub" / "w.bin").write_bytes(data)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    assert not unpassed(verify_on(device, [folder]))


def test_external_data_past_4_gib(tmp_path):
    model = shared_convolution()
    folder = case(tmp_path, model, floats(2, 3, 6, 6))
    with open(folder / "w.bin", "wb") as sparse:
        for i, tensor in enumerate(model.graph.initializer):
            offset = sparse.seek(2**31 * (i + 2) - 4)
            sparse.write(tensor.raw_data)
            onnx.external_data_helper.set_external_data(tensor, "w.bin", offset)
            tensor.ClearField("raw_data")
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    assert not unpassed(verify_on("cpu", [folder]))
    (folder / "w.bin").unlink()


def test_shape_arithmetic_follows_each_input(device, tmp_path):
    model = with_initializers(
        """g (float[n,c,w] x) => (float[] y, int64[] s) {
            s = Shape(x)  n = Gather(s, first)  c = Gather(s, second)  half = Div(c, two)
            split = Concat<axis=0>(n, two, half, rest)  grouped = Reshape(x, split)
            turned = Transpose<perm=[0,2,1,3]>(grouped)  y = Reshape(turned, s) }""",
        first=[0],
        second=[1],
        two=[2],
        rest=[-1],
    )
    folder = case(tmp_path, model, floats(2, 4, 3), floats(3, 4, 2), floats(1, 6, 4))
    assert not unpassed(verify_on(device, [folder]))


def test_initializers_listed_as_inputs_in_an_old_file(device, tmp_path):
    """IR version 3 lists each weight as an input too. The automatic pads follow the free sizes."""
    model = with_initializers(
        """g (float[n,2,h,w] x, float[3,2,2,3] k, float[3] b) => (float[] y) {
            c = Conv<auto_pad="SAME_LOWER", strides=[2,2]>(x, k, b)
            y = MaxPool<auto_pad="SAME_UPPER", kernel_shape=[2,3], strides=[1,2]>(c) }""",
        8,
        k=floats(3, 2, 2, 3),
        b=floats(3),
    )
    model.ir_version = 3
    folder = case(tmp_path, model, floats(1, 2, 7, 8), floats(2, 2, 6, 5))
    assert not unpassed(verify_on(device, [folder]))


def test_constant_biases_of_gemm_broadcast_along_the_right_axis(device, tmp_path):
    """The result is square, so a column folded into the bias of a row would fit."""
    folders = []
    for shape in [(), (4,), (4, 1), (1, 4), (4, 4)]:
        model = with_initializers(
            "g (float[3,4] x) => (float[] y) { y = Gemm<transA=1, alpha=1.5, beta=-0.5>(x, w, c) }",
            w=floats(3, 4),
            c=np.float32(RANDOM.standard_normal(shape)),
        )
        folders.append(case(tmp_path / f"bias{shape}", model, floats(3, 4)))
    assert not unpassed(verify_on(device, folders))


def test_lengths_and_divisors_that_are_inputs(device, tmp_path):
    """One loaded model gets other values at the same shapes, so none may be compiled in."""
    model = with_initializers(
        """g (float[t,n,2] x, int32[n] lengths, int64[n] big)
          => (float[] y, float[] h, int64[] q, int64[] m) {
            y, h = LSTM<hidden_size=3, direction="bidirectional">(x, w, r, "", lengths)
            k = Cast<to=7>(lengths)  d = Neg(k)  q = Div(big, d)  m = Mod(big, d) }""",
        w=floats(2, 12, 2),
        r=floats(2, 12, 3),
    )
    big = np.array([2**53 + 1, -(2**62) - 3, -7])
    given = [[floats(4, 3, 2), np.int32(lengths), big] for lengths in ([4, 2, 3], [1, 3, 4])]
    folder = write_case(tmp_path, model, [(x, runtime_outputs(model, x)) for x in given])
    assert not unpassed(verify_on(device, [folder]))


SINGULAR = np.float32([0, np.inf, -np.inf, np.nan, 3e38, 1])
# Each applies the constant `c` where a simplification or a fold could take it.
WITH_A_CONSTANT = {
    **{f"{op} of a product": f"p = MatMul(x, w)  y = {op}(p, c)" for op in ("Mul", "Div", "Sub")},
    **{op: f"y = {op}(x, c)" for op in ("Mul", "Div", "Pow", "Max")},
    "biased": "p = Gemm(x, w, b)  q = Div(p, c)  y = Add(q, b)",
    "conv": """i = Unsqueeze(x, last)  k = Unsqueeze(w, last)  f = Unsqueeze(c, last)
        p = Conv(i, k, b)  y = Div(p, f)""",
    "cancelling": "p = MatMul(x, w)  q = Add(p, c)  y = Sub(q, c)",
    "gelu": """s = Mul(x, root_half)  e = Erf(s)  g = Add(e, one)  h = Mul(g, half)
        t = Mul(x, c)  y = Mul(t, h)""",
    "norm": "q = Mul(x, x)  m = ReduceMean(q, last)  v = Add(m, c)  s = Sqrt(v)  y = Div(x, s)",
}


def test_folding_keeps_infinities_and_nans(device, tmp_path):
    x, w = np.float32([[1, -2, 0.25], [-0.5, 1, 2]]), np.float32([[2, 2, 3], [1, 1, 1], [-1, 1, 0]])
    numbers = {"root_half": np.float32(0.5**0.5), "one": np.float32(1), "half": np.float32(0.5)}
    folders = []
    for name, text in WITH_A_CONSTANT.items():
        for value in SINGULAR:
            if name == "cancelling" and value == SINGULAR[4]:
                continue  # adding the two constants first only avoids a rounding error
            for c in (value, np.float32([1.5, value, -2])):
                model = with_initializers(
                    f"g (float[2,3] x) => (float[] y) {{ {text} }}",
                    **{"w": w, "b": np.float32([1, -1, 0.5]), "c": c, "last": [-1], **numbers},
                )
                folders.append(case(tmp_path / f"{name} {c}", model, x))
    assert not unpassed(verify_on(device, folders))


def test_folds_that_would_leave_the_range_of_the_weights(device, tmp_path):
    """The expected values follow the operators' definitions step by step."""
    x, w = floats(2, 3), floats(3, 3)
    folders = []
    for dtype, size, factor in [
        (np.float32, 1e25, 1e20),
        (np.float32, 1e-25, 1e-25),
        (np.float16, 300, 500),
    ]:
        kind = "float16" if dtype == np.float16 else "float"
        given, weight = dtype(abs(x) / size / factor**0.5), dtype(abs(w) * size)
        text = (
            f"g ({kind}[2,3] x) => ({kind}[] y) {{ p = MatMul(x, w)  q = Mul(p, c)  y = Log(q) }}"
        )
        model = with_initializers(text, w=weight, c=dtype(factor))
        y = dtype(np.log(np.float64(given) @ np.float64(weight) * factor))
        folders.append(write_case(tmp_path / f"{size}", model, [([given], [y])]))
    statistics = {"s": floats(3), "t": floats(3), "m": floats(3), "v": np.float32([0, 1, 0])}
    model = with_initializers(
        """g (float[2,3] x) => (float[] y) {
            p = MatMul(x, w)  y = BatchNormalization<epsilon=0.0>(p, s, t, m, v) }""",
        w=w,
        **statistics,
    )
    scale, bias, mean, variance = statistics.values()
    with np.errstate(divide="ignore"):
        y = (x @ w - mean) / np.sqrt(variance) * scale + bias
    folders.append(write_case(tmp_path / "zero variance", model, [([x], [y])]))
    assert not unpassed(verify_on(device, folders))


NORMS = {
    "power": "m = ReduceMean(x, last)  d = Sub(x, m)  q = Pow(d, two)  v = ReduceMean(q, last)",
    "product": "m = ReduceMean(x, last)  d = Sub(x, m)  q = Mul(d, d)  v = ReduceMean(q, last)",
    "rms": "d = Identity(x)  q = Mul(d, d)  v = ReduceMean(q, last)",
    "sum": "d = Identity(x)  q = Mul(d, d)  v = ReduceSum(q, last)",
    "l2": "d = Identity(x)  r = ReduceL2(x, last)  v = Mul(r, r)",
}
DIVISIONS = {"div": "y = Div(d, s)", "reciprocal": "i = Reciprocal(s)  y = Mul(i, d)"}


@pytest.mark.parametrize("source", ["x = Identity(given)", "x = MatMul(given, eye)"])
def test_spelled_out_norms_do_not_overflow_in_fp16(source, device, tmp_path):
    folders = []
    for norm, statistics in NORMS.items():
        for division, ending in DIVISIONS.items():
            model = with_initializers(
                f"""g (float[3,64] given) => (float[] y) {{
                    {source}  {statistics}  e = Add(v, tiny)  s = Sqrt(e)  {ending} }}""",
                last=[-1],
                two=np.float32(2),
                tiny=np.float32(1e-12),
                eye=np.eye(64, dtype=np.float32),
            )
            inputs = floats(3, 64) * 900, np.zeros((3, 64), np.float32)
            folders.append(case(tmp_path / f"{norm}_{division}", model, *inputs))
    assert not unpassed(verify_on(device, folders, "--precision", "fp16", "--atol", "2e-2"))
