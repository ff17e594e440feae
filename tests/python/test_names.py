"""Names from a model stay text in all that netlap prints and writes, and still work as names."""

import csv
import json
import re
import subprocess
import unicodedata
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.numpy
import tiny_models
from conftest import PROGRAM
from onnx import helper, numpy_helper

QUICK = ["--warmup", 0, "--duration", 0]
PLAIN = "größe 日本"
NAME = (
    f"=1+1 {PLAIN} \"a=b\", 'c' $(touch made) `touch made` {{}} %n ../../up \\ */ ]]> "
    "</td></title><img src=x onerror=f()> [link](https://example.com) | "
    "\x1b[2J\x1b]0;title\x07\x9b\x7f\u202e\ufffe\r\nnetlap: forged"
)
X, WEIGHT, Y, AXIS, NODE = (f"{NAME} {part}" for part in ["x", "w", "y", "axis", "node"])
RANDOM = np.random.default_rng(0)
INPUT = RANDOM.normal(size=(4, 64)).astype(np.float32)
MATRIX = RANDOM.normal(size=(64, 64)).astype(np.float32)


def assert_inert(text):
    """Nothing that a terminal would act on, and no line that the name began."""
    assert not [c for c in text if unicodedata.category(c) in ("Cc", "Cf") and c != "\n"]
    assert not re.search("^netlap: forged", text, re.MULTILINE)


@pytest.fixture
def folder(tmp_path):
    """Deep enough that a file named after "../../up" would land inside tmp_path."""
    (folder := tmp_path / "a" / "b").mkdir(parents=True)
    node = helper.make_node("MatMul", [X, WEIGHT], [Y], name=NODE)
    weights = [numpy_helper.from_array(MATRIX, WEIGHT)]
    inputs = {X: ("f4", [AXIS, 64])}
    tiny_models.save_model(folder / "mö del.onnx", [node], inputs, {Y: "f4"}, weights)
    np.save(folder / "x.npy", INPUT)
    return folder


@pytest.fixture
def run(netlap, folder, tmp_path, device):
    """Runs a command on that model, and checks its streams and that it makes only `files`."""

    def run(command, *options, files=(), status=0):
        before = set(tmp_path.rglob("*"))
        done = netlap(
            command, "mö del.onnx", "--device", device, *options, cwd=folder, status=status
        )
        assert_inert(done.stdout + done.stderr)
        assert set(tmp_path.rglob("*")) - before == {folder / name for name in files}
        return done

    return run


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    "command",
    [
        ["profile"],
        ["profile", "--train", "--loss", "mse"],
        ["compare", "--precision", "fp32,fp16", "--rtol", 1e-9],
        ["sweep", "--over", f"{AXIS}=1,2"],
    ],
    ids=["profile", "training", "compare", "sweep"],
)
def test_reports(run, folder, command):
    kinds = ["html", "markdown", "csv", "json"] + ["svg"] * (command[0] == "sweep")
    outputs = [word for kind in kinds for word in (f"--{kind}", kind)]
    run(*command, *QUICK, "--tune", "off", *outputs, files=kinds)
    written = {kind: (folder / kind).read_bytes().decode() for kind in kinds}
    for kind, text in written.items():
        assert_inert(text.replace("\r\n", "\n") if kind == "csv" else text)
        assert PLAIN in text

    page = Page(written["html"])
    assert "<img src=x onerror=f()>" in page.text
    assert "img" not in page.tags
    assert "onerror" not in page.attributes
    if "svg" in written:
        assert "<img src=x" in "".join(ElementTree.fromstring(written["svg"]).itertext())

    assert not re.search(r"(?<!\\)(<img|\]\(|`touch)|https://", without_plot(written["markdown"]))

    rows = list(csv.reader(written["csv"].splitlines()))
    assert len({len(row) for row in rows}) == 1
    assert {cell[:5] for row in rows for cell in row if PLAIN in cell} == {"'=1+1"}

    assert json.dumps(NAME)[:-1] in json.dumps(json.loads(written["json"]))


def without_plot(markdown):
    return re.sub(r"^    .*", "", markdown, flags=re.MULTILINE)


