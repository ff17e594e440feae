"""`netlap transcribe` with small models whose words are known: subtitles, folders and bad input."""

import ctypes.util
import json
import shutil

import numpy as np
import onnx
import pytest
import transformers as hf
from onnx import numpy_helper
from onnx_cases import parse
from test_audio import write_wave
from transformers.convert_slow_tokenizer import bytes_to_unicode

pytestmark = pytest.mark.skipif(
    not ctypes.util.find_library("sndfile"), reason="libsndfile is not installed"
)

END, START, NO_TIMESTAMPS = 256, 257, 258  # the tokens before them are bytes
AWKWARD = " <i>Tom & Jerry</i> -->\n\n語"


def at(seconds):
    return NO_TIMESTAMPS + 1 + round(seconds * 50)


def noise(path, seconds):
    samples = np.random.default_rng(0).uniform(-0.5, 0.5, (round(seconds * 16000), 1))
    return write_wave(path, samples, 16000)


def whisper(folder, script, batch="batch"):
    """An English-only Whisper that says the same about every window."""
    (folder / "onnx").mkdir(parents=True)
    encoder = f"""encoder (float[{batch},80,3000] input_features) => (float[{batch},1,1] hidden)
        {{ hidden = ReduceMax<axes=[1,2]>(input_features) }}"""
    onnx.save(parse(encoder, 17), folder / "onnx/encoder_model.onnx")
    decoder = parse("""
        decoder (int64[b,n] input_ids, float[b,1,1] encoder_hidden_states) => (float[b,n,v] logits)
        <int64 one = {1}> {
            shape = Shape(input_ids)
            ones = Expand(one, shape)
            positions = CumSum<exclusive=1>(ones, one)
            scores = Gather(script, positions)
            logits = Add(scores, encoder_hidden_states)
        }""")
    scores = 30 * np.eye(at(30) + 1, dtype=np.float32)[[*script, END]]
    decoder.graph.initializer.append(numpy_helper.from_array(scores, "script"))
    onnx.save(decoder, folder / "onnx/decoder_model.onnx")
    tokens = {"decoder_start_token_id": START, "eos_token_id": END}
    for name, content in {
        "config": {"num_mel_bins": 80, "max_target_positions": 448},
        "generation_config": {**tokens, "no_timestamps_token_id": NO_TIMESTAMPS},
        "vocab": {character: byte for byte, character in bytes_to_unicode().items()},
    }.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


@pytest.fixture
def transcribe(netlap, tmp_path):
    def run(*words, status=0):
        return netlap("transcribe", *words, "--device", "cpu", status=status, cwd=tmp_path)

    return run


@pytest.fixture
def hello(tmp_path):
    """Without timestamps, the first scores are not used: the prompt goes on."""
    return whisper(tmp_path / "hello", [0, *b" Hello"])


def test_subtitles_keep_their_text_as_text(transcribe, tmp_path):
    script = [at(0.5), *AWKWARD.encode(), at(2), at(3), *b" cut \xe8\xaa", at(29)]
    folder = whisper(tmp_path / "model", script)
    clip = noise(tmp_path / "clip.wav", 4.25)
    done = transcribe(folder, clip, "--srt", "a.srt", "--vtt", "a.vtt", "--json", "a.json")
    assert json.loads((tmp_path / "a.json").read_text())["transcripts"] == [AWKWARD[1:] + " cut �"]
    assert done.stdout.count("\n") == 1
    assert (tmp_path / "a.vtt").read_text() == (
        "WEBVTT\n\n00:00:00.500 --> 00:00:02.000\n&lt;i&gt;Tom &amp; Jerry&lt;/i&gt; --&gt;  語\n\n"
        "00:00:03.000 --> 00:00:04.250\ncut �\n\n"
    )
    assert (tmp_path / "a.srt").read_text() == (
        "1\n00:00:00,500 --> 00:00:02,000\n<i>Tom & Jerry</i> ->  語\n\n"
        "2\n00:00:03,000 --> 00:00:04,250\ncut �\n\n"
    )


def starts(done):
    return [segment["start"] for segment in json.loads(done.stdout)["files"][0]["segments"]]


def test_the_next_window_starts_where_the_last_whole_phrase_ended(transcribe, tmp_path):
    folder = whisper(tmp_path / "model", [at(1), *b" whole", at(20), at(21), *b" cut off"])
    done = transcribe(folder, noise(tmp_path / "clip.wav", 65), "--json", "-")
    assert starts(done) == [1, 21, 41, 61]
    assert "cut" not in done.stdout


@pytest.mark.parametrize("batch", ["batch", 2])
def test_chunks_are_cut_at_pauses_and_silence_is_skipped(transcribe, tmp_path, batch):
    folder = whisper(tmp_path / "model", [at(0), *b" word", at(5)], batch)
    samples = np.random.default_rng(0).uniform(-0.5, 0.5, (100 * 16000, 1))
    samples[23 * 16000 : 23 * 16000 + 5600] = samples[44 * 16000 : 77 * 16000] = 0
    clip = write_wave(tmp_path / "clip.wav", samples, 16000)
    cuts = starts(transcribe(folder, clip, "--chunked", "--json", "-"))
    assert cuts == pytest.approx([0, 23.2, 76.9], abs=0.2)


