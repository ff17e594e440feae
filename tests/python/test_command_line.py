"""What scripts rely on: spellings, exit statuses, streams and JSON fields."""

import json
import os
import re
import shlex
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.numpy
import tiny_models
import torch
from conftest import PROGRAM
from onnx import helper

CPU = ["--device", "cpu"]
QUICK = ["--warmup", 0, "--duration", 0]
CONV = "conv:c=8,k=16,h=12,w=10,kernel=3"
A, B = np.random.default_rng(0).normal(size=(2, 2, 5)).astype(np.float32)


@pytest.fixture
def difference(tmp_path):
    return tiny_models.difference(tmp_path / "difference.onnx")


@pytest.fixture(scope="module")
def commands(netlap):
    listing = netlap("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    return re.findall(r"^  (\w+)", listing, re.MULTILINE)


def test_every_command_has_help_whose_examples_use_its_own_options(netlap, commands):
    assert {"run", "profile", "inspect"} <= set(commands)
    for command in commands:
        text = netlap(command, "--help").stdout
        examples, options = text.split("Examples:\n")[1].split("\n\n", 1)
        assert f"netlap {command}" in examples
        for option in re.findall(r" (--?[a-z][\w-]*)", examples):
            assert re.search(rf" {option}\b", options), f"{command} {option}"
    assert re.fullmatch(r"netlap \d+\.\d+\.\d+\n", netlap("--version").stdout)


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("pro", ["profile"]),
        ("profile resnet", ["resnet18", "resnet50", "resnet50-v2"]),
        ("profile resnet50 --prec", ["--precision"]),
        ("profile resnet50 --precision fp", ["fp32", "fp16"]),
        ("run resnet50 -i my", ["my photo.jpg"]),
    ],
)
def test_bash_completion(netlap, tmp_path, line, offered):
    (tmp_path / "my photo.jpg").touch()
    script = netlap("completion", "bash").stdout
    script += f"COMP_WORDS=(netlap {line}); COMP_CWORD={len(line.split())}; _netlap\n"
    script += 'printf "%s\\n" "${COMPREPLY[@]}"'
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True, cwd=tmp_path)
    assert done.stdout.splitlines() == offered


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("prof", 'unknown command "prof"; did you mean profile?'),
        ("bake", "expected one of"),
        ("run", "needs MODEL"),
        ("run resnet5", "resnet50"),
        ("run missing.onnx", "No such file"),
        (f"run {CONV} extra", 'unexpected argument "extra"'),
        (f"run {CONV} --bacth 2", "no option --bacth; did you mean --batch?"),
        (f"run {CONV} --batch 2 --tune_all", "did you mean --tune-all?"),
        (f"run {CONV} -precision fp16", "did you mean --precision?"),
        (f"eval {CONV} --batch-size=8", "did you mean --batch?"),
        (f"profile {CONV} --find-fp32", "no option --find-fp32; it is for compare"),
        (f"run {CONV} --rtol 1", "no option --rtol; it is for compare"),
        (f"run {CONV} --unheard-of", "lists the options"),
        (f"run {CONV} --batch", "batch"),
        (f"run {CONV} --json --batch 2", "--json needs a value"),
        (f"run {CONV} --batch 0", "at least 1"),
        (f"run {CONV} --batch 2x", '"2x"'),
        (f"run {CONV} --precision fp8", "fp16"),
        (f"run {CONV} --device tpu", "cuda:N"),
        (f"run {CONV} --tune yes", "on, off"),
        (f"run {CONV} --workspace-limit lots", "512MiB"),
        (f"run {CONV} --deterministic=no", "takes no value"),
        (f"run {CONV} -o y.txt", ".npz or .safetensors"),
        (f"run {CONV} --pin conv", "NODE=CANDIDATE"),
        (f"profile {CONV} --duration nan", "--duration"),
        (f"engines {CONV} --warmup soon", "--warmup: expected a number"),
        (f"profile {CONV} --json - --trace -", "both write"),
        ("run conv:c=8,k=8,h=8,w=8", "kernel is missing"),
        ("run conv:c=8,k=8,w=8,kernel=3x3", "kernel needs 1"),
        ("run conv:c=8,k=9,w=8,kernel=3,groups=2", "groups must divide"),
        ("run gemm:m=8,n=8,k=-1", "whole number"),
        ("run gemm:m=8,n=8,q=8", "m, n, k"),
        ("run gemm:m=8,n=8,k=8 --batch 2", "dynamic first axis"),
    ],
)
def test_bad_usage_exits_with_2_and_names_the_cause(netlap, tmp_path, line, cause):
    done = netlap(*line.split(), status=2, cwd=tmp_path)
    assert cause in done.stderr
    assert done.stdout == ""


