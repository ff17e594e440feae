"""Each operator's gradient, for each operand and at its kinks and ties, against PyTorch.

A table's cases become one model, whose loss is a randomly weighted sum of all their results. Their
operands are its parameters, so one training step gives all the gradients.
"""

import io
import math
import string
from dataclasses import dataclass

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
import torchvision
from onnx import TensorProto, helper, numpy_helper
from onnx_cases import parse
from safetensors.numpy import load_file
from training import train

pytestmark = pytest.mark.filterwarnings("ignore")

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def values(*rows):
    return np.array(rows, np.float32)


def integers(*rows):
    return np.array(rows, np.int64)


@dataclass
class Case:
    """`source` is the body of an ONNX graph from a, b, c... to y; without one, `reference` is
    exported. Each operand that is a float array with axes gets a gradient."""

    name: str
    reference: object
    operands: tuple
    source: str = ""


def node(source, reference, *operands):
    """One node that takes all the operands, such as `Elu<alpha=2.0>`."""
    inputs = ", ".join(string.ascii_lowercase[: len(operands)])
    return Case(source, reference, operands, f"y = {source}({inputs})")


def graph(source, reference, *operands):
    return Case(source, reference, operands, source)


KINKS = values(-90, -6, -3, -2.5, -1, -0.5, -0.0, 0, 0.5, 1, 2, 2.5, 3, 6, 20, 40, 41, 100)
MODERATE = values(-3, -1, -0.5, 0, 0.25, 1, 2)
POSITIVE = values(1e-3, 0.5, 1, 2, 30)
WITHIN_ONE = values(-0.9, -0.5, 0, 0.3, 0.9)
# Rows with no zero, one zero, two zeros and only zeros; also equal maxima and minima.
ZEROS_AND_TIES = values([2, -1, 2, -1], [3, 0, 1, 3], [0, 2, 0, 1], [0, 0, 0, 0])
LAST = integers(-1)


def unary():
    for points, names in (
        (KINKS, "Abs Neg Relu Sigmoid Tanh Erf Atan Asinh Sin Cos Sign Floor Ceil Round"),
        (MODERATE, "Exp Sinh Cosh Tan"),
        (POSITIVE, "Sqrt Log Reciprocal"),
        (WITHIN_ONE, "Asin Acos Atanh"),
        (POSITIVE + 1.5, "Acosh"),
    ):
        for name in names.split():
            yield node(name, getattr(torch, name.lower()), points)
    for source, reference in {
        "LeakyRelu<alpha=0.2>": lambda x: F.leaky_relu(x, 0.2),
        "Elu": F.elu,
        "Elu<alpha=2.0>": lambda x: F.elu(x, 2),
        "Selu": F.selu,
        "Celu<alpha=2.0>": lambda x: F.celu(x, 2),
        "HardSigmoid<alpha=0.25>": lambda x: F.hardtanh(x / 4 + 0.5, 0, 1),
        "HardSwish": F.hardswish,
        "Softplus": F.softplus,
        "Softsign": F.softsign,
        "Mish": F.mish,
        "Swish": F.silu,
        "Gelu": F.gelu,
        'Gelu<approximate="tanh">': lambda x: F.gelu(x, approximate="tanh"),
        "ThresholdedRelu": lambda x: F.threshold(x, 1, 0),
        "Shrink<bias=0.5>": F.softshrink,
        "Shrink": F.hardshrink,
    }.items():
        yield node(source, reference, KINKS)
    yield node("PRelu", lambda x, w: F.prelu(x, w), ZEROS_AND_TIES, floats(4))