def test_a_bad_file_among_good_ones(transcribe, hello, tmp_path):
    names = ["a b=é,\n.wav", "bad.wav", "empty.wav", "gone.wav", "short.wav", "silent.wav"]
    noise(tmp_path / names[0], 1)
    (tmp_path / "bad.wav").write_text("no sound at all")
    noise(tmp_path / "empty.wav", 0)
    noise(tmp_path / "short.wav", 0.001)
    write_wave(tmp_path / "silent.wav", np.zeros((16000, 2)), 8000)
    done = transcribe(hello, *names, "--json", "all.json", status=2)
    result = json.loads((tmp_path / "all.json").read_text())
    assert result["transcripts"] == ["Hello", None, None, None, "Hello", ""]
    assert [file["file"] for file in result["files"]] == names
    assert all(result["files"][i]["error"] in done.stderr for i in (1, 2, 3))
    assert done.stdout.splitlines()[1:] == ["short.wav: Hello", "silent.wav: "]


def test_several_recordings_get_a_folder_of_subtitles(transcribe, tmp_path):
    folder = whisper(tmp_path / "model", [at(0), *b" word", at(1)])
    clips = [noise(tmp_path / name, 1) for name in ("a.wav", "b.1.wav")]
    assert "needs a folder" in transcribe(folder, *clips, "--srt", "all.srt", status=2).stderr
    twin = shutil.copy(clips[0], folder / "a.wav")
    assert "would both be" in transcribe(folder, *clips, twin, "--srt", "out/", status=2).stderr
    transcribe(folder, clips[0], "--srt", clips[0], status=2)
    assert clips[0].read_bytes() == twin.read_bytes()
    transcribe(folder, *clips, "--srt", "out/", "--vtt", "out/")
    written = sorted(path.name for path in (tmp_path / "out").iterdir())
    assert written == ["a.srt", "a.vtt", "b.1.srt", "b.1.vtt"]


def test_a_model_is_found_however_it_is_named(transcribe, hello, tmp_path):
    clip = noise(tmp_path / "clip.wav", 1)
    for path in (hello / "onnx", hello / "onnx/decoder_model.onnx"):
        assert transcribe(path, clip).stdout == "Hello\n"
    other = whisper(tmp_path / "other", [0, *b" Other"])
    variant = shutil.copy(other / "onnx/decoder_model.onnx", hello / "onnx/decoder_model_int8.onnx")
    assert transcribe(hello, clip).stdout == "Hello\n"
    assert transcribe(variant, clip).stdout == "Other\n"
    for path in (other / "onnx").iterdir():
        path.rename(other / path.name)
    vocabulary = json.loads((other / "vocab.json").read_text())
    (other / "vocab.json").unlink()
    (other / "tokenizer.json").write_text("\ufeff" + json.dumps({"model": {"vocab": vocabulary}}))
    assert transcribe(other, clip).stdout == "Other\n"


def test_what_is_missing_or_impossible_is_named(transcribe, hello, tmp_path):
    clip = noise(tmp_path / "clip.wav", 1)
    for path in [path for path in hello.rglob("*") if path.is_file()]:
        content = path.read_bytes()
        path.write_text("version https://git-lfs.github.com/spec/v1\n")
        assert "LFS" in transcribe(hello, clip, status=2).stderr
        path.unlink()
        assert path.name in transcribe(hello, clip, status=2).stderr
        path.write_bytes(content)
    assert "only English" in transcribe(hello, clip, "--language", "de", status=2).stderr
    assert transcribe(hello, clip, "--language", "en").stdout == "Hello\n"
    assert "no .onnx file" in transcribe(tmp_path, clip, status=2).stderr


@pytest.mark.parametrize("shape", ["batch,samples", "1,96000"])
def test_a_ctc_model_loses_no_frame_between_windows(transcribe, tmp_path, shape):
    """The model hears each frame's class in the level of its 320 samples."""
    model = parse(f"""ctc (float[{shape}] input_values) => (float[b,frames,4] logits)
        <int64[3] framed = {{0,-1,320}}, float[4] levels = {{0,0.1,0.2,0.3}},
         int64[1] last = {{2}}> {{
            frames = Reshape(input_values, framed)
            level = ReduceMean(frames, last)
            difference = Sub(level, levels)
            distance = Abs(difference)
            logits = Neg(distance)
        }}""")
    onnx.save(model, tmp_path / "model.onnx")
    (tmp_path / "vocab.json").write_text('{"<pad>": 0, "|": 1, "A": 2, "É": 3}')
    (tmp_path / "preprocessor_config.json").write_text('{"do_normalize": false}')
    classes = np.random.default_rng(0).integers(0, 4, 4000)
    classes[2000:2100], classes[1999], classes[2100] = 0, 1, 2
    clip = write_wave(tmp_path / "clip.wav", np.repeat(classes / 10, 320)[:, None], 16000)
    file = json.loads(transcribe(tmp_path, clip, "--json", "-").stdout)["files"][0]
    assert file["text"] == hf.Wav2Vec2CTCTokenizer(tmp_path / "vocab.json").decode(classes)
    assert " ".join(s["text"] for s in file["segments"]).split() == file["text"].split()
    assert 42 in [segment["start"] for segment in file["segments"]]
    assert "only Whisper" in transcribe(tmp_path, clip, "--translate", status=2).stderr