def test_the_terminal(run):
    for command in [["run"], ["inspect", "--graph"], ["engines", "--node", NODE, *QUICK]]:
        assert "größe" in run(*command).stdout
    assert PLAIN in run("run", "--dim", "wrong=1", status=2).stderr
    assert json.loads(run("run", "--json", "-").stdout)["outputs"][0]["name"] == Y


def test_a_trace_and_saved_choices(run, folder):
    run("profile", *QUICK, "--trace", "t", "--save-choices", "c", files=["t", "c"])
    for name in ["t", "c"]:
        assert_inert((folder / name).read_text())
    assert json.loads((folder / "t").read_text())["traceEvents"][-1]["name"] == NODE
    assert json.loads((folder / "c").read_text())["choices"][0]["layer"] == NODE
    run("run", "--choices", "c")


@pytest.mark.parametrize(
    ("name", "load"), [("y.npz", np.load), ("y.safetensors", safetensors.numpy.load_file)]
)
def test_tensor_files(run, folder, name, load):
    run("run", "-i", f"{X}=x.npy", "-o", name, files=[name])
    np.testing.assert_allclose(load(folder / name)[Y], INPUT @ MATRIX, atol=1e-4)


def test_an_extracted_node(run, folder):
    run("inspect", "--extract", NODE, "--batch", 4, "-o", "part.onnx", files=["part.onnx"])
    session = onnxruntime.InferenceSession(folder / "part.onnx")
    np.testing.assert_allclose(session.run([Y], {X: INPUT})[0], INPUT @ MATRIX, atol=1e-4)


def test_training_resumes_and_keeps_the_names(run, folder):
    safetensors.numpy.save_file({X: INPUT, "target": INPUT}, folder / "data.safetensors")
    options = ["--data", "data.safetensors", "--loss", "mse", "--optimizer", "adam"]
    options += ["--checkpoint", "kept", "-o", "out.onnx"]
    run("train", *options, files=["out.onnx", "kept", "kept/checkpoint.safetensors"])
    run("train", *options, "--epochs", 2, "--resume")
    (weight,) = onnx.load(folder / "out.onnx").graph.initializer
    assert weight.name == WEIGHT
    assert not np.array_equal(numpy_helper.to_array(weight), MATRIX)


def paste(words, folder):
    """Runs netlap through a shell, and expects it to succeed and to run nothing else."""
    script = f'netlap() {{ "{PROGRAM.resolve()}" "$@"; }}; {words}'
    done = subprocess.run(["bash", "-c", script], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, f"{words}\n{done.stderr}"
    assert not (folder / "made").exists()
    return done.stdout


def test_a_suggested_pin_can_be_pasted(run, folder, device):
    advice = run("engines", "--tune", "off", "--duration", 1).stdout
    pin = re.search(r"one node +--pin\s+(.*)", advice)[1]
    options = f"--device {device} --warmup 0 --duration 0 --json - --pin {pin}"
    (op,) = json.loads(paste(f"netlap profile 'mö del.onnx' {options}", folder))["ops"]
    assert pin.endswith(f"={op['engine']}'")


def test_the_commands_in_a_finding_can_be_pasted(run, folder):
    """NCHW makes a copy of a channels-last input, for which the remedy is a comparison."""
    nodes = [
        helper.make_node("Transpose", [X], ["t"], perm=[0, 3, 1, 2]),
        helper.make_node("Conv", ["t", WEIGHT], [Y], name=NODE),
    ]
    weights = [numpy_helper.from_array(MATRIX[:1].reshape(1, 64, 1, 1), WEIGHT)]
    inputs = {X: ("f4", [1, AXIS, 128, 64])}
    tiny_models.save_model(folder / "mö del.onnx", nodes, inputs, {Y: "f4"}, weights)
    options = ["--dim", f"{AXIS}=512", "--layout", "nchw", "--tune", "off"]
    shown = run("profile", *options, *QUICK).stdout
    command = re.search(r"`(netlap compare.*?auto,nchw,nhwc)`", shown, re.DOTALL)[1]
    assert "\\\n" in command
    runs = json.loads(paste(command + " --warmup 0 --duration 0 --json -", folder))["runs"]
    assert [one["inputs"][0]["shape"] for one in runs] == [[1, 512, 128, 64]] * 3
