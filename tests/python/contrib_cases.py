"""Single nodes of the operators outside the standard, in many combinations of their options."""

import itertools
import math
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
from onnx import helper, numpy_helper

RANDOM = np.random.default_rng(0)
# The batch, the new tokens, the past ones and the encoder's. A model's first run is planned for its
# exact sizes, and the later ones for capacities.
SIZES = [
    {"B": 2, "S": 5, "P": 3, "L": 7},
    {"B": 3, "S": 6, "P": 9, "L": 4},
    {"B": 2, "S": 3, "P": 6, "L": 9},
    {"B": 2, "S": 1, "P": 7, "L": 5},
]


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def integers(dtype, *shape, low=None, high=None):
    limits = ml_dtypes.iinfo(dtype)
    low, high = limits.min if low is None else low, limits.max + 1 if high is None else high
    return RANDOM.integers(low, high, shape).astype(dtype)


def scales(*shape):
    return RANDOM.uniform(0.01, 0.05, shape).astype(np.float32)


class Input:
    """One of the model's inputs. An axis is a number or an expression of the sizes, such as "P+S",
    and `make(shape, sizes)` gives a value."""

    def __init__(self, *axes, make=lambda shape, _: floats(*shape)):
        self.axes, self.make = axes, make

    def value(self, sizes):
        shape = [eval(str(axis), {}, sizes) for axis in self.axes]
        return np.asarray(self.make(shape, sizes))


def codes(dtype, *axes, **limits):
    return Input(*axes, make=lambda shape, _: integers(dtype, *shape, **limits))


def mask(*axes):
    def make(shape, _):
        value = integers(np.int32, *shape, low=0, high=2)
        value[..., 0] = 1
        return value

    return Input(*axes, make=make)


@dataclass
class LengthOf:
    """The length of an input's last axis, computed as onnxruntime-genai's builder does."""

    source: Input


@dataclass
class Case:
    """Arrays among the operands are initializers, and None is left out. `outputs` is their count or
    their names. `expected` computes them from the operands, if ONNX Runtime has no CPU kernel."""

    op: str
    operands: list
    attributes: dict = field(default_factory=dict)
    outputs: int | list = 1
    expected: object = None
    domain: str = "com.microsoft"
    opset: int = 21
    any_length: bool = True

    def inputs(self):
        given = [x.source if isinstance(x, LengthOf) else x for x in self.operands]
        return {f"x{i}": x for i, x in enumerate(given) if isinstance(x, Input)}

    def model(self):
        names, nodes, stored = [], [], []
        for index, x in enumerate(self.operands):
            name = f"x{index}"
            if isinstance(x, LengthOf):
                stored.append(numpy_helper.from_array(np.int64(-1), f"{name}.axis"))
                nodes += [
                    helper.make_node("Shape", [name], [f"{name}.shape"]),
                    helper.make_node("Gather", [f"{name}.shape", f"{name}.axis"], [f"{name}.size"]),
                    helper.make_node("Cast", [f"{name}.size"], [name := f"{name}.length"], to=6),
                ]
            elif x is not None and not isinstance(x, Input):
                stored.append(numpy_helper.from_array(np.asarray(x), name))
            names.append("" if x is None else name)
        declared = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(x.value(SIZES[0]).dtype), x.axes
            )
            for name, x in self.inputs().items()
        ]
        count = isinstance(self.outputs, int)
        results = [f"y{i}" for i in range(self.outputs)] if count else self.outputs
        nodes.append(
            helper.make_node(
                self.op, names, results, "subject", None, self.domain, **self.attributes
            )
        )
        untyped = [helper.make_empty_tensor_value_info(name) for name in results if name]
        if "scores" in results:  # whose type ONNX Runtime does not infer
            untyped[-1].type.tensor_type.elem_type = 1
        imports = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        graph = helper.make_graph(nodes, "test", declared, untyped, stored)
        return helper.make_model(graph, opset_imports=imports, ir_version=10)


