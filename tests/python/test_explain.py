"""compare, sweep, engines and doctor, and their pages in a real browser."""

import csv
import json
import os
import re
import shlex
import subprocess
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from browser import needs_chromium, visit
from conftest import PROGRAM
from onnx import TensorProto, helper, numpy_helper

BRIEFLY = ["--warmup", 0, "--duration", 0.01]
ODD_NAME = "=</td></title><img src=x onerror=\"document.title='run'\">|*\x1b[2J"


def save_chain(path, layers):
    """Products with these named weights, each followed by a Relu, on x[batch, length, 16]."""
    nodes, value = [], "x"
    for i, name in enumerate(layers):
        nodes.append(helper.make_node("MatMul", [value, f"w{i}"], [f"p{i}"], name))
        nodes.append(helper.make_node("Relu", [f"p{i}"], [value := f"r{i}"], f"relu{i}"))
    graph = helper.make_graph(
        nodes,
        "chain",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", "length", 16])],
        [helper.make_tensor_value_info(value, TensorProto.FLOAT, ["batch", "length", None])],
        [numpy_helper.from_array(np.float32(w), f"w{i}") for i, w in enumerate(layers.values())],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def weight(scale=0.25, shape=(16, 16)):
    return np.random.default_rng(0).normal(0, scale, shape)


@pytest.fixture
def chain(tmp_path):
    layers = {"first": weight(shape=(16, 256)), ODD_NAME: weight(0.1, (256, 16)), "last": weight()}
    return save_chain(tmp_path / "chain.onnx", layers)


def test_compare_reports_the_error_that_run_shows(netlap, result, device, chain, tmp_path):
    common = [chain, "--device", device, "--dim", "length=64"]
    outputs = {}
    for precision in ("fp32", "fp16", "bf16"):
        netlap("run", *common, "--precision", precision, "-o", tmp_path / "y.npz")
        outputs[precision] = np.load(tmp_path / "y.npz")["r2"]
    runs = result("compare", *common, "--precision", "bf16,fp32,fp16", *BRIEFLY)["runs"]
    assert [run["precision"] for run in runs] == ["bf16", "fp32", "fp16"]
    assert runs[1]["output_error"] is None
    for run in (runs[0], runs[2]):
        error = np.linalg.norm(outputs[run["name"]] - outputs["fp32"])
        assert run["output_error"] == pytest.approx(error / np.linalg.norm(outputs["fp32"]), 0.01)
        assert run["first_loss"] is None
    half = runs[2]
    ratio = runs[0]["step_ms"]["median"] / half["step_ms"]["median"]
    assert half["speedup"]["low"] <= half["speedup"]["ratio"] == pytest.approx(ratio, 0.001)
    assert sum(row["ms"] for row in half["layers"]) == pytest.approx(half["ops_ms"], 0.001)
    last = next(row for row in half["layers"] if row["layer"] == "last")
    assert last["error"] == pytest.approx(half["output_error"], 0.05)


@pytest.mark.parametrize(("scale", "kind"), [(3e4, "overflow"), (1e-7, "underflow")])
def test_compare_names_the_first_bad_layer_and_its_remedy_works(
    netlap, result, device, tmp_path, scale, kind
):
    back = weight(1e-3 if kind == "overflow" else 1e4)
    layers = {"fine": weight(1), "bad (1)": weight(scale).clip(-6e4, 6e4), "back": back}
    model = save_chain(tmp_path / "m.onnx", {**layers, "tail": weight()})
    command = ["compare", model, "--device", device, "--dim", "length=8", *BRIEFLY]
    loss = result(*command)["runs"][1]["first_loss"]
    assert (loss["node"], loss["kind"]) == ("bad (1)", kind)
    assert "tail" not in loss["keep_fp32"]
    assert shlex.quote(loss["keep_fp32"]) in netlap(*command).stdout
    mended = result(*command, "--keep-fp32", loss["keep_fp32"])["runs"][1]
    assert mended["first_loss"] is None
    assert mended["output_error"] < 0.01


def test_compare_takes_lists_of_other_options_and_trains(result, device):
    layer = "conv:c=8,k=8,h=8,w=8,kernel=3"
    options = ["--tune", "off,on", "--tensor-ops", "on,off", "--train", "--loss", "mse"]
    runs = result("compare", layer, "--device", device, *options, *BRIEFLY)["runs"]
    assert [run["name"] for run in runs[:2]] == [
        "tensor-ops on, tune off",
        "tensor-ops on, tune on",
    ]
    assert all(run["output_error"] < 1e-4 for run in runs[1:])
    assert "backward" in {row["phase"] for row in runs[3]["layers"]}


def test_a_training_step_is_judged_by_its_loss(result, device):
    options = ["--train", "--batch", 2, "--device", device, *BRIEFLY]
    half = result("compare", "small-cnn", *options)["runs"][1]
    assert 0 < half["output_error"] < 0.01
    assert any(row["error"] for row in half["layers"])


def test_a_single_layer_has_no_error_across_layouts(result):
    options = ["--layout", "nhwc,nchw", "--device", "cpu", *BRIEFLY]
    runs = result("compare", "conv:c=8,k=8,h=8,w=8,kernel=3", *options)["runs"]
    assert runs[1]["output_error"] is None


def test_saved_profiles_make_a_regression_gate(netlap, result, chain, tmp_path):
    before = result("profile", chain, "--device", "cpu", "--dim", "length=4", *BRIEFLY)
    after = {**before, "batch": 2, "device": "another", "libraries": "newer"}
    after["step_ms"] = {"median": 1.2 * before["step_ms"]["median"]}
    a, b = tmp_path / "a.json", tmp_path / "b.JSON"
    a.write_text(json.dumps(before))
    b.write_text(json.dumps(after))
    assert "differ" not in netlap("compare", a, a, "--fail-if-slower", 0).stdout
    netlap("compare", a, b, "--fail-if-slower", 21)
    netlap("compare", b, a, "--fail-if-slower", 0)
    done = netlap("compare", a, b, "--fail-if-slower", 19, status=1)
    assert "20.0% slower" in done.stderr
    for warning in ("batch differs", "devices differ", "libraries differ"):
        assert warning in done.stdout
    assert "no effect" in netlap("compare", a, b, "--precision", "fp16", status=2).stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("compare gemm:m=8,n=8,k=8 --precision fp16", "nothing to compare"),
        ("compare gemm:m=8,n=8,k=8 --precision fp16,fp4", "fp4"),
        ("compare a.json", "A.json B.json"),
        ("sweep gemm:m=8,n=8,k=8", "--over"),
        ("sweep gemm:m=8,n=8,k=8 --over q=1:3", '"q"'),
        ("engines gemm:m=8,n=8,k=8 --node nowhere", "nowhere"),
    ],
)
def test_bad_usage_says_what_is_wrong(netlap, command, message):
    assert message in netlap(*command.split(), status=2).stderr