def test_a_device_that_is_not_there_exits_with_3(netlap):
    assert netlap("run", CONV, "--device", "cuda:99", status=3).stderr


def test_auto_says_in_one_line_why_it_takes_the_cpu(netlap):
    done = netlap("run", CONV, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert re.fullmatch(r"netlap: running on the CPU: .+\n", done.stderr)


@pytest.mark.parametrize("output", ["y.npz", "y.safetensors"])
@pytest.mark.parametrize("inputs", ["-i b=b.npy -i a=a.npy", "-i b.npy -i a=a.npy", "--inputs set"])
def test_inputs_bind_by_name_or_position(netlap, difference, tmp_path, inputs, output):
    (tmp_path / "set").mkdir()
    for position, (name, value) in enumerate({"a": A, "b": B}.items()):
        np.save(tmp_path / f"{name}.npy", value)
        stored = onnx.numpy_helper.from_array(value, "misleading")
        onnx.save_tensor(stored, tmp_path / "set" / f"input_{position}.pb")
    done = netlap("run", difference, *CPU, *inputs.split(), "-o", output, cwd=tmp_path)
    load = np.load if output == "y.npz" else safetensors.numpy.load_file
    np.testing.assert_array_equal(load(tmp_path / output)["y"], A - B)
    assert "f32[2,5]" in done.stdout


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run difference.onnx --inputs in.npz --json ./difference.onnx", "would replace"),
        ("run difference.onnx --inputs in.npz -o in.npz", "would replace"),
        ("run difference.onnx -i b=a.npy --json a.npy", "would replace"),
        ("inspect difference.onnx --extract subtract -o difference.onnx", "would replace"),
        ("train difference.onnx --data in.npz --json in.npz", "would replace"),
        ("train difference.onnx --data in.npz -o new.safetensors", "writes an ONNX model"),
    ],
)
def test_a_mistaken_output_path_harms_no_file(netlap, difference, tmp_path, line, cause):
    np.savez(tmp_path / "in.npz", a=A, b=B)
    np.save(tmp_path / "a.npy", A)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert cause in netlap(*line.split(), *CPU, cwd=tmp_path, status=2).stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_an_output_spares_the_weights_beside_a_model(netlap, tmp_path):
    text = '<ir_version: 8, opset_import: ["": 17]> g (float[2] x) => (float[2] y) {y = Add(x, w)}'
    model = onnx.parser.parse_model(text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(2, np.float32), "w"))
    external = {"save_as_external_data": True, "location": "w.bin", "size_threshold": 0}
    onnx.save(model, tmp_path / "m.onnx", **external)
    done = netlap("run", "m.onnx", "--json", "w.bin", *CPU, cwd=tmp_path, status=2)
    assert "would replace" in done.stderr
    assert np.fromfile(tmp_path / "w.bin", np.float32).tolist() == [1, 1]


def test_an_output_to_a_redirected_stdout_adds_to_the_file(tmp_path):
    log = tmp_path / "log.txt"
    log.write_text("kept\n")
    with log.open("a") as file:
        command = [PROGRAM, "run", "gemm:m=1,n=1,k=1", *CPU, "--json", "/dev/stdout"]
        subprocess.run(command, stdout=file, check=True)
    assert log.read_text().startswith("kept\n") and '"outputs"' in log.read_text()


def test_run_shows_large_integers_exactly(netlap, tmp_path):
    text = '<ir_version: 8, opset_import: ["": 17]> g (int64[1] x) => (int64[1] y) {y = Neg(x)}'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", np.array([2**53 + 1]))
    assert str(-(2**53) - 1) in netlap("run", "m.onnx", "-i", "x.npy", *CPU, cwd=tmp_path).stdout


def test_run_summarises_each_output(netlap, difference, tmp_path):
    np.savez(tmp_path / "in.npz", a=np.where(A.max() == A, np.inf, A), b=B)
    done = netlap("run", difference, *CPU, "--inputs", tmp_path / "in.npz", "--json", "-")
    (summary,) = json.loads(done.stdout)["outputs"]
    finite = (A - B)[A.max() != A]
    assert (summary["name"], summary["shape"], summary["non_finite"]) == ("y", [2, 5], 1)
    for field in ["min", "max", "mean", "std"]:
        assert summary[field] == pytest.approx(getattr(finite, field)(), rel=1e-5)


