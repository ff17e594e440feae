"""netlap.capture and `netlap replay`, with PyTorch as the reference."""

import copy
import json
import os
import random
import shutil
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from netlap import capture
from netlap._capture import timing
from torch import nn

QUICK = ["--warmup", "0", "--duration", "0", "--tune", "off"]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8)
        self.conv2, self.bn2 = nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8)
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x):
        return self.relu(self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x))))) + x)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 8, 3)
        self.layer1 = nn.Sequential(Block(), Block())
        self.drop = nn.Dropout(0.5)
        self.fc = nn.Linear(8, 5)

    def forward(self, image):
        return self.fc(self.drop(self.layer1(self.stem(image)).mean((2, 3))))


def example(device="cpu"):
    torch.manual_seed(0)
    labels = torch.tensor([0, 3, 1, 4], device=device)
    return Net().to(device), torch.randn(4, 3, 12, 12, device=device), labels


@pytest.fixture
def replay(netlap, tmp_path):
    def run(folder, *options, status=0, device="cpu"):
        path = tmp_path / "replay.json"
        options = ["--device", device, "--json", path, *QUICK, *options]
        text = netlap("replay", folder, *options, status=status).stdout
        return json.loads(path.read_text()), text

    return run


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    model, x, _ = example()
    model(x)  # gives batch norm statistics of its own
    folder = tmp_path_factory.mktemp("inference")
    return capture(model.eval(), x, folder, activation_bytes=1 << 14, duration=0)


@pytest.fixture
def folder(captured, tmp_path):
    return shutil.copytree(captured, tmp_path / "a cäpture")


def scale_weight(folder, name):
    model = onnx.load(folder / "model.onnx")
    (weight,) = [w for w in model.graph.initializer if w.name == name]
    weight.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight) * 1.5, name))
    onnx.save(model, folder / "model.onnx")


def edit_manifest(folder, edit):
    manifest = json.loads((folder / "capture.json").read_text())
    edit(manifest)
    (folder / "capture.json").write_text(json.dumps(manifest))


def test_inference_agrees_and_fused_modules_share_a_row(folder, replay, netlap, tmp_path):
    result, text = replay(folder, "--html", tmp_path / "page.html")
    assert result["agrees"] and result["first_divergence"] is None and result["inside"] is None
    assert result["outputs"][0]["error"] < 1e-5
    rows = {tuple(row["modules"]): row for row in result["modules"]}
    fused = rows["layer1.0.conv1", "layer1.0.bn1", "layer1.0.relu"]
    assert {"aten::native_batch_norm", "aten::clamp_min_"} <= {
        kernel["name"] for kernel in fused["framework"]["kernels"]
    }
    assert len(fused["netlap"]["kernels"]) == 1
    gaps = [abs(row["framework"]["ms"] - row["netlap"]["ms"]) for row in rows.values()]
    assert gaps == sorted(gaps, reverse=True)
    total = sum(row["framework"]["ms"] for row in rows.values())
    assert total == pytest.approx(result["framework"]["kernel_ms"])
    assert "layer1.0.conv1 + bn1 + relu" in text
    assert "layer1.0.conv1 + bn1 + relu" in (tmp_path / "page.html").read_text()
    netlap("verify", folder, "--device", "cpu", "--atol", "1e-5")


@pytest.mark.parametrize("weight", ["stem.bias", "layer1.1.conv1.weight", "layer1.0.bn2.weight"])
def test_a_changed_weight_is_traced_to_its_layer(folder, replay, weight):
    scale_weight(folder, weight)
    result, text = replay(folder, status=1)
    layer = weight.rpartition(".")[0]
    assert result["first_divergence"]["layer"] == layer
    assert not result["inside"]["changes_result"]
    assert f"diverges is {layer}" in text


def test_activations_stay_within_their_budget(captured):
    from safetensors.numpy import load_file

    stored = load_file(captured / "activations.safetensors")
    assert len(stored) == 15  # six a block, the stem, the dropout and the classifier
    assert sum(value.nbytes for value in stored.values()) <= 1 << 14