def test_sweep_over_two_sizes(result, device, chain, tmp_path):
    files = ["--svg", tmp_path / "s.svg", "--csv", tmp_path / "s.csv"]
    ranges = ["--over", "length=2:8:x2", "--over", "batch=1,3"]
    points = result("sweep", chain, "--device", device, *ranges, *files, *BRIEFLY)["points"]
    sizes = [(length, batch) for batch in (1, 3) for length in (2, 4, 8)]
    assert [(point["value"], point["second_value"]) for point in points] == sizes
    each = 2 * (2 * 16 * 256 + 16 * 16)
    assert [point["flops"] for point in points] == [each * n * b for n, b in sizes]
    with open(tmp_path / "s.csv", newline="") as file:
        medians = [float(row["median (ms)"]) for row in csv.DictReader(file)]
    assert medians == pytest.approx([point["step_ms"]["median"] for point in points], 0.001)
    assert len(ElementTree.parse(tmp_path / "s.svg").findall(".//{*}polyline")) == 2


def test_sweep_keeps_its_results_when_a_point_fails(netlap):
    layer = "conv:c=4,k=4,h=8,w=8,kernel=3"
    done = netlap("sweep", layer, "--over", "groups=1:4", "--json", "-", *BRIEFLY, status=2)
    sweep = json.loads(done.stdout)
    assert [point["value"] for point in sweep["points"]] == [1, 2, 4]
    assert sweep["failures"][0].startswith("groups=3")