@pytest.mark.parametrize(
    ("sizes", "shape"),
    [
        ("--dim length=7", [1, 7]),
        ("--batch 3 --dim length=7", [3, 7]),
        ("--dim batch=4 --dim length=7", [4, 7]),
        ("--shape b=6x9", [6, 9]),
        ("-i a.npy", [2, 5]),
    ],
)
def test_sizes_of_made_up_inputs(netlap, difference, tmp_path, sizes, shape):
    np.save(tmp_path / "a.npy", A)
    done = netlap("run", difference, *CPU, *sizes.split(), "--json", "-", cwd=tmp_path)
    assert json.loads(done.stdout)["outputs"][0]["shape"] == shape


def test_made_up_inputs_follow_the_seed(netlap, difference):
    def summary(seed):
        done = netlap("run", difference, *CPU, "--dim", "length=9", "--seed", seed, "--json", "-")
        return json.loads(done.stdout)["outputs"]

    assert summary(1) == summary(1) != summary(2)
    assert summary(1)[0]["std"] > 0  # the two inputs differ


@pytest.mark.parametrize(
    "wrong",
    [
        "-i c=a.npy",
        "-i flat.npy",
        "-i a.npy -i a.npy -i a.npy",
        "-i a.npy --batch 3",
        "--inputs other.npz",
        "--dim width=3",
        "--shape c=2x5",
        "--shape a=2x5x1",
        "--shape a=2x5 --dim length=6",
    ],
)
def test_a_wrong_name_or_shape_gets_the_list_of_right_ones(netlap, difference, tmp_path, wrong):
    for name, value in {"a": A, "flat": A.ravel()}.items():
        np.save(tmp_path / f"{name}.npy", value)
    np.savez(tmp_path / "other.npz", a=A, c=B)
    done = netlap("run", difference, *CPU, *wrong.split(), status=2, cwd=tmp_path)
    assert '"a" f32[batch,length], "b" f32[batch,length]' in done.stderr


def test_a_size_that_nothing_gives_is_asked_for(netlap, difference):
    assert "--dim length=N" in netlap("run", difference, *CPU, status=2).stderr
    assert "--dim length=N" in netlap("inspect", difference, *CPU).stdout


def test_all_missing_sizes_are_listed_at_once_and_sums_are_worked_out(netlap, tmp_path):
    shapes = {
        "ids": ["batch", "length"],
        "cache": [2, "batch", "past"],
        "mask": ["batch", "past + length"],
        "longer": ["batch", "2*past + 1"],
        "frames": ["batch", "samples / 2"],
    }

    def values(suffix):
        return [helper.make_tensor_value_info(k + suffix, 1, v) for k, v in shapes.items()]

    nodes = [helper.make_node("Relu", [name], [name + "_out"]) for name in shapes]
    path = tmp_path / "sums.onnx"
    onnx.save(helper.make_model(helper.make_graph(nodes, "sums", values(""), values("_out"))), path)
    asked = netlap("run", path, *CPU, status=2).stderr.split(" with ")[-1]
    assert asked.strip() == "--dim length=N --dim past=N --dim 'samples / 2=N'"
    given = shlex.split(asked.replace("past=N", "past=5").replace("=N", "=3"))
    outputs = json.loads(netlap("run", path, *CPU, *given, "--json", "-").stdout)["outputs"]
    assert [one["shape"] for one in outputs] == [[1, 3], [2, 1, 5], [1, 8], [1, 11], [1, 3]]