@pytest.mark.parametrize(
    "optimizer",
    [
        lambda p: torch.optim.SGD(p, 0.1, momentum=0.9, weight_decay=0.01, nesterov=True),
        lambda p: torch.optim.AdamW(p, 0.01),
    ],
)
def test_a_training_step_agrees_and_leaves_no_trace(optimizer, replay, tmp_path, device):
    model, x, y = example(device)
    model.stem.bias.requires_grad = False
    optimizer = optimizer(model.parameters())
    F.cross_entropy(model(x), y).backward()
    optimizer.step()

    def everything():
        gradients = [p.grad for p in model.parameters() if p.requires_grad]
        tensors = [model.state_dict(), optimizer.state_dict()["state"], gradients, x]
        others = [
            random.getstate(),
            np.random.get_state()[2],
            [m.training for m in model.modules()],
        ]
        return copy.deepcopy([*tensors, torch.get_rng_state()]), others

    before = everything()
    options = {"loss": lambda out: F.cross_entropy(out, y), "optimizer": optimizer, "duration": 0}
    capture(model, x, tmp_path / "step", **options)
    torch.testing.assert_close(everything()[0], before[0], rtol=0, atol=0)
    assert everything()[1] == before[1]

    result, text = replay(tmp_path / "step", device=device)
    trained = {name for name, p in model.named_parameters() if p.requires_grad}
    assert {check["tensor"] for check in result["gradients"]} == trained
    assert {"fc.weight", "layer1.0.bn1.running_var"} <= {c["tensor"] for c in result["updates"]}
    assert "Dropout was switched off" in text
    backward = [row for row in result["modules"] if row["phase"] == "backward"]
    (stem,) = [row for row in backward if "stem" in row["modules"]]
    assert stem["framework"]["ms"] > 0 and stem["netlap"]["ms"] > 0