def binary():
    left, right = values(-2, 0, 0, 1, 3, 4.5, -3), values(-2, 0, 2, 0, 1.5, -2, 1.5)
    for name, reference in (("Add", torch.add), ("Sub", torch.sub), ("Mul", torch.mul)):
        yield node(name, reference, floats(2, 1, 3), floats(4, 1))
    yield node("Mul", torch.mul, left, right)
    yield node("Max", torch.maximum, left, right)
    yield node("Min", torch.minimum, left, right)
    yield node("Max", torch.maximum, np.float32(0), right)
    yield node("Min", torch.minimum, left, np.float32(0))
    yield node("Max", lambda a, b, c: a.maximum(b).maximum(c), left, right, left)
    yield node("Mean", lambda a, b, c: (a + b + c) / 3, left, right, floats(1))
    divisors = np.where(right == 0, np.float32(0.75), right)
    yield node("Div", torch.div, left, divisors)
    yield node("Mod<fmod=1>", torch.fmod, left, divisors)
    yield node("Mod", torch.remainder, left, divisors)
    yield node("Pow", torch.pow, values(0, 0, 0, 2, 0.5, 1, 3), values(0, 1, 2.5, 0, -1.5, 2, 2))
    for exponent in (1, 2, 3):
        yield node("Pow", torch.pow, POSITIVE, values(exponent))
        yield node("Pow", torch.pow, MODERATE, np.float32(exponent))
    yield node("Pow", torch.pow, np.float32(2), MODERATE)
    yield node("Pow", torch.pow, MODERATE, integers(4))


def bounds():
    yield node("Clip", torch.clamp, KINKS, np.float32(-1), np.float32(2))
    yield node("Clip", torch.clamp, KINKS, np.float32(0))
    yield node("Clip", torch.clamp, KINKS, np.float32(2), np.float32(1))
    yield node("Clip", torch.clamp, KINKS, np.float32(-3e38), np.float32(3))
    yield node("Clip", lambda x, *_: F.relu6(x), KINKS, np.float32(0), np.float32(6))
    # A bound or a fill value that is a parameter elsewhere gets its whole gradient.
    yield graph(
        "n = Neg(b)  t = Clip(a, n, b)  y = Div(t, b)",
        lambda x, limit: x.clamp(-limit, limit) / limit,
        KINKS,
        values(2),
    )
    yield graph(
        "t = Pad(a, b, c)  y = Mul(t, c)",
        lambda x, _, fill: torch.cat([fill, x, fill, fill]) * fill,
        floats(3),
        integers(1, 2),
        values(1.5),
    )


def hidden_infinities():
    x, shown = floats(2, 4), np.array([[1, 0, 1, 1], [0, 0, 1, 0]], bool)
    for source, reference in {
        "Softmax(t)": lambda t: t.softmax(-1),
        "ReduceLogSumExp(t, d)": lambda t: t.logsumexp(-1, True),
        "ReduceMax(t, d)": lambda t: t.amax(-1, True),
        "Exp(t)": torch.exp,
        "Sigmoid(t)": torch.sigmoid,
        "Softplus(t)": F.softplus,
        "Elu(t)": F.elu,
        "Relu(t)": F.relu,
    }.items():
        yield graph(
            f"t = Where(a, b, c)  y = {source}",
            lambda a, b, c, _, f=reference: f(torch.where(a, b, c)),
            *(shown, x, np.float32(-np.inf), LAST),
        )
    yield graph(
        "t = Where(a, b, c)  u = LogSoftmax(t)  y = Where(a, u, b)",
        lambda a, b, c: torch.where(a, torch.where(a, b, c).log_softmax(-1), b),
        *(shown, x, np.float32(-np.inf)),
    )
    yield graph(
        "p = Greater(a, b)  s = Where(p, a, c)  t = Log(s)  y = Where(p, t, a)",
        lambda a, b, c: torch.where(a > b, torch.where(a > b, a, c).log(), a),
        *(MODERATE, np.float32(0), np.float32(1)),
    )


def reductions():
    for name, reference in {
        "Sum": torch.sum,
        "Mean": torch.mean,
        "Prod": torch.prod,
        "Max": torch.amax,
        "Min": torch.amin,
        "L1": lambda x, *axis: x.norm(1, *axis),
        "L2": lambda x, *axis: x.norm(2, *axis),
        "SumSquare": lambda x, *axis: x.square().sum(*axis),
        "LogSumExp": torch.logsumexp,
    }.items():
        yield node(f"Reduce{name}", lambda x, _, f=reference: f(x, -1, True), ZEROS_AND_TIES, LAST)
    yield node("ReduceLogSum", lambda x: x.sum(0, True).log(), POSITIVE)
    yield node("CumProd", lambda x, _: x.cumprod(1), ZEROS_AND_TIES, np.int64(1))
    yield node(
        "CumSum<reverse=1, exclusive=1>",
        lambda x, _: x.flip(1).cumsum(1).flip(1) - x,
        *(floats(2, 4), np.int64(1)),
    )
    yield node("Softmax", lambda x: x.softmax(0), KINKS)
    yield node("LogSoftmax", lambda x: x.log_softmax(0), KINKS)
    yield graph("y, i = TopK(a, b)", lambda x, _: x.topk(2)[0], floats(2, 5), integers(2))
    yield node(
        "SoftmaxCrossEntropyLoss<ignore_index=1>",
        lambda x, t: F.cross_entropy(x, t, ignore_index=1),
        *(floats(4, 3), integers(0, 1, 2, 2)),
    )


