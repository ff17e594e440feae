"""`netlap transcribe` with the published Whisper-tiny, against transformers' greedy text."""

import ctypes.util
import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf
from huggingface_hub import snapshot_download
from test_audio import encoded, read_wave, write_wave

CLIPS = sorted(Path("/usr/share/pocketsphinx/test/data").glob("*/*.wav"))

pytestmark = [
    pytest.mark.skipif(not CLIPS, reason="the package pocketsphinx-testdata is not installed"),
    pytest.mark.skipif(
        not ctypes.util.find_library("sndfile"), reason="libsndfile is not installed"
    ),
]


@pytest.fixture(scope="module")
def export(from_hub):
    wanted = ["*.json", "onnx/encoder_model.onnx", "onnx/decoder_model_merged.onnx"]
    return from_hub(snapshot_download, "Xenova/whisper-tiny", allow_patterns=wanted)


@pytest.fixture(scope="module")
def reference(from_hub):
    """The text and the segments that transformers gives."""
    processor = from_hub(hf.WhisperProcessor.from_pretrained, "openai/whisper-tiny")
    model = from_hub(hf.WhisperForConditionalGeneration.from_pretrained, "openai/whisper-tiny")

    def text_of(tokens):
        return processor.decode(tokens, skip_special_tokens=True).strip()

    def run(samples, **options):
        whole = {"truncation": False, "padding": "longest"} if len(samples) > 480000 else {}
        features = processor(samples, sampling_rate=16000, return_tensors="pt", **whole)
        with torch.no_grad():
            result = model.generate(features.input_features, return_segments=True, **options)
        segments = [
            {"start": float(s["start"]), "end": float(s["end"]), "text": text_of(s["tokens"])}
            for s in result["segments"][0]
        ]
        return text_of(result["sequences"][0]), segments

    # On a busy machine, PyTorch's threads spend most of a token's time waiting for each other.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield run
    torch.set_num_threads(threads)


@pytest.fixture
def transcribe(netlap, export):
    def run(*words, device="cpu"):
        done = netlap("transcribe", export, *words, "--device", device, "--json", "-")
        assert "times real time" in done.stderr
        return json.loads(done.stdout)

    return run


@pytest.fixture(scope="module")
def clip_texts(reference):
    assert len(CLIPS) >= 10
    return [reference(read_wave(clip))[0] for clip in CLIPS]


@pytest.fixture(scope="module")
def minutes(reference, tmp_path_factory):
    """A recording of over two minutes, with its text and segments."""
    random = np.random.default_rng(0)
    order = np.concatenate([random.permutation(len(CLIPS)) for _ in range(3)])
    parts = [np.pad(read_wave(CLIPS[i]), (0, random.integers(4000, 24000))) for i in order]
    samples = np.concatenate(parts)
    assert len(samples) > 120 * 16000
    path = write_wave(tmp_path_factory.mktemp("audio") / "minutes.wav", samples[:, None], 16000)
    return path, *reference(samples, return_timestamps=True)


def test_clips_in_batches(transcribe, clip_texts, device):
    result = transcribe(*CLIPS, device=device)
    assert result["transcripts"] == clip_texts
    assert {file["language"] for file in result["files"]} == {"en"}


def test_a_few_minutes_beside_a_clip(transcribe, minutes, clip_texts, device):
    path, text, segments = minutes
    result = transcribe(path, CLIPS[0], device=device)
    assert result["transcripts"] == [text, clip_texts[0]]
    actual = result["files"][0]["segments"]
    assert [s["text"] for s in actual] == [s["text"] for s in segments]
    for key in ("start", "end"):
        expected = np.minimum([s[key] for s in segments], result["files"][0]["seconds"])
        np.testing.assert_allclose([s[key] for s in actual], expected, atol=1e-3)


def test_a_language_is_followed_and_a_clip_gets_timestamps(transcribe, reference):
    text, segments = reference(read_wave(CLIPS[1]), language="de", return_timestamps=True)
    file = transcribe(CLIPS[1], "--language", "DE", "--timestamps")["files"][0]
    assert (file["language"], file["text"]) == ("de", text)
    assert [s["start"] for s in file["segments"]] == pytest.approx([s["start"] for s in segments])


def test_noise_has_no_words(transcribe, tmp_path):
    """transformers gives this a no-speech probability of 0.97 and a log-probability of -2."""
    hiss = np.random.default_rng(0).normal(0, 0.003, (480000, 1))
    assert transcribe(write_wave(tmp_path / "hiss.wav", hiss, 16000))["transcripts"] == [""]


def test_other_rates_and_formats_say_the_same(transcribe, clip_texts, tmp_path):
    samples = read_wave(CLIPS[-1])
    length = len(samples) * 44100 // 16000
    faster = np.fft.irfft(np.fft.rfft(samples), length) * length / len(samples)
    stereo = write_wave(tmp_path / "stereo.wav", np.stack([1.2 * faster, 0.8 * faster], 1), 44100)
    encoded(tmp_path / "clip.flac", samples)
    assert transcribe(stereo, tmp_path / "clip.flac")["transcripts"] == 2 * [clip_texts[-1]]
