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