def activations(width):
    return Input("B", "S", width)


def attention_cases():
    def ends(shape, sizes):
        batch = sizes["B"]
        return np.int32([sizes["S"] - i % sizes["S"] for i in range(batch)] + [0, 1, 0][:batch])[
            : shape[0]
        ]

    weights = [activations(12), floats(12, 36) / 3, floats(36)]
    masks = [
        None,
        Input("B", make=ends),
        Input("2*B", make=ends),
        mask("B", "S"),
        mask("B", "S", "S"),
    ]
    for given, causal in itertools.product(masks, (0, 1)):
        if not (causal and given is masks[2]):  # which would leave the first query no key
            yield Case("Attention", [*weights, given], {"num_heads": 3, "unidirectional": causal})
    past = Input(2, "B", 3, "P", 4)
    yield Case(
        "Attention", [*weights, mask("B", "P+S"), past], {"num_heads": 3, "unidirectional": 1}, 2
    )
    yield Case("Attention", [*weights, None, past], {"num_heads": 3, "scale": 0.3}, 2)
    for bias in (Input(1, 3, "S", "S"), Input("B", 1, "S", "S")):
        yield Case(
            "Attention",
            [*weights, mask("B", "S"), None, bias],
            {"num_heads": 3, "mask_filter_value": -2.0},
        )
    yield Case(
        "Attention",
        [activations(8), floats(8, 20), floats(20)],
        {"num_heads": 2, "qkv_hidden_sizes": [4, 4, 12]},
    )
    for dtype, each in ((np.uint8, ()), (np.int8, (36,))):
        x, w = codes(np.uint8, "B", "S", 12), integers(dtype, 12, 36, low=0, high=60)
        zeros = [np.uint8(120), integers(dtype, *each, low=25, high=35)]
        front = [x, w, floats(36), np.float32(0.01), scales(*each) / 2]
        yield Case("QAttention", [*front, masks[1], *zeros], {"num_heads": 3})
        yield Case(
            "QAttention", [*front, None, *zeros, past], {"num_heads": 3, "unidirectional": 1}, 2
        )


def attend(query, key, value):
    """For [batch, length, heads, size]."""
    weights = np.exp(np.einsum("bqhd,bkhd->bhqk", query, key) / query.shape[-1] ** 0.5)
    output = np.einsum("bhqk,bkhd->bqhd", weights / weights.sum(-1, keepdims=True), value)
    return [output.reshape(*output.shape[:2], -1)]


def multi_head_cases():
    def case(operands, outputs=1, expected=None, **attributes):
        return Case(
            "MultiHeadAttention", operands, {"num_heads": 2, **attributes}, outputs, expected
        )

    own = [activations(8), activations(8), activations(8)]
    cross = [activations(8), Input("B", "L", 8), Input("B", "L", 12)]
    pasts = [Input("B", 2, "P", 4), Input("B", 2, "P", 4)]
    yield case(own, unidirectional=1)
    yield case([*own, floats(24), mask("B", "S")], 3, scale=0.7)
    yield case(
        [*cross, floats(28), mask("B", "S", "L"), Input(1, 2, "S", "L")], mask_filter_value=-3.0
    )
    yield case([*cross, None, codes(np.int32, "B", low=1, high=4)])
    yield case([activations(8), Input("B", 2, "L", 4), Input("B", 2, "L", 4), floats(24)])
    yield case([*own, floats(24), mask("B", "P+S"), None, *pasts], 3, unidirectional=1)
    yield case(
        [*own, None, None, Input("B", 1, "S", "P+S"), *pasts], ["y", "keys", "values", "scores"]
    )
    yield case([Input("B", "S", 2, 3, 4)], expected=lambda x: attend(*np.moveaxis(x, 3, 0)))
    yield case(
        [activations(8), Input("B", "L", 2, 2, 4)],
        expected=lambda q, kv: attend(q.reshape(*q.shape[:2], 2, 4), *np.moveaxis(kv, 3, 0)),
    )


