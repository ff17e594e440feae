"""Audio files as inputs, and transcripts, against transformers and closed forms."""

import ctypes
import json
import wave
from pathlib import Path

import numpy as np
import onnx
import pytest
import transformers as hf

SPEECH = Path("/usr/share/pocketsphinx/test/data/cards/001.wav")


def write_wave(path, samples, rate, width=2):
    """`samples` is [frames, channels]."""
    words = np.round(samples * 2 ** (8 * width - 1)).astype("<i4")
    with wave.open(str(path), "wb") as file:
        file.setparams((samples.shape[1], width, rate, 0, "NONE", ""))
        file.writeframes(words.reshape(-1, 1).view(np.uint8)[:, :width].tobytes())
    return path


def read_wave(path):
    with wave.open(str(path)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), "<i2") / np.float32(32768)


def identity(folder, shape):
    text = f'<ir_version: 8, opset_import: ["": 17]> g (float[{shape}] x) => (float[{shape}] y)'
    onnx.save(onnx.parser.parse_model(text + "{ y = Identity(x) }"), folder / "model.onnx")
    return folder / "model.onnx"


@pytest.fixture
def heard(netlap, tmp_path):
    """What a model whose input has this shape is given for a file."""

    def run(path, shape="batch,samples"):
        model = identity(tmp_path, shape)
        netlap("run", model, "-i", path, "-o", tmp_path / "y.npz", "--device", "cpu")
        return np.load(tmp_path / "y.npz")["y"]

    return run


def test_a_waveform_is_normalised_as_transformers_does(heard):
    extract = hf.Wav2Vec2FeatureExtractor(return_attention_mask=True)
    samples = read_wave(SPEECH)
    expected = extract(samples, sampling_rate=16000).input_values
    np.testing.assert_allclose(heard(SPEECH), expected, atol=1e-5)
    for length in (4000, 40000):
        fixed = {"padding": "max_length", "truncation": True, "max_length": length}
        expected = extract(samples, sampling_rate=16000, **fixed).input_values
        np.testing.assert_allclose(heard(SPEECH, f"1,1,{length}")[0], expected, atol=1e-5)


@pytest.mark.parametrize("bands", [80, 128])
def test_whisper_gets_its_spectrogram(heard, bands):
    expected = hf.WhisperFeatureExtractor(bands)(read_wave(SPEECH), sampling_rate=16000)
    np.testing.assert_allclose(heard(SPEECH, f"1,{bands},3000"), expected.input_features, atol=1e-4)


@pytest.mark.parametrize(("rate", "width", "wanted"), [(44100, 3, 16000), (8000, 2, 22050)])
def test_any_rate_and_channel_count_give_the_same_sound(heard, tmp_path, rate, width, wanted):
    def tone(hertz, rate):
        return 0.4 * np.sin(2 * np.pi * hertz * np.arange(rate) / rate)

    config = {"sampling_rate": wanted, "do_normalize": False}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(config))
    too_high = tone(8100, rate) if rate > wanted else 0  # must be removed, not folded down
    stereo = np.stack([tone(440, rate) + too_high, tone(3500, rate)], axis=1)
    actual = heard(write_wave(tmp_path / "ein Tön.WAV", stereo, rate, width))[0]
    expected = (tone(440, wanted) + tone(3500, wanted)) / 2
    np.testing.assert_allclose(actual[300:-300], expected[300:-300], atol=1e-4)


def test_a_waveform_is_written_at_the_rate_that_the_model_states(netlap, tmp_path):
    model, out = identity(tmp_path, "1,1,1,n"), tmp_path / "out.WAV"

    def written(*options):
        said = netlap("run", model, "-i", "x=0,0.5,-1,1,-3", "-o", out, *options).stderr
        assert read_wave(out).tolist() == [0, 0.5, -1, 32767 / 32768, -1]
        assert "1 of the 5 samples" in said
        with wave.open(str(out)) as file:
            return file.getframerate(), "--sample-rate" in said

    assert written() == (16000, True)
    (tmp_path / "config.json").write_text('{"sampling_rate": 24000}')
    assert written() == (24000, False)
    (tmp_path / "model.onnx.json").write_text('{"audio": {"sample_rate": 22050}}')
    assert written() == (22050, False)
    assert written("--sample-rate", 8000) == (8000, False)
    refused = netlap("run", identity(tmp_path, "2,5"), "-o", out, status=2)
    assert "needs one waveform" in refused.stderr


def test_bad_audio_is_refused_with_the_cause(netlap, tmp_path):
    model = identity(tmp_path, "1,samples")
    path = tmp_path / "clip.wav"

    def refusal():
        return netlap("run", model, "-i", path, "--device", "cpu", status=2).stderr

    assert "clip.wav" in refusal()
    for content, cause in [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
        (SPEECH.read_bytes()[:30], "cannot read"),
        (SPEECH.read_bytes()[:44], "cut short"),
        (SPEECH.read_bytes()[:40] + bytes(4), "no sound"),
    ]:
        path.write_bytes(content)
        assert cause in refusal()
    write_wave(path, np.zeros((10, 1)), rate=1)
    assert "sample rate" in refusal()
    write_wave(path, np.zeros((10, 1)), rate=16000)
    identity(tmp_path, "1,3,8,8")
    assert "[batch, samples]" in refusal()


FORMATS = {
    **{"wav": 0x10002, "big-endian.wav": 0x20010002, "extensible.wav": 0x130006, "aiff": 0x20002},
    **{"au": 0x30002, "sph": 0x70002, "w64": 0xB0002, "caf": 0x180002, "rf64": 0x220002},
    **{"flac": 0x170002, "ogg": 0x200060, "opus": 0x200064, "mp3": 0x230082},
}
TIME = np.arange(48000) / 16000
CHIRP = (0.5 * np.sin(2 * np.pi * (200 + 300 * TIME) * TIME)).astype(np.float32)