def pools_and_norms():
    image = np.stack([ZEROS_AND_TIES, ZEROS_AND_TIES.T, np.zeros((4, 4), np.float32)])[None]
    window = "kernel_shape=[2,2], strides=[1,2]"
    yield node(f"MaxPool<{window}>", lambda x: F.max_pool2d(x, 2, (1, 2)), image)
    yield node("GlobalMaxPool", lambda x: F.adaptive_max_pool2d(x, 1), image)
    yield node("GlobalAveragePool", lambda x: F.adaptive_avg_pool2d(x, 1), image)
    yield node(
        "AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>",
        lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
        image,
    )
    for p in (1, 2, 3):
        yield node(
            f"LpPool<{window}, p={p}>",
            lambda x, p=p: x.unfold(2, 2, 1).unfold(3, 2, 2).flatten(-2).norm(p, -1),
            image,
        )
        yield node(f"GlobalLpPool<p={p}>", lambda x, p=p: x.norm(p, (2, 3), True), image)
    for p in (1, 2):

        def normalized(x, p=p):
            norm = x.norm(p, -1, True)
            return x / torch.where(norm == 0, 1, norm)

        yield node(f"LpNormalization<p={p}>", normalized, ZEROS_AND_TIES)
    yield node("LRN<size=3, alpha=0.5>", lambda x: F.local_response_norm(x, 3, 0.5), image)
    # Each has a row or a channel of zero variance.
    scale, bias = floats(3), floats(3)
    yield node(
        "InstanceNormalization<epsilon=0.1>",
        lambda x, w, b: F.instance_norm(x, weight=w, bias=b, eps=0.1),
        *(image, scale, bias),
    )
    yield node(
        "GroupNormalization<num_groups=3, epsilon=0.1>",
        lambda x, w, b: F.group_norm(x, 3, w, b, 0.1),
        *(image, scale, bias),
    )
    yield node(
        "LayerNormalization<epsilon=0.1>",
        lambda x, w, b: F.layer_norm(x, [4], w, b, 0.1),
        *(image, floats(4), floats(4)),
    )
    yield node(
        "RMSNormalization<epsilon=0.1>", lambda x, w: F.rms_norm(x, [4], w, 0.1), image, floats(4)
    )


def products():
    yield node(
        "Gemm<alpha=0.5, beta=-2.0, transA=1, transB=1>",
        lambda a, b, c: 0.5 * a.T @ b.T - 2 * c,
        *(floats(3, 2), floats(4, 3), floats(2, 1)),
    )
    yield node("MatMul", torch.matmul, floats(2, 1, 3, 4), floats(3, 4, 2))
    yield node("MatMul", torch.matmul, floats(4), floats(2, 4, 3))
    yield node(
        'Einsum<equation="iij,kj->ki">',
        lambda a, b: torch.einsum("iij,kj->ki", a, b),
        *(floats(3, 3, 2), floats(4, 2)),
    )
    yield node("Det", torch.det, values([0, 2, 1], [1, 0, 3], [-1, 4, 0]))
    yield node(
        "Conv<group=2, dilations=[2], pads=[1,1]>",
        lambda x, w, b: F.conv1d(x, w, b, 1, 1, 2, 2),
        *(floats(2, 4, 6), floats(2, 2, 3), floats(2)),
    )
    yield node(
        "ConvTranspose<strides=[2], output_padding=[1]>",
        lambda x, w, b: F.conv_transpose1d(x, w, b, 2, 0, 1),
        *(floats(2, 2, 3), floats(2, 3, 3), floats(3)),
    )
    # The ReLU becomes the product's epilogue, and one row of its input is exactly zero.
    yield graph(
        "t = MatMul(a, b)  y = Relu(t)", lambda a, b: (a @ b).relu(), ZEROS_AND_TIES, floats(4, 3)
    )
    yield node("DFT", lambda x: torch.view_as_real(torch.fft.fft(x[..., 0])), floats(2, 6, 1))
    yield graph(
        'y = STFT(a, b, "", c)',
        lambda x, *_: torch.view_as_real(torch.fft.rfft(x[..., 0].unfold(1, 4, 2))),
        *(floats(1, 10, 1), np.int64(2), np.int64(4)),
    )