def tables(pairs):
    angles = np.outer(np.arange(40), 0.6 ** np.arange(pairs)).astype(np.float32)
    return [np.cos(angles), np.sin(angles)]


def grouped_attention_cases():
    def case(past="P", short=0, batch="B", packed=False, more=(), outputs=3, **attributes):
        total = "P+S" if past else "S"

        def last_positions(shape, sizes):
            length = eval(total, {}, sizes)
            return np.int32([max(length - 1 - short * i, 0) for i in range(shape[0])])

        heads = (
            [Input(batch, "S", 128), None, None]
            if packed
            else [Input(batch, "S", n) for n in (64, 32, 32)]
        )
        caches = [Input(batch, 2, past, 16), Input(batch, 2, past, 16)]
        lengths = [Input(batch, make=last_positions), LengthOf(Input(total))]
        attributes = {"num_heads": 4, "kv_num_heads": 2, **attributes}
        return Case("GroupQueryAttention", [*heads, *caches, *lengths, *more], attributes, outputs)

    # ONNX Runtime takes several tokens after a past only for a batch of one.
    for form in ({"past": 0}, {"batch": 1}, {"batch": 1, "past": 24}):
        yield case(**form)
        yield case(**form, packed=True, more=tables(8), do_rotary=1)
        yield case(**form, more=tables(8), do_rotary=1, rotary_interleaved=1, scale=0.1)
        yield case(**form, local_window_size=3, softcap=1.5)
        yield case(**form, smooth_softmax=1)
    yield case(past=0, short=1, more=tables(8), do_rotary=1)
    yield case(past=0, short=1, causal=0)
    yield case(batch=1, more=[None, None, None, Input(1, 4, "S", "P+S"), floats(4)])
    yield case(batch=1, more=[*tables(8), codes(np.int64, 1, "S", low=0, high=30)], do_rotary=1)
    yield case(batch=1, outputs=4, qk_output=2)
    for decoding in (
        case(short=2, more=tables(8), do_rotary=1),
        case(past=24, short=1, local_window_size=2),
    ):
        for x in decoding.inputs().values():  # one token for each of several sequences
            x.axes = tuple(1 if axis == "S" else axis for axis in x.axes)
        decoding.operands[5].make = lambda shape, sizes: np.int32(sizes["P"] - np.arange(shape[0]))
        decoding.operands[6] = LengthOf(Input("P+1"))
        yield decoding


def position_cases():
    positions = codes(np.int64, "B", "S", low=0, high=40)
    for interleaved in (0, 1):
        how = {"interleaved": interleaved}
        yield Case("RotaryEmbedding", [activations(24), positions, *tables(4)], how)
        yield Case(
            "RotaryEmbedding",
            [Input("B", 3, "S", 8), codes(np.int64, 1, low=0, high=9), *tables(4)],
            how,
        )
        yield Case(
            "RotaryEmbedding",
            [activations(24), positions, *tables(2)],
            {**how, "num_heads": 3, "rotary_embedding_dim": 4},
        )
        streams = codes(np.int64, 3, "B", "S", low=0, high=40)
        yield Case(
            "MRotaryEmbedding",
            [activations(32), streams, *tables(8)],
            {"mrope_section": [4, 2, 2], "mrope_layout": interleaved, "num_heads": 2},
        )

    def gemma(angles, q, q_turned, k, k_turned):
        cos, sin = np.cos(angles)[:, None], np.sin(angles)[:, None]
        return [q * cos + q_turned * sin, k * cos + k_turned * sin]

    yield Case(
        "GemmaRotaryEmbedding",
        [activations(8)] + [Input("B", 2, "S", 8) for _ in range(4)],
        {},
        2,
        gemma,
    )