@pytest.mark.parametrize("layout", ["auto", "nchw"])
@pytest.mark.parametrize(
    ("sizes", "x", "w", "options"),
    [
        ("c=4,k=6,h=9,w=8,kernel=3", (2, 4, 9, 8), (6, 4, 3, 3), {"padding": 1}),
        (
            "c=4,k=6,h=9,w=8,kernel=5x1,dilation=2",
            (2, 4, 9, 8),
            (6, 4, 5, 1),
            {"padding": (4, 0), "dilation": 2},
        ),
        (
            "c=4,k=6,w=30,kernel=8,stride=2,pad=0,groups=2",
            (2, 4, 30),
            (6, 2, 8),
            {"stride": 2, "groups": 2},
        ),
        ("n=2,c=2,k=3,d=4,h=5,w=6,kernel=3", (2, 2, 4, 5, 6), (3, 2, 3, 3, 3), {"padding": 1}),
    ],
)
def test_one_convolution(netlap, device, tmp_path, sizes, x, w, options, layout):
    torch.manual_seed(0)
    x, w = torch.randn(x), torch.randn(w)
    y = getattr(torch, f"conv{x.ndim - 2}d")(x, w, **options)
    if layout == "auto":
        x, y = x.movedim(1, -1), y.movedim(1, -1)
    np.save(tmp_path / "x.npy", x.numpy())
    np.savez(tmp_path / "w.npz", weight=w.numpy())
    files = ["-i", "x.npy", "--weights", "w.npz", "-o", "y.npz"]
    netlap("run", f"conv:{sizes}", "--device", device, "--layout", layout, *files, cwd=tmp_path)
    np.testing.assert_allclose(np.load(tmp_path / "y.npz")["y"], y, atol=1e-4)


@pytest.mark.parametrize(
    ("layer", "flops"),
    [
        ("conv:n=2,c=64,k=64,h=16,w=16,kernel=3", 2 * 2 * 64 * 64 * 256 * 9),
        ("gemm:m=64,n=32,k=128", 2 * 64 * 32 * 128),
    ],
)
def test_no_conversion_hides_a_single_layer(netlap, device, layer, flops):
    options = ["--device", device, "--precision", "fp16", "--tune", "off", *QUICK, "--json", "-"]
    (op,) = json.loads(netlap("profile", layer, *options).stdout)["ops"]
    assert op["flops"] == flops
    assert op["inputs"][0]["dtype"] == op["outputs"][0]["dtype"] == "f16"


@pytest.mark.parametrize("train", [[], ["--train"]])
def test_profile_json_and_trace(netlap, device, tmp_path, train):
    options = ["--device", device, "--batch", 4, "--tune", "off", *QUICK, *train]
    done = netlap("profile", "small-cnn", *options, "--json", "-", "--trace", tmp_path / "t.json")
    profile = json.loads(done.stdout)
    assert (profile["schema"], profile["precision"], profile["batch"]) == (1, "fp32", 4)
    assert profile["device"]
    assert profile["peak_bytes"] == profile["arena_bytes"] + profile["weight_bytes"] > 0
    assert (profile["transfers"]["upload_bytes"] > 0) == (device == "cuda")
    step = profile["step_ms"]
    assert 0 < step["min"] <= step["median"] <= step["p95"]
    assert len(step["samples"]) >= 10
    fields = {"name", "op", "phase", "nodes", "engine", "kernels", "tensor_cores", "ms", "bytes"}
    assert all(fields <= op.keys() for op in profile["ops"])
    assert all({"op", "cause", "remedy"} <= finding.keys() for finding in profile["findings"])
    phases = {op["phase"] for op in profile["ops"]}
    assert phases == ({"forward", "backward", "update"} if train else {"forward"})
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    spans = [event for event in events if event["ph"] == "X"]
    assert {span["name"] for span in spans} == {op["layer"] for op in profile["ops"]}
    assert all(span["dur"] >= 0 for span in spans)


@pytest.mark.parametrize("columns", [80, 120])
def test_the_default_view_fits_the_terminal(netlap, columns):
    environment = os.environ | {"COLUMNS": str(columns)}
    text = netlap("profile", CONV, *CPU, *QUICK, "--layout", "nchw", env=environment).stdout
    assert max(map(len, text.splitlines())) <= columns
    for part in ["Step", "p95", "Samples/s", "Peak memory", "Sum of ops", "Conv", "f32[1,8,12,10]"]:
        assert part in text


def test_a_saved_profile_shows_the_same_again(netlap, tmp_path):
    saved = tmp_path / "saved.json"
    first = netlap("profile", CONV, *CPU, *QUICK, "--json", saved).stdout
    again = netlap("profile", saved, "--json", "-").stdout
    assert json.loads(again)["ops"] == json.loads(saved.read_text())["ops"]
    assert netlap("profile", saved).stdout.splitlines()[0] == first.splitlines()[0]
    assert "--batch" in netlap("profile", saved, "--batch", 2, status=2).stderr


