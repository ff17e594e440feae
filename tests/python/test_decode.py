"""`profile --decode` on each of the forms that Optimum exports, and the cost of new shapes."""

import json

import numpy as np
import onnx
import pytest
import torch
from onnx import helper
from onnx_cases import parse
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

HEADS, SIZE, VOCABULARY, COUNT = 2, 8, 50, 20
WIDTH = HEADS * SIZE
GIVEN = torch.tensor([[7, 3, 41, 9, 12]])


def heads(x):
    return x.reshape(x.shape[0], -1, HEADS, SIZE).transpose(1, 2)


def attend(x, keys, values, visible):
    scores = (heads(x) @ keys.transpose(2, 3)).masked_fill(~visible, -1e9)
    return (scores.softmax(-1) @ values).transpose(1, 2).flatten(2)


class Decoder(nn.Module):
    """One layer, which takes and gives tensors by Optimum's names."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.tokens, self.positions = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(64, WIDTH)
        self.maps = nn.ModuleDict({name: nn.Linear(WIDTH, WIDTH) for name in ("key", "value")})
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def cached(self, inputs, outputs, prefix, x):
        """The keys and values: those of the past, if there are any, and then those of `x`."""
        for name, linear in self.maps.items():
            parts = [inputs.get(f"past_key_values.0.{prefix}{name}")]
            parts.append(None if x is None else heads(4 * linear(x)))
            whole = torch.cat([part for part in parts if part is not None], 2)
            if x is not None:
                outputs[f"present.0.{prefix}{name}"] = whole
            yield whole

    def forward(self, inputs):
        outputs = {}
        has_encoder = "encoder_attention_mask" in inputs
        positions = inputs["cache_position"][None] if has_encoder else inputs["position_ids"]
        x = self.tokens(inputs["input_ids"]) + self.positions(positions)
        keys, values = self.cached(inputs, outputs, "decoder." if has_encoder else "", x)
        visible = torch.arange(keys.shape[2]) <= positions[:, None, :, None]
        if not has_encoder:
            visible = visible & (inputs["attention_mask"][:, None, None] == 1)
        x = x + attend(x, keys, values, visible)
        if has_encoder:
            source = self.cached(inputs, outputs, "encoder.", inputs.get("encoder_hidden_states"))
            x = x + attend(x, *source, inputs["encoder_attention_mask"][:, None, None] == 1)
        return {"logits": self.head(x), **outputs}


DECODER = Decoder()


class ByPosition(nn.Module):
    def __init__(self, function, names):
        super().__init__()
        self.decoder, self.function, self.names = DECODER, function, names

    def forward(self, *values):
        return tuple(self.function(dict(zip(self.names, values))).values())


def export(path, inputs, function=DECODER):
    def axes(name):
        return {0: "n"} if name == "cache_position" else {0: "batch", 1 + ("past" in name): name}

    torch.onnx.export(
        *(ByPosition(function, list(inputs)), tuple(inputs.values()), path),
        **{"input_names": list(inputs), "output_names": list(function(inputs)), "dynamo": False},
        dynamic_axes={name: axes(name) for name in inputs},
    )


def encode(inputs):
    mask = inputs["attention_mask"][:, :, None]
    return {"last_hidden_state": DECODER.tokens(inputs["input_ids"]) * mask}


def inputs_for(tokens, has_encoder, past=0):
    positions = torch.arange(past, past + tokens.shape[1])
    prefixes = {"decoder.": past, "encoder.": GIVEN.shape[1]} if has_encoder else {"": past}
    inputs = {"input_ids": tokens}
    if has_encoder:
        inputs |= {"cache_position": positions, "encoder_attention_mask": torch.ones_like(GIVEN)}
        inputs |= {} if past else {"encoder_hidden_states": DECODER.tokens(GIVEN).detach()}
    else:
        mask = torch.ones(1, past + tokens.shape[1], dtype=torch.int64)
        inputs |= {"position_ids": positions[None], "attention_mask": mask}
    for prefix, length in prefixes.items() if past else ():
        for name in DECODER.maps:
            inputs[f"past_key_values.0.{prefix}{name}"] = torch.zeros(1, HEADS, length, SIZE)
    return inputs


def merge(folder):
    """One If over both decoders. An output that the second lacks is empty, as Optimum has it."""
    models = [onnx.load(folder / f"decoder{kind}_model.onnx") for kind in ("", "_with_past")]
    inputs = {i.name: i for model in models for i in model.graph.input}
    outputs = list(models[0].graph.output)
    branches = []
    for prefix, model in zip("ab", models):
        graph = onnx.compose.add_prefix_graph(model.graph, prefix, rename_inputs=False)
        made = {output.name for output in graph.output}
        empty = onnx.numpy_helper.from_array(np.zeros((0, HEADS, 1, SIZE), np.float32))
        names = [prefix + output.name for output in outputs]
        nodes = [helper.make_node("Constant", [], [n], value=empty) for n in names if n not in made]
        results = map(helper.make_empty_tensor_value_info, names)
        branches.append(
            helper.make_graph([*graph.node, *nodes], prefix, [], results, graph.initializer)
        )
    flag = helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1])
    node = helper.make_node(
        *("If", [flag.name], [output.name for output in outputs]),
        **{"else_branch": branches[0], "then_branch": branches[1]},
    )
    graph = helper.make_graph([node], "merged", [*inputs.values(), flag], outputs)
    merged = helper.make_model(graph, opset_imports=models[0].opset_import, ir_version=9)
    onnx.save(merged, folder / "decoder_model_merged.onnx")


@pytest.mark.parametrize(
    ("has_encoder", "form"),
    [(False, "single"), (False, "uncached"), (False, "merged"), (True, "apart"), (True, "merged")],
)
def test_the_tokens_are_those_of_the_whole_sequence(netlap, tmp_path, device, has_encoder, form):
    first = "model" if form == "uncached" else "decoder_model"
    later = "model" if form == "single" else "decoder_with_past_model"
    if form != "single":
        export(tmp_path / f"{first}.onnx", inputs_for(GIVEN, has_encoder))
    if form != "uncached":
        export(tmp_path / f"{later}.onnx", inputs_for(GIVEN[:, :2], has_encoder, past=3))
    if form == "merged":
        merge(tmp_path)
    if has_encoder:
        source = {"input_ids": GIVEN, "attention_mask": torch.ones_like(GIVEN)}
        export(tmp_path / "encoder_model.onnx", source, encode)
        (tmp_path / "config.json").write_text('{"decoder_start_token_id": 2}')

    tokens = torch.tensor([[2]]) if has_encoder else GIVEN
    for _ in range(COUNT):
        logits = DECODER(inputs_for(tokens, has_encoder))["logits"]
        tokens = torch.cat([tokens, logits[:, -1:].argmax(2)], 1)
    expected = tokens[0, -COUNT:].tolist()
    assert len(set(expected)) > 5

    saved = tmp_path / "saved.json"
    printed = netlap(
        *("profile", tmp_path, "--decode", COUNT, "-i", f"input_ids={GIVEN.tolist()}"),
        *("--device", device, "--warmup", 0, "--duration", 0, "--json", saved),
    ).stdout
    record = json.loads(saved.read_text())
    assert record["decode"]["tokens"] == expected
    assert len(record["decode"]["token_ms"]["samples"]) == COUNT - 1
    assert any(op["op"] == "MatMul" for op in record["ops"])
    assert "First token" in printed and "First token" in netlap("profile", saved).stdout


def test_what_is_no_decoder_is_refused(netlap, tmp_path):
    def refusal(inputs):
        graph = f"g ({inputs}) => (int64[b,n] logits) {{ logits = Identity(input_ids) }}"
        onnx.save(parse(graph), tmp_path / "model.onnx")
        return netlap("profile", tmp_path, "--decode", 2, "--device", "cpu", status=2).stderr

    assert '"pixels"' in refusal("int64[b,n] input_ids, float[1] pixels")
    assert '"present.0.key"' in refusal('int64[b,n] input_ids, float[b,p] "past_key_values.0.key"')
    assert "[batch, tokens, vocabulary]" in refusal("int64[b,n] input_ids")


def test_a_profile_says_what_a_new_length_costs(netlap, tmp_path):
    def new_shapes(graph, *options):
        onnx.save(parse(graph), tmp_path / "model.onnx")
        command = ["profile", tmp_path / "model.onnx", "--warmup", 0, "--duration", 0, *options]
        return json.loads(netlap(*command, "--json", "-").stdout).get("new_shapes", [])

    both = "g (float[b,n,3] x, float[b,n,3] y) => (float[b,n,3] z) { z = Add(x, y) }"
    shapes = new_shapes(both, "--dim", "n=100")
    assert [shape["input"]["shape"] for shape in shapes] == [[1, 99, 3], [1, 98, 3]]
    assert [shape["compile_seconds"] > 0 for shape in shapes] == [True, False]
    assert new_shapes(both, "--dim", "n=100", "--new-shapes", 0) == []
    assert new_shapes("g (float[b,3] x) => (float[b,3] z) { z = Relu(x) }") == []
    even = "g (float[1,n] x) => (float[m,2] z) <int64[2] s = {-1,2}> { z = Reshape(x, s) }"
    assert new_shapes(even, "--dim", "n=100") == []