def parameters_that_look_like_constants():
    """A parameter that starts at 0 or 1 is not simplified away, nor folded into a product."""
    for name, reference, start in (
        ("Add", torch.add, 0),
        ("Mul", torch.mul, 1),
        ("Div", torch.div, 1),
    ):
        yield node(name, reference, floats(3), values(start))
        yield graph(
            f"t = MatMul(a, b)  y = {name}(t, c)",
            lambda a, b, c, f=reference: f(a @ b, c),
            *(floats(2, 3), floats(3, 4), np.full(4, start, np.float32)),
        )
    yield graph(
        "s = Div(a, b)  e = Erf(s)  g = Add(e, c)  h = Mul(a, d)  y = Mul(h, g)",
        lambda a, b, c, d: a * d * (torch.erf(a / b) + c),
        *(MODERATE, values(math.sqrt(2)), values(1), values(0.5)),
    )
    yield graph(
        "q = Mul(a, a)  m = ReduceMean(q, c)  v = Add(m, b)  s = Sqrt(v)  y = Div(a, s)",
        lambda a, b, _: a / (a.square().mean(-1, True) + b).sqrt(),
        *(ZEROS_AND_TIES, values(0.1), LAST),
    )
    yield graph("u = Identity(a)  y = Mul(u, a)", torch.square, floats(3))


def movement():
    x, repeated = floats(3, 4), integers([0, 0, 2], [1, 3, 1], [2, 2, 2])
    yield node("Gather", lambda x, i: x[i], x, integers(2, -1, 0))
    yield node("GatherElements<axis=1>", lambda x, i: x.gather(1, i), x, repeated)
    yield node("GatherND", lambda x, i: x[i[:, 0], i[:, 1]], x, integers([0, 1], [0, 1], [2, 3]))
    yield node(
        "ScatterND", lambda x, i, u: x.index_put((i[:, 0],), u), x, integers([1]), floats(1, 4)
    )
    updates = values([2, 0, 2], [0, 3, 0], [0, 1, 1])
    for how, name in (("add", "sum"), ("mul", "prod"), ("max", "amax"), ("min", "amin")):
        yield node(
            f'ScatterElements<axis=1, reduction="{how}">',
            lambda x, i, u, name=name: x.scatter_reduce(1, i, u, name),
            *(ZEROS_AND_TIES[:3], repeated, updates),
        )
    for mode, name in (("reflect", "reflect"), ("edge", "replicate"), ("wrap", "circular")):
        yield node(
            f'Pad<mode="{mode}">',
            lambda x, _, name=name: F.pad(x, (2, 3), name),
            *(x, integers(0, 2, 0, 3)),
        )
    yield node("Tile", lambda x, _: x.repeat(2, 3), x, integers(2, 3))
    yield node("Expand", lambda x, _: x.expand(2, 3, 4), floats(3, 1), integers(2, 1, 4))
    yield node("Trilu", torch.triu, x)
    yield node("Slice", lambda x, *_: x.flip(1)[:, ::2], x, LAST, integers(-9), LAST, integers(-2))
    yield node("Concat<axis=1>", lambda a, b: torch.cat([a, b], 1), x, floats(3, 1))
    yield node(
        'DepthToSpace<blocksize=2, mode="CRD">', lambda x: F.pixel_shuffle(x, 2), floats(1, 4, 2, 2)
    )