def test_training_options_without_train_are_pointed_out(netlap):
    line = ["profile", CONV, *CPU, *QUICK, "--loss", "mse"]
    assert "--loss has no effect without --train" in netlap(*line).stderr
    assert "no effect" not in netlap(*line, "--train").stderr


def test_keep_fp32_without_a_precision_is_pointed_out(netlap):
    line = ["run", CONV, *CPU, "--keep-fp32", "conv"]
    assert "--keep-fp32 has no effect without --precision" in netlap(*line).stderr
    assert "no effect" not in netlap(*line, "--precision", "fp16").stderr


def test_inspect_lists_every_unsupported_operator_at_once(netlap, tmp_path):
    nodes = [
        helper.make_node("Frob", ["x"], ["a"], domain="acme"),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("Twiddle", ["b"], ["y"], domain="acme"),
    ]
    model = tiny_models.save_model(tmp_path / "m.onnx", nodes, {"x": ("f4", [2])}, {"y": "f4"})
    done = netlap("inspect", model, *CPU, "--json", "-", status=2)
    support = {use["name"]: use["supported"] for use in json.loads(done.stdout)["operators"]}
    assert support == {"acme.Frob": False, "Relu": True, "acme.Twiddle": False}
    assert "Frob" in done.stderr
    assert "Twiddle" in done.stderr


def test_inspect_plans_a_batch_that_no_machine_could_hold(netlap):
    plan = json.loads(netlap("inspect", CONV, *CPU, "--batch", 10**9, "--json", "-").stdout)
    assert plan["inputs"] == [{"name": "x", "dtype": "f32", "shape": ["batch", 12, 10, 8]}]
    assert plan["arena_bytes"] >= 10**9 * 12 * 10 * (8 + 16) * 4
    assert plan["flops"] == 2 * 10**9 * 12 * 10 * 8 * 16 * 9


def test_inspect_with_tuning_options_shows_the_plan_that_profile_runs(netlap, device):
    options = [CONV, "--device", device, "--tune", "off", "--json", "-"]
    planned = json.loads(netlap("inspect", *options).stdout)
    ran = json.loads(netlap("profile", *options, *QUICK).stdout)
    assert [op["engine"] for op in planned["ops"]] == [op["engine"] for op in ran["ops"]]
    assert planned["peak_bytes"] == ran["peak_bytes"]


@pytest.mark.parametrize("name", ["/mix/MatMul", "mix"])
def test_inspect_extracts_a_layer_that_onnx_runtime_runs(netlap, tmp_path, name):
    nodes = [
        helper.make_node("Relu", ["x"], ["a"], "/first/Relu"),
        helper.make_node("MatMul", ["a", "w"], ["b"], "/mix/MatMul"),
        helper.make_node("Tanh", ["b"], ["y"], "/last/Tanh"),
    ]
    weights = [onnx.numpy_helper.from_array(B.T, "w")]
    inputs = {"x": ("f4", ["batch", 5])}
    model = tiny_models.save_model(tmp_path / "m.onnx", nodes, inputs, {"y": "f4"}, weights)
    layer = tmp_path / "layer.onnx"
    netlap("inspect", model, "--batch", 2, "--extract", name, "-o", layer)
    onnx.checker.check_model(layer, full_check=True)
    (result,) = onnxruntime.InferenceSession(layer).run(None, {"a": A})
    np.testing.assert_allclose(result, A @ B.T, rtol=1e-5)
    assert "needs -o" in netlap("inspect", model, "--extract", name, status=2).stderr
    assert '"mi"' in netlap("inspect", model, "--extract", "mi", "-o", layer, status=2).stderr


def test_saved_choices_repeat_and_a_wrong_one_is_refused(netlap, device, tmp_path):
    path = tmp_path / "choices.json"

    def engines(*options):
        done = netlap("profile", CONV, "--device", device, *QUICK, "--json", "-", *options)
        return [op["engine"] for op in json.loads(done.stdout)["ops"]]

    assert engines("--save-choices", path) == engines("--choices", path)
    saved = json.loads(path.read_text())
    for choice in saved["choices"]:
        choice["winner"] = "no-such-engine"
    path.write_text(json.dumps(saved))
    done = netlap("run", CONV, "--device", device, "--choices", path, status=2)
    assert "no-such-engine" in done.stderr
    path.write_text(json.dumps(saved | {"schema": 2}))
    assert "schema 2" in netlap("run", CONV, "--choices", path, status=2).stderr
