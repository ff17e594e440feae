"""Small networks as ONNX Runtime's optimisers and quantisers leave them, against ONNX Runtime."""

import functools
import json
import warnings

import networks
import numpy as np
import onnx
import onnxruntime as ort
import pytest
import torch
from contrib_cases import floats, tables
from onnx import numpy_helper
from onnx_cases import runtime_outputs, unpassed, verify_on, write_case
from onnxruntime import quantization
from onnxruntime.transformers import optimizer
from torch import nn


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))
        self.branch = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=2), nn.LeakyReLU(0.2))
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 8, 1), nn.Sigmoid())
        self.head = nn.Sequential(nn.AvgPool2d(2), nn.Flatten(), nn.Linear(64, 9), nn.ReLU())

    def forward(self, x):
        x = self.stem(x)
        return self.head(torch.cat([x + self.branch(x), x * self.gate(x)], 1))


class EarlyBert(nn.Module):
    """Attention as the exports of BERT's time spell it, which is the form that the tools fuse."""

    names = ("input_ids", "token_type_ids", "attention_mask")

    def __init__(self):
        super().__init__()
        self.words, self.places, self.kinds = (nn.Embedding(50, 32) for _ in range(3))
        self.query, self.key, self.value, self.out = (nn.Linear(32, 32) for _ in range(4))
        self.first, self.last = nn.LayerNorm(32), nn.LayerNorm(32)
        self.register_buffer("positions", torch.arange(50)[None])

    def forward(self, words, kinds, mask):
        places = self.places(self.positions[:, : words.shape[1]])
        x = self.first(self.words(words) + self.kinds(kinds) + places)
        q, k, v = (f(x) for f in (self.query, self.key, self.value))
        q, k, v = (h.view(*h.shape[:2], 2, 16).permute(0, 2, 1, 3) for h in (q, k, v))
        scores = q @ k.transpose(2, 3) / 4 + (1 - mask[:, None, None].float()) * -10000
        heads = (scores.softmax(-1) @ v).permute(0, 2, 1, 3)
        return self.last(self.out(heads.reshape(*heads.shape[:2], 32)) + x)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """Gives a network's file and its inputs."""

    @functools.cache
    def make(name):
        torch.manual_seed(0)
        if name == "classifier":
            case = networks.Case(Classifier().eval(), [torch.randn(2, 3, 8, 8)])
        elif name == "early_bert":
            words, mask = networks.tokens_and_mask(50, 10)
            case = networks.Case(EarlyBert().eval(), [words, words % 2, mask])
        else:
            case = networks.make(name, False)
            case.model.model.config._attn_implementation = "eager"  # the form that the tools match
        path = tmp_path_factory.mktemp(name) / "model.onnx"
        names = list(getattr(case.model, "names", ["x"]))
        axes = {
            n: {0: "batch"} | ({1: "length"} if x.dim() == 2 else {})
            for n, x in zip(names, case.inputs)
        }
        opset = 20 if name == "bert" else 14  # the 4-bit quantiser cannot convert older ones
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            options = {"input_names": names, "dynamic_axes": axes, "opset_version": opset}
            torch.onnx.export(case.model, tuple(case.inputs), path, dynamo=False, **options)
        return path, dict(zip(names, (x.numpy() for x in case.inputs)))

    return make


def fuse(kind):
    def tool(source, target, _):
        optimizer.optimize_model(str(source), kind, 2, 32, opt_level=0).save_model_to_file(
            str(target)
        )

    return tool


def save_optimised(source, target, _):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(target)
    ort.InferenceSession(source, options)


def quantize_operators(source, target, inputs):
    class Reader(quantization.CalibrationDataReader):
        batches = iter([inputs])

        def get_next(self):
            return next(self.batches, None)

    kinds = {"activation_type": quantization.QuantType.QUInt8, "reduce_range": True}
    quantization.quantize_static(
        source, target, Reader(), quantization.QuantFormat.QOperator, per_channel=True, **kinds
    )


def quantize_dynamically(source, target, _):
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(source, target, reduce_range=True, extra_options=options)


def quantize_to_4_bits(form):
    def tool(source, target, _):
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        options = {"quant_format": form, "op_types_to_quantize": ("MatMul", "Gather")}
        if form == quantization.QuantFormat.QDQ:
            options.pop("op_types_to_quantize")
        quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=16, **options)
        quantizer.process()
        onnx.save(quantizer.model.model, target)

    return tool