def group_norm(x, gain, bias, activation):
    groups = x.reshape(len(x), -1, 2, 3)
    centered = groups - groups.mean((1, 3), keepdims=True)
    y = (centered / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)).reshape(
        x.shape
    ) * gain + bias
    return y / (1 + np.exp(-y)) if activation else y


def norm_cases():
    x, vectors = activations(8), [floats(8) for _ in range(3)]
    with_sum = ["y", "", "", "sum"]
    for count in (1, 2, 3):
        yield Case("SkipLayerNormalization", [x, x, *vectors[:count]], {"epsilon": 0.1}, with_sum)
    yield Case("SkipLayerNormalization", [x, Input("S", 8), vectors[0]])
    for count in (1, 2):
        yield Case("SkipSimplifiedLayerNormalization", [x, x, *vectors[:count]], {}, with_sum)
    yield Case(
        "SimplifiedLayerNormalization", [x, vectors[0]], {"epsilon": 0.01}, domain="", opset=14
    )
    yield Case(
        "SimplifiedLayerNormalization", [Input("B", 3, 4), floats(3, 4)], {"axis": 1}, domain=""
    )
    yield Case("LayerNormalization", [x, *vectors[:2]], {"axis": -1}, domain="", opset=12)
    yield Case("GatedRMSNorm", [x, floats(4), x])

    words, kinds = (
        codes(np.int32, "B", "S", low=0, high=11),
        codes(np.int32, "B", "S", low=0, high=2),
    )
    rest = [floats(11, 8), floats(12, 8), floats(2, 8), *vectors[:2]]
    yield Case("EmbedLayerNormalization", [words, kinds, *rest, mask("B", "S")], {}, 3)
    yield Case("EmbedLayerNormalization", [words, None, *rest[:2], None, *rest[3:]], {}, 2)
    yield Case(
        "EmbedLayerNormalization",
        [words, kinds, *rest, None, codes(np.int32, 1, "S", low=0, high=12)],
        {"mask_index_type": 0},
    )
    quantised = [integers(np.uint8, *table.shape) for table in rest]
    yield Case(
        "QEmbedLayerNormalization",
        [words, kinds, *quantised, mask("B", "S"), *scales(5), *integers(np.uint8, 5)],
        {},
        2,
    )

    image, affine = Input("B", "S", 4, 6), [floats(6), floats(6)]
    yield Case(
        "GroupNorm",
        [image, *affine],
        {"groups": 2, "activation": 1},
        1,
        lambda *a: [group_norm(*a, 1)],
    )

    def skip_group_norm(x, gain, beta, skip, bias):
        total = x + skip[:, None, None] + bias
        return [group_norm(total, gain, beta, 0), total]

    yield Case(
        "SkipGroupNorm",
        [image, *affine, Input("B", 6), floats(6)],
        {"groups": 2, "activation": 0},
        2,
        skip_group_norm,
    )


def tanh_gelu(x):
    return x / 2 * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3)))