def encoded(path, samples=CHIRP):
    """Writes 16 kHz with libsndfile, in the format that the name ends in."""
    library = ctypes.CDLL("libsndfile.so.1")
    library.sf_open.restype = ctypes.c_void_p
    info = (ctypes.c_int * 8)(0, 0, 16000, 1, FORMATS[path.name.partition(".")[2]])
    file = ctypes.c_void_p(library.sf_open(bytes(path), 0x20, info))
    assert file, "this libsndfile cannot write the format"
    library.sf_writef_float(file, samples.ctypes, ctypes.c_int64(len(samples)))
    library.sf_close(file)
    (path.parent / "preprocessor_config.json").write_text('{"do_normalize": false}')
    return path.read_bytes()


@pytest.mark.parametrize("kind", FORMATS)
def test_a_cut_file_is_refused(netlap, heard, tmp_path, kind):
    path = tmp_path / f"clip.{kind}"
    whole = encoded(path)
    assert np.std(heard(path)[0] - CHIRP) < 0.05
    for kept in (len(whole) * 2 // 3, len(whole) - 20):
        path.write_bytes(whole[:kept])
        said = netlap("run", tmp_path / "model.onnx", "-i", path, status=2).stderr
        assert "cut short" in said and path.name in said


@pytest.mark.parametrize("size", [0xFFFFFFFF, 0x7FFFF000, 96044])
def test_a_wave_file_that_does_not_know_its_size_is_read_whole(heard, tmp_path, size):
    whole = encoded(tmp_path / "clip.wav")
    (tmp_path / "clip.wav").write_bytes(whole[:40] + size.to_bytes(4, "little") + whole[44:])
    np.testing.assert_allclose(heard(tmp_path / "clip.wav")[0], CHIRP, atol=1e-4)


@pytest.mark.parametrize("size", [0, 16000])
def test_a_wave_file_that_understates_its_size_is_refused(netlap, heard, tmp_path, size):
    path = tmp_path / "clip.wav"
    whole = encoded(path)
    for after in (b"LIST" + (400).to_bytes(4, "little") + b"INFO" * 100, bytes(999), b"ID3\3" * 99):
        path.write_bytes(whole + after)
        np.testing.assert_allclose(heard(path)[0], CHIRP, atol=1e-4)
    sizes = [(36 + size).to_bytes(4, "little"), size.to_bytes(4, "little")]
    path.write_bytes(whole[:4] + sizes[0] + whole[8:40] + sizes[1] + whole[44:])
    said = netlap("run", tmp_path / "model.onnx", "-i", path, status=2).stderr
    assert f"states {size} bytes of sound, but {len(whole) - 44} follow" in said


@pytest.mark.parametrize("quiet_first", [False, True])
def test_an_mp3_without_a_xing_header_is_read_to_its_end(netlap, heard, tmp_path, quiet_first):
    """A length guessed from the first frame's bit rate is far too short or far too long."""
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 8000).astype(np.float32)
    parts = [np.zeros(16000, np.float32), noise]
    path = tmp_path / "clip.mp3"
    whole = encoded(path, np.concatenate(parts if quiet_first else parts[::-1]))
    expected = heard(path)[0]
    assert len(expected) == 24000
    bare = whole[whole.index(whole[:2], whole.index(b"LAME") + 36) :]
    delay = 1105  # of LAME and the decoder, which only the header tells of
    for tag in (b"", b"TAG".ljust(128, b"\0")):
        path.write_bytes(bare + tag)
        np.testing.assert_allclose(heard(path)[0][delay : delay + 24000], expected, atol=1e-5)
    path.write_bytes(bare[:-10])
    assert "cut short" in netlap("run", tmp_path / "model.onnx", "-i", path, status=2).stderr


def test_joined_files_are_read_whole_or_refused(netlap, heard, tmp_path):
    for path in (tmp_path / "clip.mp3", tmp_path / "clip.ogg"):
        path.write_bytes(2 * encoded(path))
    assert heard(tmp_path / "clip.mp3").size >= 2 * len(CHIRP)
    assert "several Ogg" in netlap("run", tmp_path / "model.onnx", "-i", path, status=2).stderr


def test_transcripts_are_those_of_transformers(netlap, tmp_path):
    tokens = ["A", "|", "é", "'", "<unk>", "<pad>"]
    vocabulary = tmp_path / "vocab.json"
    vocabulary.write_text(json.dumps({token: i for i, token in enumerate(tokens)}))
    scores = np.random.default_rng(0).random((2, 60, len(tokens)), dtype=np.float32)
    expected = hf.Wav2Vec2CTCTokenizer(vocabulary).batch_decode(scores.argmax(2))
    vocabulary.write_text("\ufeff" + vocabulary.read_text().replace(",", ",\r\n"))
    np.save(tmp_path / "x.npy", scores)
    command = ["run", identity(tmp_path, "2,60,6"), "-i", tmp_path / "x.npy", "--device", "cpu"]
    printed = netlap(*command, "--vocab", vocabulary).stdout
    assert all(text in printed for text in expected)

    for content, cause in [
        ('{"A": 0, "B": 0}', "both have class 0"),
        ('{"A": -1}', "out of range"),
        ('{"A": "B"}', "not a vocabulary"),
        ("[]", "no tokens"),
        ('{"A": 6}', "7 classes"),
    ]:
        vocabulary.write_text(content)
        assert cause in netlap(*command, "--vocab", vocabulary, status=2).stderr
