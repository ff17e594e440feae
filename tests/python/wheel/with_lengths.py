"""Run by test_install.py, with the installed wheel: with_lengths.py cpu|cuda CASE [MODEL...].

Each case runs a real architecture on many lengths beside ONNX Runtime.
"""

import sys
import unittest
from pathlib import Path

import netlap
import numpy as np
import onnxruntime
import torch
import transformers

sys.path.append(str(Path(__file__).resolve().parents[3] / "bench"))
from sequence_exports import (
    cache_names,
    export_ctc,
    export_detector,
    export_language_model,
    seeded_detector,
)

device, case, *paths = sys.argv[1:]
random = np.random.default_rng(0)
raises = unittest.TestCase().assertRaisesRegex
torch.manual_seed(0)


def open_both(path, **options):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    def peer(inputs):
        return dict(
            zip([output.name for output in session.get_outputs()], session.run(None, inputs))
        )

    return netlap.Model(path, **{"device": device, "tune": False} | options), peer


def expect_close(found, expected):
    assert found.shape == expected.shape
    assert np.linalg.norm(found - expected) <= 2e-5 * np.linalg.norm(expected)


def compare(model, peer, calls, most_plans):
    for inputs in calls:
        found = model.run(inputs)
        for name, expected in peer(inputs).items():
            expect_close(found[name], expected)
    assert model.plans_made <= most_plans, model.plans_made