def fused_cases():
    x = activations(8)
    yield Case("Gelu", [x])
    yield Case("BiasGelu", [x, floats(8)])
    yield Case("FastGelu", [x])
    yield Case("FastGelu", [x, floats(8)])
    yield Case("QuickGelu", [x])
    yield Case("QuickGelu", [x], {"alpha": 1.0})
    yield Case("GatedAdd", [x, x, activations(1)])
    yield Case(
        "GemmFastGelu",
        [x, floats(8, 3), floats(3)],
        expected=lambda x, w, b: [tanh_gelu(x @ w + b)],
    )
    yield Case("BiasAdd", [x, floats(8), x], expected=lambda x, bias, skip: [x + bias + skip])
    yield Case("BiasDropout", [x, floats(8), x], expected=lambda x, bias, skip: [x + bias + skip])

    def split_gelu(x, bias):
        left, right = np.split(x + bias, 2, -1)
        return [left * right * np.float32(1 + np.vectorize(math.erf)(right / 2**0.5)) / 2]

    def bias_softmax(x, bias):
        return [np.exp(x + bias) / np.exp(x + bias).sum(-1, keepdims=True)]

    yield Case("BiasSplitGelu", [x, floats(8)], expected=split_gelu)
    yield Case(
        "BiasSoftmax", [x, Input("B", 1, 8)], {"axis": 2, "is_inner_broadcast": 1}, 1, bias_softmax
    )

    conv = [Input("B", 4, "S", 6), floats(6, 2, 3, 3), floats(6)]
    window = {"pads": [1] * 4, "group": 2}
    for name, listed in {
        "Relu": [],
        "Tanh": [],
        "Sigmoid": [],
        "LeakyRelu": [0.2],
        "Clip": [-1.0, 2.0],
        "HardSigmoid": [0.3, 0.4],
    }.items():
        yield Case(
            "FusedConv",
            conv,
            {**window, "activation": name} | ({"activation_params": listed} if listed else {}),
        )
    yield Case("FusedConv", [*conv, Input("B", 6, "S", 6)], {**window, "activation": "Relu"})
    yield Case(
        "NhwcConv",
        [Input("B", "S", 3, 4), floats(5, 1, 3, 4), floats(5)],
        expected=lambda x, w, b: [np.einsum("bswc,ohwc->bsho", x, w) + b],
    )
    yield Case(
        "NhwcFusedConv",
        [Input("B", "S", 3, 4), floats(5, 4, 1, 3)],
        {"activation": "Relu"},
        expected=lambda x, w: [np.einsum("bswc,ochw->bsho", x, w).clip(0)],
    )
    yield Case(
        "NhwcMaxPool", [codes(np.uint8, "B", 7, 6, 3)], {"kernel_shape": [3, 2], "strides": [2, 1]}
    )

    two = {"activation_alpha": 0.4, "activation_beta": 0.7}
    for name, parameters in {
        "Relu": {},
        "Softplus": {},
        "Softsign": {},
        "Elu": {"activation_alpha": 0.5},
        "LeakyRelu": {"activation_alpha": 0.1},
        "ThresholdedRelu": {"activation_alpha": 0.5},
        "HardSigmoid": two,
        "ScaledTanh": two,
        "ParametricSoftplus": two,
        "Selu": {"activation_alpha": 1.2, "activation_gamma": 0.9},
    }.items():
        how = {"activation": name, "transB": 1, "alpha": 0.5, "beta": 2.0, **parameters}
        yield Case("FusedGemm", [Input("B", 8), floats(3, 8), floats(3)], how)
    for flags in itertools.product((0, 1), repeat=4):
        how = dict(zip(("transA", "transB", "transBatchA", "transBatchB"), flags))
        yield Case("FusedMatMul", [Input(3, 3, 3, 3), Input(3, 3, 3, 3)], {**how, "alpha": 0.5})
    yield Case("TransposeMatMul", [x, Input("B", "L", 8)], {"transB": 1})
    yield Case("Trilu", [Input("B", "S", "L"), np.int64(1)], {"upper": 0})
    yield Case("Range", [np.int32(2), np.int32(9)])
    yield Case("ExpandDims", [x, np.int32(-2)])
    yield Case("GatherND", [x, np.int64([[1, 0], [0, 0]])])
    yield Case("GridSample", [Input(1, 2, 4, 5), Input(1, 3, 3, 2)], {"mode": "bilinear"})


