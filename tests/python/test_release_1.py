"""What release 1 stored, and the commands written against it, keep working."""

import json
import re
import shutil

import numpy as np
import onnx
import pytest
from conftest import ROOT

RELEASE = ROOT / "tests" / "release_1"
QUICK = ["--warmup", "0", "--duration", "0.01"]


def weights_of(path):
    return {t.name: onnx.numpy_helper.to_array(t) for t in onnx.load(path).graph.initializer}


def fields_of(value, path=""):
    """The path of each field of a JSON value. The items of a list share theirs."""
    if isinstance(value, list):
        return {field for item in value for field in fields_of(item, path + "[]")}
    if not isinstance(value, dict):
        return {path}
    return {path}.union(*(fields_of(item, f"{path}.{key}") for key, item in value.items()))


def test_a_checkpoint_resumes_to_the_same_weights(netlap, tmp_path):
    shutil.copytree(RELEASE / "checkpoint", tmp_path / "checkpoint")
    recipe = ["--optimizer", "adam", "--lr", "0.01", "--batch", "4", "--deterministic"]
    done = netlap(
        *("train", RELEASE / "model.onnx", "--data", RELEASE / "data.npz", "--device", "cpu"),
        *(*recipe, "--steps", "6", "--checkpoint", tmp_path / "checkpoint", "--resume"),
        *("-o", tmp_path / "trained.onnx"),
    )
    assert "step 3" in done.stdout + done.stderr
    actual, expected = weights_of(tmp_path / "trained.onnx"), weights_of(RELEASE / "trained.onnx")
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(actual[name], value, rtol=1e-4, atol=1e-6, err_msg=name)


def test_a_capture_replays_and_agrees(netlap, device):
    done = netlap("replay", RELEASE / "capture", "--device", device, "--json", "-", *QUICK)
    assert json.loads(done.stdout)["agrees"]


@pytest.mark.parametrize("name", ["profile.json", "gpu-profile.json"])
def test_a_profile_opens_whole(netlap, tmp_path, name):
    stored = json.loads((RELEASE / name).read_text())
    options = ["--json", "-", "--html", tmp_path / "page.html", "--trace", tmp_path / "trace.json"]
    again = json.loads(netlap("profile", RELEASE / name, *options).stdout)
    assert fields_of(stored) <= fields_of(again)
    for field in ("model", "device", "step_ms", "peak_bytes", "inputs", "timeline"):
        assert again[field] == stored[field]
    for field in ("name", "ms", "engine", "kernels", "inputs", "engine_choice", "region_choice"):
        assert [op[field] for op in again["ops"]] == [op[field] for op in stored["ops"]]
    netlap("compare", RELEASE / name, RELEASE / name, "--fail-if-slower", "1")


def test_a_new_profile_has_every_released_field(netlap):
    options = ["--batch", "4", "--device", "cpu", "--json", "-", *QUICK]
    fresh = json.loads(netlap("profile", RELEASE / "model.onnx", *options).stdout)
    stored = json.loads((RELEASE / "profile.json").read_text())
    assert {f for f in fields_of(stored) - fields_of(fresh) if ".findings" not in f} == set()


def test_saved_choices_are_followed(netlap, tmp_path):
    """Every CPU has the baseline engine, and takes it only when told to."""
    saved = (RELEASE / "choices.json").read_text().replace("eigen-avx512", "eigen-baseline")
    (tmp_path / "choices.json").write_text(saved)
    options = ["--batch", "4", "--device", "cpu", "--choices", tmp_path / "choices.json", *QUICK]
    done = netlap("profile", RELEASE / "model.onnx", "--json", "-", *options)
    made = {op["engine_choice"]["key"]: op["engine"] for op in json.loads(done.stdout)["ops"]}
    for choice in json.loads(saved)["choices"]:
        assert made[choice["work"]] == "eigen-baseline"


@pytest.mark.parametrize(
    "line", (RELEASE / "flags.txt").read_text().splitlines(), ids=lambda s: s.split()[0]
)
def test_a_command_keeps_its_options(netlap, line):
    command, *options = line.split()
    assert set(options) <= set(re.findall(r"--[a-z0-9-]+", netlap(command, "--help").stdout))
