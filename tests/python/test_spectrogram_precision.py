"""Spectrogram front ends stay accurate under a 16-bit precision, however they are written."""

from itertools import product

import numpy as np
import pytest
from onnx import numpy_helper
from onnx_cases import parse, runtime_outputs, unpassed, verify_on, write_case

RANDOM = np.random.default_rng(0)
FRAME, HOP, BINS, BANDS, SAMPLES = 32, 16, 17, 5, 128

# From `audio` [1, samples] to `re` and `im`, each [1, frames, bins].
PARTS = "re = Gather<axis=3>(z, first)  im = Gather<axis=3>(z, second)"
FRAMES = "raw = Gather<axis=1>(audio, framing)  frames = Mul(raw, window)"
TRANSFORMS = {
    "stft": f"s = Unsqueeze(audio, last)  z = STFT(s, hop, window)  {PARTS}",
    "dft": f"{FRAMES}  s = Unsqueeze(frames, last)  z = DFT<axis=2, onesided=1>(s)  {PARTS}",
    "matmul": f"{FRAMES}  re = MatMul(frames, cosines)  im = MatMul(frames, sines)",
    "conv": f"""s = Unsqueeze(audio, channel)  e = Conv<pads=[1,0]>(s, emphasis)
        c = Conv<strides=[{HOP}]>(e, basis)  t = Transpose<perm=[0,2,1]>(c)
        re, im = Split<axis=2, num_outputs=2>(t)""",
}
# On to `p`.
SQUARES = "a = Mul(re, re)  b = Pow(im, two)"
POWERS = {
    "power": f"{SQUARES}  p = Add(a, b)",
    "magnitude": f"{SQUARES}  q = Add(a, b)  p = Sqrt(q)",
    "norm": """a = Unsqueeze(re, last)  b = Unsqueeze(im, last)  q = Concat<axis=3>(a, b)
        n = ReduceL2<keepdims=0>(q, last)  p = Pow(n, two)""",
}
MEL = "m = MatMul(p, bank)"
COMPRESSIONS = {
    "log": f"{MEL}  f = Add(m, tiny)  y = Log(f)",
    "decibels": f"{MEL}  f = Clip(m, tiny)  l = Log(f)  y = Mul(l, to_decibels)",
    "root": f"{MEL}  y = Pow(m, tenth)",
    "no bank": "f = Max(p, tiny)  y = Log(f)",
}


def front_end(text):
    angles = 2 * np.pi * np.outer(np.arange(FRAME), np.arange(BINS)) / FRAME
    window = np.hanning(FRAME)
    waves = np.concatenate([np.cos(angles), np.sin(angles)], 1)
    floats = {
        "window": window,
        "cosines": waves[:, :BINS],
        "sines": waves[:, BINS:],
        "basis": (waves.T * window)[:, None],
        "emphasis": [[[-0.97, 1]]],
        "bank": np.maximum(1 - abs(np.arange(BINS)[:, None] - 3 * np.arange(BANDS) - 2) / 3, 0),
        "two": 2,
        "tenth": 0.1,
        "tiny": 1e-14,
        "to_decibels": 10 / np.log(10),
    }
    integers = {"first": 0, "second": 1, "hop": HOP, "last": [-1], "channel": [1]}
    integers["framing"] = np.arange(0, SAMPLES - FRAME + 1, HOP)[:, None] + np.arange(FRAME)
    model = parse(f"g (float[1,{SAMPLES}] audio) => (float[] y) {{ {text} }}")
    for kind, named in ((np.float32, floats), (np.int64, integers)):
        for name, value in named.items():
            model.graph.initializer.append(numpy_helper.from_array(np.array(value, kind), name))
    return model


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_front_ends_keep_quiet_and_loud_audio(precision, device, tmp_path):
    # A tone 40 dB above its noise: nearly silent, at full scale, and as 16-bit integers have it.
    sound = np.sin(0.7 * np.arange(SAMPLES)) + 0.01 * RANDOM.standard_normal((1, SAMPLES))
    clips = [np.float32(level * sound) for level in (1e-4, 1, 3e4)]
    folders = []
    for names in product(TRANSFORMS, POWERS, COMPRESSIONS):
        steps = (table[name] for table, name in zip((TRANSFORMS, POWERS, COMPRESSIONS), names))
        model = front_end("  ".join(steps))
        data_sets = [([clip], runtime_outputs(model, [clip])) for clip in clips]
        folders.append(write_case(tmp_path / "_".join(names), model, data_sets))
    assert not unpassed(verify_on(device, folders, "--precision", precision, "--atol", "2e-3"))


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_a_spectrum_divided_by_its_own_magnitude(precision, device, tmp_path):
    sound = np.sin(0.7 * np.arange(SAMPLES)) + 0.01 * RANDOM.standard_normal((1, SAMPLES))
    clips = [np.float32(level * sound) for level in (1e-4, 1)]
    whitenings = {
        "division": "r = Sqrt(f)  y = Div(re, r)",
        "power": "minus = Constant<value=float{-0.5}>()  r = Pow(f, minus)  y = Mul(re, r)",
    }
    folders = []
    for transform, power, whitening in product(TRANSFORMS, ("power", "norm"), whitenings):
        steps = (TRANSFORMS[transform], POWERS[power], "f = Add(p, tiny)", whitenings[whitening])
        model = front_end("  ".join(steps))
        data_sets = [([clip], runtime_outputs(model, [clip])) for clip in clips]
        folders.append(write_case(tmp_path / f"{transform}_{power}_{whitening}", model, data_sets))
    assert not unpassed(verify_on(device, folders, "--precision", precision, "--atol", "2e-3"))