def quantized_cases():
    for dtype, middle in ((np.uint8, 128), (np.int8, 0)):

        def how(scale, offset=0, dtype=dtype, middle=middle):
            return [np.float32(scale), dtype(middle + offset)]

        # These scales make no result fall on a tie, which sums in another order could break.
        x = [codes(dtype, "B", "S", 6), *how(0.02137, 3)]
        row, out = [integers(dtype, 6), *how(0.03391, -7)], how(0.04723, 5)
        yield Case("QLinearAdd", [*x, *row, *out])
        yield Case("QLinearMul", [*x, *row, *out])
        yield Case("QLinearLeakyRelu", [*x, *out], {"alpha": 0.2})
        yield Case("QLinearSigmoid", [*x, *how(0.00413, -120)])
        yield Case("QLinearConcat", [*out, *x, codes(dtype, "B", "S", 2), *row[1:]], {"axis": -1})
        condition = Input("B", 1, 6, make=lambda shape, _: floats(*shape) > 0)
        yield Case("QLinearWhere", [condition, *x, *row, *out])
        for opset in (11, 13):
            scores = [codes(dtype, "B", 3, 4), *x[1:], *how(1 / 256, -128)]
            yield Case("QLinearSoftmax", scores, {"axis": 1, "opset": opset})
            yield Case("QLinearSoftmax", scores, {"opset": opset})
        for last in (0, 1):
            image = [codes(dtype, "B", 5, 5, 5), *x[1:]]
            yield Case("QLinearGlobalAveragePool", [*image, *out], {"channels_last": last})
            window = {
                "kernel_shape": [3, 3],
                "pads": [1] * 4,
                "strides": [2, 2],
                "channels_last": last,
            }
            yield Case("QLinearAveragePool", [*image, *out], {**window, "count_include_pad": last})
            beyond = {"pads": [last] * 4, "strides": [3, 3], "ceil_mode": 1, "count_include_pad": 1}
            yield Case("QLinearAveragePool", [*image, *out], window | beyond, any_length=False)
        weights = [
            integers(np.int8, 4, 5, 3, 3, low=-60, high=60),
            scales(4) / 9,
            np.zeros(4, np.int8),
        ]
        yield Case(
            "QLinearConv",
            [*image, *weights, *out, integers(np.int16, 4).astype(np.int32) // 99],
            window,
            any_length=False,
        )
        for turned, result in itertools.product((0, 1), ([], out)):
            matrix = [
                integers(np.int8, *[(6, 4), (4, 6)][turned], low=-60, high=60),
                scales(4) / 2,
                np.zeros(4, np.int8),
            ]
            bias = integers(np.int32, 4, low=-999, high=999)
            yield Case(
                "QGemm",
                [codes(dtype, "B", 6), *x[1:], *matrix, bias, *result],
                {"transB": turned, "alpha": 0.75},
            )
        yield Case("QuantizeLinear", [activations(6), scales(6), integers(dtype, 6)], {"axis": 2})
        yield Case("DequantizeLinear", x)
        for each in ((), (4,)):
            w, zero = (
                integers(dtype, 6, 4, low=middle - 60, high=middle + 60),
                integers(dtype, *each, low=middle - 3, high=middle + 3),
            )
            yield Case("DynamicQuantizeMatMul", [activations(6), w, scales(*each), zero, floats(4)])
            a = codes(np.uint8, "B", "S", 6)
            yield Case(
                "MatMulIntegerToFloat",
                [a, w, scales(), scales(*each), np.uint8(99), zero, floats(4)],
            )

    def mean(x, scale, zero, out_scale, out_zero):
        return [np.uint8(np.rint(((x - np.float32(zero)) * scale).mean(2) / out_scale) + out_zero)]

    operands = [
        codes(np.uint8, "B", "S", 6),
        np.float32(0.02137),
        np.uint8(9),
        np.float32(0.04723),
        np.uint8(5),
    ]
    yield Case("QLinearReduceMean", operands, {"axes": [2], "keepdims": 0}, 1, mean)


def block_quantized_cases():
    for bits, depth, zeros in itertools.product((2, 4, 8), (64, 40), (None, "packed")):
        blocks = -(-depth // 16)
        packed = integers(np.uint8, 5 * -(-blocks * bits // 8)) if zeros else None
        weights = [integers(np.uint8, 5, blocks, 2 * bits), scales(5 * blocks), packed]
        yield Case(
            "MatMulNBits",
            [activations(depth), *weights],
            {"K": depth, "N": 5, "bits": bits, "block_size": 16},
        )
    how = {"K": 64, "N": 5, "block_size": 32, "accuracy_level": 1}
    weights = [activations(64), integers(np.uint8, 5, 2, 16), scales(5, 2)]
    yield Case("MatMulNBits", [*weights, floats(10) + 8, None, floats(5)], how)
    # ONNX Runtime 1.30 ignores packed zero points when there is a g_idx.
    yield Case(
        "MatMulNBits",
        [*weights, None, np.int32(RANDOM.permutation(64) // 32)],
        how,
    )
    for kind in (0, 1):
        how = {"K": 24, "N": 5, "block_size": 16, "quant_type": kind}
        yield Case("MatMulBnb4", [activations(24), integers(np.uint8, 60), scales(8) * 9], how)

    rows = codes(np.int64, "B", "S", low=-7, high=7)
    for dtype, zeros in itertools.product((ml_dtypes.int4, ml_dtypes.uint4), (False, True)):
        for shape, blocks, axes in (
            ((7, 40), (7, 3), (0, 1)),
            ((40, 7), (3, 7), (1, 0)),
            ((40, 3), (3, 3), (0, 0)),
        ):
            operands = [
                integers(dtype, *shape),
                rows,
                scales(*blocks),
                integers(dtype, *blocks) if zeros else None,
            ]
            yield Case(
                "GatherBlockQuantized",
                operands,
                {"block_size": 16, "gather_axis": axes[0], "quantize_axis": axes[1]},
            )
    for bits, zeros in itertools.product((4, 8), (False, True)):
        packed = integers(np.uint8, 7, -(-3 * bits // 8)) if zeros else None
        yield Case(
            "GatherBlockQuantized",
            [integers(np.uint8, 7, 6 * bits), rows, scales(7, 3), packed],
            {"block_size": 16, "bits": bits},
        )

    def eight_bit(*shape):
        return floats(*shape).astype(ml_dtypes.float8_e4m3fn)

    def block_product(x, w, scale):
        return [x @ (np.float32(w) * scale.repeat(4, 1)).T]

    def gemm(a, b, c, a_scale, b_scale):
        return [(np.float32(a) * a_scale) @ (np.float32(b) * b_scale).T + c]

    yield Case(
        "MatMulBlockQuantizedFp8Weight",
        [activations(8), eight_bit(3, 8), scales(3, 2)],
        {"block_size": 4},
        1,
        block_product,
    )
    operands = [
        Input("B", 8, make=lambda shape, _: eight_bit(*shape)),
        eight_bit(3, 8),
        floats(3),
        scales(),
        scales(),
    ]
    yield Case("GemmFloat8", operands, {"transB": 1, "beta": 1.0}, 1, gemm)


def expert_cases():
    tokens = [activations(32), Input("B*S", 4)]
    gated = {
        "activation_type": "swiglu",
        "swiglu_fusion": 1,
        "activation_alpha": 1.702,
        "activation_beta": 1.0,
        "swiglu_limit": 1.5,
    }
    for how in (
        {"activation_type": "relu"},
        {"activation_type": "gelu"},
        {"activation_type": "silu"},
        gated,
    ):
        width = 64 if how is gated else 32
        layers = [floats(4, width, 32) / 5, floats(4, width), floats(4, 32, 32) / 5, floats(4, 32)]
        for normalize in (0, 1):
            yield Case(
                "MoE", [*tokens, *layers], {**how, "k": 2, "normalize_routing_weights": normalize}
            )
    for bits, blocks in itertools.product((4, 8), ((), (2,))):
        layers = [
            x
            for n in (64, 32)
            for x in (
                integers(np.uint8, 4, n, 4 * bits),
                scales(4, n, *blocks) / (bits - 3) ** 2,
                floats(4, n),
            )
        ]
        how = {**gated, "k": 2, "normalize_routing_weights": 1, "expert_weight_bits": bits}
        yield Case("QMoE", [*tokens, *layers], how | ({"block_size": 16} if blocks else {}))


def recurrent_cases():
    def fractions(*axes, sign=1):
        return Input(*axes, make=lambda shape, _: sign * scales(*shape) * 9)

    heads = [activations(16), fractions("B", "S", 8), activations(6), Input("B", 2, 4, 3)]
    decay, rate = fractions("B", "S", 2, sign=-1), fractions("B", "S", 2)
    for rule, gates in {"linear": [], "gated": [decay], "gated_delta": [decay, rate]}.items():
        how = {"q_num_heads": 4, "kv_num_heads": 2, "update_rule": rule}
        yield Case("LinearAttention", [*heads, *gates], how, 2, any_length=False)
    yield Case(
        "LinearAttentionGate", [activations(4), floats(4), -scales(4), activations(4)], {}, 2
    )
    conv = [Input("B", 4, "S"), floats(4, 1, 3)]
    yield Case("CausalConvWithState", conv, {}, 2)
    yield Case(
        "CausalConvWithState",
        [*conv, floats(4), Input("B", 4, 4)],
        {"activation": "silu", "dilation": 2},
        2,
    )
    for direction, each in (("forward", ()), ("reverse", (12,)), ("bidirectional", ())):
        count = 2 if direction == "bidirectional" else 1
        w, r = (integers(np.int8, count, n, 12, low=-60, high=60) for n in (5, 3))
        how = [
            x for _ in "wr" for x in (scales(count, *each) / 3, np.zeros((count, *each), np.int8))
        ]
        operands = [
            Input("S", 1, 5),
            w,
            r,
            floats(count, 24),
            None,
            Input(count, 1, 3),
            None,
            None,
            *how,
        ]
        yield Case(
            "DynamicQuantizeLSTM",
            operands,
            {"hidden_size": 3, "direction": direction},
            3,
            any_length=False,
        )


def experimental_cases():
    def case(op, operands, expected=None, **attributes):
        return Case(op, operands, attributes, 1, expected, "", 7)

    image = [Input("B", 3, "L", 6)]
    yield case("Affine", image, alpha=2.0, beta=-1.0)
    yield case("Scale", image, scale=0.3)
    yield case("ScaledTanh", image, alpha=2.0, beta=0.6)
    yield case("ParametricSoftplus", image, alpha=2.0, beta=0.6)
    yield case("ThresholdedRelu", image, alpha=0.4)
    yield case("ImageScaler", image, scale=0.5, bias=[1.0, -2.0, 3.0])
    yield case("Crop", image, border=[1, 0, 2, 1])
    yield case("Crop", image, border=[2, 1, 0, 0], scale=[2, 3])
    for across, variance in itertools.product((0, 1), (0, 1)):
        yield case(
            "MeanVarianceNormalization", image, across_channels=across, normalize_variance=variance
        )
    yield case("DynamicSlice", [*image, np.int64([1, -3]), np.int64([3, 99]), np.int64([1, 2])])
    yield case(
        "ConstantFill",
        image,
        lambda x: [np.full((*x.shape, 2), 1.5, np.float32)],
        value=1.5,
        extra_shape=[2],
    )
    yield case(
        "ConstantFill",
        [np.int64([2, 3])],
        lambda x: [np.zeros(x, np.int64)],
        input_as_shape=1,
        dtype=7,
    )
    yield case(
        "GivenTensorFill", [], lambda: [np.float32([[1], [2]])], values=[1.0, 2.0], shape=[2, 1]
    )


FAMILIES = [
    attention_cases,
    multi_head_cases,
    grouped_attention_cases,
    position_cases,
    norm_cases,
    fused_cases,
    quantized_cases,
    block_quantized_cases,
    expert_cases,
    recurrent_cases,
    experimental_cases,
]