# The network, the tools in their order, and an operator that they must have written.
RECIPES = {
    "bert": ("bert", [fuse("bert")], "SkipLayerNormalization"),
    "early_bert": ("early_bert", [fuse("bert")], "Attention"),
    "quantised_attention": ("early_bert", [fuse("bert"), quantize_dynamically], "QAttention"),
    "gpt2": ("gpt2", [fuse("gpt2")], "FastGelu"),
    "vit": ("vit", [fuse("vit")], "BiasGelu"),
    "whisper_encoder": ("whisper_encoder", [fuse("bart")], "SkipLayerNormalization"),
    "whisper_decoder": ("whisper_decoder", [fuse("bart")], "SkipLayerNormalization"),
    "saved_bert": ("bert", [save_optimised], "FusedMatMul"),
    "saved_classifier": ("classifier", [save_optimised], "FusedConv"),
    "qoperator": ("classifier", [quantize_operators], "QLinearAdd"),
    "dynamic": (
        "bert",
        [fuse("bert"), quantize_dynamically, save_optimised],
        "DynamicQuantizeMatMul",
    ),
    "nbits": ("bert", [quantize_to_4_bits(quantization.QuantFormat.QOperator)], "MatMulNBits"),
    "int4": ("bert", [quantize_to_4_bits(quantization.QuantFormat.QDQ)], "DequantizeLinear"),
}


def test_files_from_the_tools_give_what_onnx_runtime_does(exported, tmp_path, device):
    folders = []
    for name, (network, tools, operator) in RECIPES.items():
        path, inputs = exported(network)
        for step, tool in enumerate(tools):
            tool(path, path := tmp_path / f"{name}_{step}.onnx", inputs)
        model = onnx.load(path)
        assert operator in {node.op_type for node in model.graph.node}, name
        given = [
            inputs[x.name].astype(
                onnx.helper.tensor_dtype_to_np_dtype(x.type.tensor_type.elem_type)
            )
            for x in model.graph.input
        ]
        shorter = [x[:1, :6] if x.ndim == 2 else x[:1] for x in given]
        data_sets = [(x, runtime_outputs(model, x)) for x in (given, shorter)]
        folders.append(write_case(tmp_path / name, model, data_sets))
    assert not unpassed(verify_on(device, folders, "--atol", "1e-4"))


def genai_decoder():
    """One layer, with the names and the operators of onnxruntime-genai's builder."""
    model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 14, "com.microsoft": 1]>
    decoder (int64[batch, new] input_ids, int64[batch, total] attention_mask,
             float[batch, 2, past, 16] "past_key_values.0.key",
             float[batch, 2, past, 16] "past_key_values.0.value")
        => (float[batch, new, 50] logits, float[batch, 2, total, 16] "present.0.key",
            float[batch, 2, total, 16] "present.0.value")
        <int64[1] one = {1}, int64 second = {1}> {
      lengths = ReduceSum(attention_mask, one)
      lasts = Sub(lengths, one)
      seqlens = Cast<to = 6>(lasts)
      shape = Shape(attention_mask)
      size = Gather(shape, second)
      total_length = Cast<to = 6>(size)
      x = Gather(words, input_ids)
      normed = SimplifiedLayerNormalization(x, gain)
      qkv = MatMul(normed, w_qkv)
      heads, "present.0.key", "present.0.value" = com.microsoft.GroupQueryAttention
          <num_heads = 4, kv_num_heads = 2, do_rotary = 1>
          (qkv, "", "", "past_key_values.0.key", "past_key_values.0.value",
           seqlens, total_length, cos, sin)
      mixed = MatMul(heads, w_out)
      y = com.microsoft.SkipSimplifiedLayerNormalization(x, mixed, gain)
      logits = MatMul(y, w_head)
    }""")
    shapes = {
        "words": (50, 64),
        "gain": (64,),
        "w_qkv": (64, 128),
        "w_out": (64, 64),
        "w_head": (64, 50),
    }
    weights = {name: floats(*shape) / 2 for name, shape in shapes.items()}
    weights["cos"], weights["sin"] = tables(8)
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    return model


def test_a_genai_decoder_generates_with_fused_attention_and_few_plans(netlap, tmp_path, device):
    model = genai_decoder()
    onnx.save(model, tmp_path / "model.onnx")
    prompt = [7, 3, 41, 9, 12]
    new, expected, caches = prompt, [], [np.zeros((1, 2, 0, 16), np.float32)] * 2
    for total in range(5, 25):
        logits, *caches = runtime_outputs(
            model, [np.int64([new]), np.ones((1, total), np.int64), *caches]
        )
        expected += (new := [int(logits[0, -1].argmax())])
    done = netlap(
        *("profile", tmp_path, "--decode", 20, "-i", f"input_ids={[prompt]}", "--device", device),
        *("--tune", "off", "--warmup", 0, "--duration", 0, "--json", "-"),
    )
    decoding = json.loads(done.stdout)["decode"]
    assert decoding["tokens"] == expected
    assert decoding["plans"] <= 3
    sizes = ["--dim", "new=1", "--dim", "past=8", "--dim", "total=9"]
    assert "= Attention(" in netlap("inspect", tmp_path / "model.onnx", "--graph", *sizes).stdout
