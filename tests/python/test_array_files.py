"""Data sets of arrays: every way to store them gives the same run, and large ones stay on disk."""

import gzip
import json
import os
import struct
import subprocess
import sys

import numpy as np
import onnx
import pytest
from conftest import PROGRAM
from safetensors.numpy import save_file

WIDTH = 1024
LARGE = 40_000  # samples, or 164 MB
MEASURE = """import resource, subprocess, sys
subprocess.check_call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)"""


def save_folder(path, **arrays):
    path.mkdir()
    for name, array in arrays.items():
        np.save(path / name, array)


SAVERS = {
    "stored.npz": np.savez,
    "compressed.npz": np.savez_compressed,
    "fortran.npz": lambda path, x, target: np.savez(path, x=np.asfortranarray(x), target=target),
    "big-endian.npz": lambda path, x, target: np.savez(path, x.astype(">f4"), target),
    "data.safetensors": lambda path, **arrays: save_file(arrays, path),
    "folder": save_folder,
}


@pytest.fixture
def model(tmp_path):
    """Its loss with --loss l1 is the mean of |x - target|."""
    text = """<ir_version: 10, opset_import: ["": 18]>
        m (float[n, w] x) => (float[n, w] y) <float[1] scale = {1}> { y = Mul(x, scale) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def losses_and_peak(model, data, *flags):
    """The peak is measured from a small parent, since a child starts with its parent's."""
    command = [PROGRAM, "train", model, "--data", data, "--device", "cpu", "--no-shuffle"]
    done = subprocess.run(
        [sys.executable, "-Sc", MEASURE, *command, "--lr", "0", "--json", "-", *flags],
        capture_output=True,
        text=True,
        env={**os.environ, "TMPDIR": str(model.parent)},
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["losses"], 1024 * int(done.stderr.split()[-1])


def numbered(samples):
    """Each element differs from its neighbours along both axes, and the whole compresses fast."""
    return (np.arange(samples, dtype="f4")[:, None] % 251) * (np.arange(WIDTH, dtype="f4") % 3)


@pytest.mark.parametrize("samples", [1000, LARGE])
@pytest.mark.parametrize("name", SAVERS)
def test_memory_does_not_grow_with_the_arrays(model, tmp_path, name, samples):
    x = numbered(samples)
    target = np.tile(np.arange(WIDTH, dtype="u1") % 7, (samples, 1))
    SAVERS[name](tmp_path / name, x=x, target=target)
    losses, peak = losses_and_peak(model, tmp_path / name, "--loss", "l1", "--batch", "500")
    expected = np.abs(x - target).reshape(-1, 500 * WIDTH).mean(1, dtype="f8")
    assert losses == pytest.approx(expected, rel=1e-4)
    assert peak < LARGE * WIDTH * 4
    assert not list(tmp_path.glob("netlap-*"))


def test_a_single_array_is_the_input(model, tmp_path):
    np.save(tmp_path / "samples.npy", numbered(8))
    losses, _ = losses_and_peak(model, tmp_path / "samples.npy", "--loss", "mse", "--target", "x")
    assert losses == [0]


@pytest.mark.parametrize("zipped", [False, True])
def test_memory_does_not_grow_with_idx_files(tmp_path, zipped):
    count = 200_000
    files = {
        "train-images-idx3-ubyte": struct.pack(">4I", 0x803, count, 28, 28) + bytes(count * 784),
        "train-labels-idx1-ubyte": struct.pack(">2I", 0x801, count) + bytes(count),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(gzip.compress(content, 1) if zipped else content)
    text = """<ir_version: 10, opset_import: ["": 18]>
        m (float[n, 784] x) => (float[n, 784] y) <float[1] scale = {1}> { y = Mul(x, scale) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    losses, peak = losses_and_peak(tmp_path / "model.onnx", tmp_path, "--steps", "1")
    assert losses == pytest.approx([np.log(784)])
    assert peak < count * 784 / 2


def test_a_large_archive_is_checked_and_says_where_it_unpacks(netlap, model, tmp_path):
    x = np.zeros((20_000, WIDTH), "f4")
    np.savez_compressed(tmp_path / "packed.npz", x=x)
    np.savez(tmp_path / "stored.npz", x=x)
    with (tmp_path / "stored.npz").open("r+b") as file:
        file.seek(x.nbytes // 2)
        file.write(b"damage")
    command = ["train", model, "--loss", "mse", "--target", "x", "--device", "cpu", "--data"]
    assert "fails its checksum" in netlap(*command, tmp_path / "stored.npz", status=2).stderr
    nowhere = {**os.environ, "TMPDIR": str(tmp_path / "nowhere")}
    said = netlap(*command, tmp_path / "packed.npz", status=2, env=nowhere).stderr
    assert "nowhere: No such file or directory; set TMPDIR" in said