def test_sweep_memory_stays_flat():
    def peak_kib(first):
        options = f"--over m={first}:1000 --device cpu --tune off --warmup 0 --duration 0"
        child = subprocess.Popen(
            [PROGRAM, "sweep", "gemm:m=1,n=32,k=32", *options.split()], stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(child.pid, 0)
        assert status == 0
        return usage.ru_maxrss

    assert peak_kib(1) - peak_kib(991) < 8 * 1024


def test_engines_lists_candidates_that_can_be_pinned(netlap, result, device):
    common = ["conv:c=8,k=8,h=8,w=8,kernel=3", "--device", device]
    op = result("engines", *common)["ops"][0]
    text = netlap("engines", *common, "--node", op["name"]).stdout
    names = [one["name"] for one in op["engine_choice"]["candidates"]]
    assert op["engine"] in names
    assert all(name in text for name in names)
    pin = shlex.split(re.search("--pin .*", text)[0])
    pinned = result("engines", *common, *pin)["ops"][0]["engine"]
    assert f"{op['name']}={pinned}" == pin[1]


def test_doctor_gives_the_roofline_its_ceilings(result, device, tmp_path):
    env = {**os.environ, "NETLAP_CACHE_DIR": str(tmp_path), "CUDNN_LOGLEVEL_DBG": "1"}
    doctor = result("doctor", "--device", device, "--duration", 0, env=env)
    assert "unset CUDNN_LOGLEVEL_DBG" in [fact["remedy"] for fact in doctor["facts"]]
    rates = {rate["name"]: rate["measured"] for rate in doctor["rates"]}
    hardware = result("profile", "gemm:m=8,n=8,k=8", "--device", device, *BRIEFLY, env=env)[
        "hardware"
    ]
    assert hardware["fp32_flops"] == rates["fp32 GEMM"] > 0
    assert hardware["bytes_per_second"] == rates["memory"] > 0


# Clicks a column's title twice.
SORTING = """
const title = [...document.querySelectorAll("th.number")].find(th => th.textContent == "%s");
const column = () => {
  title.querySelector("button").click();
  const cells = [...title.closest("table").tBodies[0].rows].map(row => row.cells[title.cellIndex]);
  return cells.filter(cell => cell.dataset.value).map(cell => +cell.dataset.value);
};
return {
  down: column(), up: column(), title: document.title,
  outside: document.querySelectorAll("[src], [href]").length,
  pictures: [...document.querySelectorAll("svg")].map(svg => svg.getBBox().width),
};
"""


@needs_chromium
@pytest.mark.parametrize(
    ("command", "column"),
    [("profile", "Moved"), ("compare", "fp16"), ("sweep --over batch=1:9:4", "step")],
)
def test_pages_in_a_browser(netlap, chain, tmp_path, command, column):
    page, notes = tmp_path / "page.html", tmp_path / "notes.md"
    name, *options = command.split()
    options += ["--dim", "length=64", "--html", page, "--markdown", notes, *BRIEFLY]
    assert "\x1b" not in netlap(name, chain, "--device", "cpu", *options).stdout
    assert not re.search(r"(?<!\\)<img", notes.read_text())
    seen = visit(page, SORTING % column)
    assert seen["cut"] == []
    assert f"netlap {name} " in seen["text"]
    assert len(seen["up"]) >= 3
    assert seen["up"] == sorted(seen["up"]) == seen["down"][::-1]
    assert seen["outside"] == 0
    assert "chain" in seen["title"]
    assert seen["pictures"] and min(seen["pictures"]) > 500
    assert name == "sweep" or ODD_NAME.split("\x1b")[0] in seen["text"]