class Recogniser(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(11, 16)
        self.attend = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
        self.lstm = nn.LSTM(16, 8, 2, batch_first=True, bidirectional=True, dropout=0.2)
        self.head = nn.Linear(16, 11, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, tokens, scale, unused):
        states, _ = self.lstm(self.attend(self.embed(tokens) * scale))
        return {"logits": self.head(states), "last": states[:, -1]}


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
@pytest.mark.parametrize("training", [False, True])
def test_sequence_models_with_tied_weights_and_mixed_arguments(
    replay, tmp_path, device, training, exporter
):
    torch.manual_seed(0)
    model, tokens = Recogniser().to(device).train(training), torch.randint(11, (3, 7)).to(device)
    step = (
        {"loss": lambda out: F.cross_entropy(out["logits"].flatten(0, 1), tokens.flatten())}
        if training
        else {}
    )
    capture(
        model, (tokens, 2.0, tokens + 1), tmp_path / "step", duration=0, exporter=exporter, **step
    )
    result, _ = replay(tmp_path / "step", device=device)
    assert len(result["outputs"]) == 2 + training
    assert len(result["gradients"]) == (len(list(model.parameters())) if training else 0)


def test_an_encoder_whose_fast_path_drops_the_padding(replay, tmp_path):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    padding = torch.arange(5) >= torch.tensor([[3], [5]])
    arguments = {"src": torch.randn(2, 5, 16), "src_key_padding_mask": padding}
    capture(nn.TransformerEncoder(layer, 2).eval(), arguments, tmp_path / "step", duration=0)
    assert replay(tmp_path / "step")[0]["agrees"]


def test_a_disturbed_capture_gets_a_warning(folder, replay):
    edit_manifest(folder, lambda manifest: manifest["step_ms"].update(median=20, min=1))
    assert "The timings of PyTorch" in replay(folder)[1]


def test_kernels_that_outlast_their_step_get_a_warning(folder, replay):
    for milliseconds in (1e-3, 1e3):
        step = dict.fromkeys(["median", "min", "p95"], milliseconds)
        edit_manifest(folder, lambda manifest, step=step: manifest.update(step_ms=step))
        assert ("The modules' times in PyTorch" in replay(folder)[1]) == (milliseconds < 1)


def test_neither_the_first_nor_one_slow_step_reaches_a_modules_time():
    def event(name, start, microseconds):
        return SimpleNamespace(
            name=name,
            time_range=SimpleNamespace(start=start, end=start + microseconds),
            self_cpu_time_total=microseconds,
            device_type=torch.autograd.DeviceType.CPU,
            cpu_parent=None,
            sequence_nr=-1,
        )

    events = []
    for step, microseconds in enumerate([9000, 1000, 8000, 2000]):
        events += [
            event(timing.STEP, step * 1e4, 9999),
            event("aten::mm", step * 1e4 + 1, microseconds),
        ]
    assert list(timing.median_kernels(events, {}, False).values()) == [
        [{"name": "aten::mm", "ms": 2}]
    ]


def test_a_replay_on_a_busy_cpu_gets_a_warning(netlap, captured, on_a_busy_core):
    options = ["--device", "cpu", "--warmup", 0, "--duration", 0.3]
    text = netlap("replay", captured, *options, **on_a_busy_core).stdout
    assert "another process was using the CPU" in " ".join(text.split())


def test_the_default_exporter_comes_first_and_torchscript_takes_the_rest(
    captured, replay, tmp_path
):
    assert replay(captured)[0]["notes"] == []

    class Branching(nn.Linear):
        def forward(self, x):
            return super().forward(x if x.sum() > 0 else -x)

    capture(Branching(4, 2), torch.ones(3, 4), tmp_path / "step", duration=0)
    result, _ = replay(tmp_path / "step")
    assert result["agrees"] and "TorchScript exporter was used" in result["notes"][0]


def test_a_compiled_model_is_timed_beside_the_eager_one(captured, replay, tmp_path, device):
    model, x, _ = example(device)
    graphs = []

    def backend(graph, _inputs):
        graphs.append(graph)
        return graph.forward

    capture(torch.compile(model.eval(), backend=backend), x, tmp_path / "step", duration=0)
    result, text = replay(tmp_path / "step", device=device)
    compiled = result["framework"]["compiled"]
    assert graphs and compiled["step_ms"]["median"] > 0 and "PyTorch, compiled" in text
    assert (compiled["kernel_ms"] is None) == (device == "cpu")
    assert replay(captured)[0]["framework"]["compiled"] is None


def test_a_wrong_backward_is_traced_to_its_layer(replay, tmp_path):
    model, x, y = example()
    model.layer1[0].conv2.weight.register_hook(lambda gradient: gradient * 2)
    capture(model, x, tmp_path / "step", loss="cross-entropy", target=y, duration=0)
    first = replay(tmp_path / "step", status=1)[0]["first_divergence"]
    assert (first["kind"], first["layer"]) == ("gradient", "layer1.0.conv2")


def test_autocast_strides_and_keyword_arguments_are_recorded(replay, tmp_path, device):
    model, x, _ = example(device)
    with torch.autocast(device, torch.bfloat16):
        capture(model.eval(), {"image": x[:, :, ::2]}, tmp_path / "step", duration=0)
    manifest = json.loads((tmp_path / "step" / "capture.json").read_text())
    assert manifest["inputs"][0]["strides"] == [432, 144, 24, 1]
    result, _ = replay(tmp_path / "step", device=device)
    assert result["netlap"]["precision"] == result["framework"]["settings"]["autocast"] == "bf16"
    assert "non-contiguous-input" in [finding["kind"] for finding in result["findings"]]


@pytest.mark.parametrize(
    ("kernel", "step_ms", "expected"),
    [
        ("sm90_xmma_fprop_implicit_gemm_f16f16_f16f32_f32_nhwckrsc_nhwc", 1000, []),
        ("void cudnn::engines_precompiled::nchwToNhwcKernel<__half>", 1000, ["layout-conversion"]),
        ("sm80_xmma_gemm_f32f32_f32f32_f32_tn_n_ffma", 1000, ["tensor-cores-unused"]),
        ("nvjet_hsh_128x128", 3000, ["launch-bound"]),
    ],
)
def test_findings_follow_from_the_frameworks_kernels(folder, replay, kernel, step_ms, expected):
    def edit(manifest):
        manifest["framework"]["gpu"] = True
        manifest["step_ms"]["median"] = step_ms
        manifest["calls"][1]["forward"] = [{"name": kernel, "ms": 990}]

    edit_manifest(folder, edit)
    result, text = replay(folder)
    assert [finding["kind"] for finding in result["findings"]] == expected
    assert all("torch" in finding["remedy"] for finding in result["findings"])
    assert "different devices" in text


def test_a_plain_test_data_folder_replays(folder, replay):
    (folder / "capture.json").unlink()
    result, _ = replay(folder)
    assert result["agrees"] and result["framework"] is None
    assert ["layer1.0.conv2"] in [row["modules"] for row in result["modules"]]
    scale_weight(folder, "fc.weight")
    assert replay(folder, status=1)[0]["first_divergence"]["tensor"] == "output"


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: m.update(format=2), "its format is 2"),
        (lambda m: m.clear(), "interrupted"),
        (lambda m: m.update(calls=[]), "calls"),
        (lambda m: m["activations"][0].update(step=0), "at least 1"),
        (lambda m: m["activations"][0].update(name="gone"), "not in activations.safetensors"),
    ],
)
def test_a_damaged_manifest_is_named(folder, netlap, edit, message):
    edit_manifest(folder, edit)
    error = netlap("replay", folder, status=2).stderr
    assert "capture.json" in error and message in error


def test_capture_replaces_only_a_capture_and_only_when_it_succeeds(folder):
    model, x, _ = example()
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    with pytest.raises(ValueError, match="one number"):
        capture(model, x, folder, loss=lambda out: out)
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == before
    capture(model.eval(), x, folder, activation_bytes=0, duration=0)
    assert not (folder / "activations.safetensors").exists()
    (folder / "capture.json").unlink()
    with pytest.raises(FileExistsError):
        capture(model, x, folder)


def test_a_captures_files_follow_the_umask(tmp_path, monkeypatch):
    monkeypatch.setattr("netlap._capture.folder.LARGEST_PROTOBUF", 0)
    model, x, _ = example()
    before = os.umask(0o027)
    try:
        folder = capture(model.eval(), x, tmp_path / "capture", duration=0)
    finally:
        os.umask(before)
    modes = {path.name: (path.is_dir(), path.stat().st_mode & 0o777) for path in folder.rglob("*")}
    assert {"activations.safetensors", "model.onnx.data"} <= modes.keys()
    assert set(modes.values()) == {(False, 0o640), (True, 0o750)}