def sampling():
    image = floats(1, 2, 5, 5)
    for mode, name in (("nearest", "nearest-exact"), ("linear", "bilinear"), ("cubic", "bicubic")):
        yield graph(
            f'y = Resize<mode="{mode}">(a, "", "", b)',
            lambda x, _, name=name: F.interpolate(x, (7, 3), mode=name),
            *(image, integers(1, 2, 7, 3)),
        )
    # On pixel centres, on the border and beyond it. The sizes make all of these exact.
    grid = values(-1.5, -1, -0.75, -0.5, -0.25, 0, 0.3, 0.5, 0.75, 1, 1.25, 0.1).reshape(1, 2, 3, 2)
    for mode, name in (("linear", "bilinear"), ("cubic", "bicubic"), ("nearest", "nearest")):
        for padding, corners in (("zeros", 0), ("border", 0), ("border", 1), ("reflection", 1)):
            yield node(
                f'GridSample<mode="{mode}", padding_mode="{padding}", align_corners={corners}>',
                lambda x, g, how=(name, padding, bool(corners)): F.grid_sample(x, g, *how),
                *(floats(1, 1, 4 + corners, 4 + corners), grid),
            )
    for offsets in (np.zeros((1, 8, 4, 4), np.float32), floats(1, 8, 4, 4)):
        yield node(
            "DeformConv",
            lambda x, w, o, b, m: torchvision.ops.deform_conv2d(x, o, w, b, mask=m),
            *(image, floats(2, 2, 2, 2), offsets, floats(2), floats(1, 4, 4, 4)),
        )
    yield graph(
        """r = Constant<value=float[1,4] {0.5, 0, 4, 3}>()
           y = RoiAlign<output_height=2, output_width=2, sampling_ratio=2>(a, r, b)""",
        lambda x, _: torchvision.ops.roi_align(x, x.new_tensor([[0, 0.5, 0, 4, 3]]), 2, 1, 2, True),
        *(image, integers(0)),
    )


def recurrent():
    """The first step's sums are exactly zero for one sample, and on the clip for the other."""
    x = np.concatenate([values([[0], [1]]), floats(2, 2, 1)])
    for attributes, activation in {
        'activations=["Relu"]': F.relu,
        'activations=["Elu"]': F.elu,
        'activations=["Softplus"]': F.softplus,
        'activations=["LeakyRelu"]': F.leaky_relu,
        "clip=2.0": lambda s: s.clamp(-2, 2).tanh(),
    }.items():

        def last_state(x, w, r, activation=activation):
            h = x.new_zeros(1, 2, 2)
            for step in x:
                h = activation(step @ w.mT + h @ r.mT)
            return h

        source = f"all, y = RNN<hidden_size=2, {attributes}>(a, b, c)"
        yield graph(source, last_state, x, values([[2], [-2]]), floats(1, 2, 2) / 2)


def operators():
    for family in (
        *(unary, binary, bounds, hidden_infinities, reductions, pools_and_norms, products),
        *(parameters_that_look_like_constants, movement, sampling, recurrent),
    ):
        yield from family()


def exported_functions():
    """What PyTorch's exporter spells out in several operators."""
    other = np.concatenate([ZEROS_AND_TIES[:2], floats(2, 4)])
    many = np.tile(ZEROS_AND_TIES, (7, 1))
    for name, (reference, *operands) in {
        "norm": (lambda x: x.norm(dim=1), ZEROS_AND_TIES),
        "norm of all": (torch.norm, np.zeros(3, np.float32)),
        "3-norm": (lambda x: torch.linalg.vector_norm(x, 3, 1), ZEROS_AND_TIES),
        "std": (lambda x: x.std(1), ZEROS_AND_TIES),
        "normalize": (lambda x: F.normalize(x, eps=0.1), ZEROS_AND_TIES),
        "distance": (lambda a, b: F.pairwise_distance(a, b, eps=0), ZEROS_AND_TIES, other),
        "cdist": (torch.cdist, ZEROS_AND_TIES, other),
        "cdist by products": (torch.cdist, many, many),
        "lp_pool": (lambda x: F.lp_pool1d(x, 2, 2), ZEROS_AND_TIES[None]),
        "clamp": (lambda x: x.clamp(-1, 1), KINKS),
        "clamp below": (lambda x: x.clamp(min=0), KINKS),
        "relu6": (F.relu6, KINKS),
        "hardsigmoid": (F.hardsigmoid, KINKS),
        "softshrink": (F.softshrink, KINKS),
        "silu": (F.silu, KINKS),
        "gelu": (F.gelu, KINKS),
        "global max pool": (lambda x: F.adaptive_max_pool1d(x, 1), ZEROS_AND_TIES[None]),
        "generalised mean": (
            lambda x, p: x.clamp(min=1e-6).pow(p).mean(1).pow(1 / p),
            *(floats(3, 5), values(3)),
        ),
    }.items():
        yield Case(name, reference, tuple(operands))