def minilm(path):
    def sentences(length):
        ids = random.integers(1000, 20000, (2, length))
        mask = np.arange(length) < [[length], [length // 2]]
        return {"input_ids": ids, "attention_mask": mask * 1, "token_type_ids": ids % 2}

    model, peer = open_both(path)
    compare(model, peer, map(sentences, range(32, 16, -1)), 4)


def wav2vec2():
    for norm in ("group", "layer"):
        config = transformers.Wav2Vec2Config(
            hidden_size=32,
            num_hidden_layers=2,
            num_attention_heads=2,
            intermediate_size=64,
            conv_dim=[16] * 7,
            feat_extract_norm=norm,
            do_stable_layer_norm=norm == "layer",
        )
        path = export_ctc(transformers.Wav2Vec2ForCTC(config), Path("wav2vec2.onnx"))
        lengths = random.integers(8200, 16000, 20)
        calls = [{"input_values": random.standard_normal((2, n), np.float32)} for n in lengths]
        compare(*open_both(path, lengths="varying"), calls, 3)


def language_models():
    """The caches stay on the device, and grow beyond their first capacity."""
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "vocab_size": 100, "eos_token_id": 1}
    gpt2 = transformers.GPT2Config(n_head=2, bos_token_id=1, **sizes)
    llama = transformers.LlamaConfig(num_attention_heads=4, num_key_value_heads=2, **sizes)
    for config, width in ((gpt2, 16), (llama, 8)):
        module = transformers.AutoModelForCausalLM.from_config(config)
        path = export_language_model(module, Path("decoder.onnx"))
        model, peer = open_both(path, lengths="varying")
        names = dict(zip(cache_names("present", 2), cache_names("past_key_values", 2)))
        past = {name: np.zeros((2, 2, 0, width), np.float32) for name in names.values()}
        for output, name in names.items():
            model.hold(name, past[name])
            model.carry(output, name)
        done = 0
        for count in (240, 3, *[1] * 30):
            inputs = {
                "input_ids": random.integers(0, 100, (2, count)),
                "attention_mask": np.ones((2, done + count), np.int64),
                "position_ids": np.tile(np.arange(done, done + count), (2, 1)),
            }
            expected = peer(inputs | past)
            expect_close(model.step(inputs, "logits")["logits"], expected["logits"])
            past = {name: expected[output] for output, name in names.items()}
            done += count
        for name, cache in past.items():
            expect_close(model.held(name).numpy(), cache)
        assert model.plans_made <= 5, model.plans_made


def whisper(encoder_path, path):
    """The published merged decoder, fed by the encoder and by its own first step."""
    encoder, encoder_peer = open_both(encoder_path)
    decoder, peer = open_both(path, device=encoder, lengths="varying")
    features = {"input_features": random.uniform(-1, 1, (1, 80, 3000)).astype(np.float32)}
    hidden = encoder.step(features, keep="last_hidden_state")["last_hidden_state"]
    assert hidden.shape == (1, 1500, 384)
    assert np.abs(hidden.numpy() - encoder_peer(features)["last_hidden_state"]).mean() < 1e-4

    own, cross = (cache_names("past_key_values", 4, side) for side in ("decoder.", "encoder."))
    present = {name: name.replace("past_key_values", "present") for name in own + cross}
    state = {name: np.zeros((1, 6, 0, 64), np.float32) for name in present}
    for name, value in state.items():
        decoder.hold(name, value)
    for name in own:
        decoder.carry(present[name], name)
    decoder.hold("encoder_hidden_states", hidden)
    state["encoder_hidden_states"] = hidden.numpy()
    ids = [50258, 50259, 50359, 50363]
    for step in range(12):
        inputs = {"input_ids": np.array([ids]), "use_cache_branch": np.array([step > 0])}
        fresh = [] if step else cross
        found = decoder.step(inputs, "logits", keep=[present[name] for name in fresh])
        expected = peer(inputs | state)
        expect_close(found["logits"], expected["logits"])
        for name in fresh:
            decoder.hold(name, found[present[name]])
        state |= {name: expected[present[name]] for name in own + fresh}
        ids = [expected["logits"][0, -1].argmax()]
    assert decoder.plans_made == 2

    decoder.release("encoder_hidden_states")
    with raises(netlap.InputError, '"encoder_hidden_states" is missing'):
        decoder.run(inputs)
    with raises(netlap.InputError, 'no output "scores"'):
        decoder.step(inputs, "scores")
    with raises(netlap.InputError, "auto, varying or exact"):
        netlap.Model(path, lengths="any")


def detector():
    module = seeded_detector(num_classes=4, min_size=96, max_size=160, box_score_thresh=0.2)
    model, peer = open_both(export_detector(module, Path("detector.onnx")))
    plans = []
    for size in [(100, 120)] * 4 + [(90, 150)]:
        inputs = {"image": random.random((3, *size), np.float32)}
        found, expected = model.run(inputs), peer(inputs)
        assert len(expected["scores"]) > 3
        np.testing.assert_allclose(found["scores"], expected["scores"], rtol=1e-4)
        # Boxes whose scores are nearly equal may swap places.
        distances = np.abs(found["boxes"][:, None] - expected["boxes"]).max(2)
        assert distances.min(0).max() < 0.01
        plans.append(model.plans_made)
    # The first call may guess the numbers of boxes wrongly, once.
    assert plans[0] <= 2 and np.diff(plans).tolist() == [0, 0, 0, 1], plans


def piper(path):
    """Its output's length depends on data, and on random numbers."""

    def sentence(length, *scales):
        ids = np.arange(length) % 2 * (np.arange(length) + 14)
        return {"input": [ids], "input_lengths": [length], "scales": np.float32(scales)}

    model, peer = open_both(path, lengths="varying", seed=1)
    exact, _ = open_both(path, lengths="exact", seed=1)
    sizes = set()
    for _ in range(4):
        found, expected = (m.run(sentence(9, 0.667, 1, 2))["output"] for m in (model, exact))
        np.testing.assert_allclose(found, expected, atol=1e-3)
        sizes.add(found.size)
    assert len(sizes) > 1
    for length in (11, 13):
        inputs = sentence(length, 0, 1, 0)
        np.testing.assert_allclose(model.run(inputs)["output"], peer(inputs)["output"], atol=1e-3)


globals()[case](*paths)
print("ok")