def is_parameter(operand):
    return operand.dtype == np.float32 and operand.ndim > 0


def graph_of(case):
    if case.source:
        return parse(f"g () => (float[] y) {{ {case.source} }}").graph

    class Module(torch.nn.Module):
        def forward(self, *operands):
            return case.reference(*operands)

    names = {
        "input_names": list(string.ascii_lowercase[: len(case.operands)]),
        "output_names": ["y"],
    }
    operands = tuple(map(torch.tensor, case.operands))
    torch.onnx.export(
        Module(), operands, file := io.BytesIO(), opset_version=18, dynamo=False, **names
    )
    return onnx.load_from_string(file.getvalue()).graph


def model_and_gradients(cases, opset):
    """The gradients are PyTorch's, in FP64, by the name of their parameter."""
    nodes, initializers, expected = [], [], {}
    for number, case in enumerate(cases):
        prefix = f"{number} {case.name}: "
        stored = dict(zip(string.ascii_lowercase, map(np.asarray, case.operands)))
        operands = [torch.tensor(v) for v in stored.values()]
        operands = [t.double().requires_grad_() if t.is_floating_point() else t for t in operands]
        y = case.reference(*operands)
        weights = torch.tensor(RANDOM.uniform(0.5, 1.5, y.shape).astype(np.float32))
        (y * weights).sum().backward()
        for (name, value), operand in zip(stored.items(), operands):
            initializers.append(numpy_helper.from_array(value, prefix + name))
            if is_parameter(value):
                expected[prefix + name] = operand.grad.numpy()
        own = [
            *graph_of(case).node,
            helper.make_node(
                "Constant", [], ["weights"], value=numpy_helper.from_array(weights.numpy())
            ),
            helper.make_node("Mul", ["y", "weights"], ["terms"]),
            helper.make_node("ReduceSum", ["terms"], ["score"], keepdims=0),
        ]
        for each in own:
            for names in (each.input, each.output):
                names[:] = [name and prefix + name for name in names]
            each.name = each.output[0]
        nodes += own
    scores = [each.output[0] for each in nodes if each.output[0].endswith(": score")]
    nodes.append(helper.make_node("Sum", ["x", *scores], ["loss"]))
    x, loss = (helper.make_tensor_value_info(n, TensorProto.FLOAT, [1]) for n in ("x", "loss"))
    whole = helper.make_graph(nodes, "cases", [x], [loss], initializers)
    return helper.make_model(whole, opset_imports=[helper.make_opsetid("", opset)]), expected


@pytest.mark.parametrize(("table", "opset"), [(operators, 28), (exported_functions, 18)])
def test_gradients_match_pytorch(netlap, device, tmp_path, table, opset):
    model, expected = model_and_gradients(table(), opset)
    onnx.save(model, tmp_path / "model.onnx")
    np.savez(tmp_path / "data.npz", x=np.zeros(1, np.float32))
    flags = f"--device {device} --tune off --loss output:loss --steps 1 --momentum 0.9 --checkpoint"
    train(netlap, tmp_path / "model.onnx", tmp_path / "data.npz", flags, tmp_path)
    # After one step, SGD's momentum is the gradient.
    state = load_file(tmp_path / "checkpoint.safetensors")
    wrong = [
        f"{name} has {found}, and in PyTorch {wanted}"
        for name, wanted in expected.items()
        if (found := state.get(f"netlap.momentum.{name}")) is None
        or not np.allclose(found, wanted, rtol=1e-4, atol=2e-5)
    ]
    assert not wrong, "\n".join(wrong)
