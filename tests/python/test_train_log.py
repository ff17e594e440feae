"""What `train` writes as it goes: a CSV row for each step, and a page."""

import csv
import signal
import subprocess
import time

import numpy as np
import pytest
import torch
from browser import needs_chromium, visit
from conftest import PROGRAM
from torch import nn
from training import export, save_data, train


@pytest.fixture
def job(tmp_path):
    torch.manual_seed(0)
    x = torch.randn(22, 8)
    model = export(nn.Linear(8, 3), x, tmp_path / "<b>model.onnx")
    return model, save_data(tmp_path / "data.npz", x, x[:, :3].argmax(1))


def rows_of(path):
    lines = path.read_text().splitlines()
    return [{k: float(v) if v else None for k, v in row.items()} for row in csv.DictReader(lines)]


def test_a_row_for_each_step(netlap, job, tmp_path):
    table = tmp_path / "steps.csv"
    flags = "--batch 4 --accumulate 2 --epochs 2 --lr 0.1 --warmup-steps 4 --validation"
    run = train(netlap, *job, flags, job[1], "--csv", table)
    rows = rows_of(table)

    def column(name):
        return [row[name] for row in rows]

    assert column("step") == [1, 2, 3, 4, 5, 6]
    assert column("epoch") == [1, 1, 1, 2, 2, 2]
    assert column("samples") == [8, 8, 6] * 2
    sizes = np.reshape([4, 4, 4, 4, 4, 2] * 2, (6, 2))
    assert column("loss") == pytest.approx(np.average(np.reshape(run.losses, (6, 2)), 1, sizes))
    assert column("learning_rate") == pytest.approx([0.025, 0.05, 0.075, 0.1, 0.1, 0.1])
    for name in ("validation_loss", "validation_accuracy"):
        first, second = (pytest.approx(epoch[name]) for epoch in run.epochs)
        assert column(name) == [None, None, first, None, None, second]
    assert min(column("samples_per_second") + column("gradient_norm")) > 0


def test_the_rows_can_be_followed_and_go_on_after_resuming(netlap, job, tmp_path):
    table, page = tmp_path / "steps.csv", tmp_path / "run.html"
    words = ["train", job[0], "--data", job[1], "--batch", "4", "--csv", table, "--html", page]
    words += ["--checkpoint", tmp_path / "run", "--device", "cpu"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([PROGRAM, *words, "--epochs", "100000000"], **quiet) as process:
        while process.poll() is None and not (table.exists() and table.read_text().count("\n") > 9):
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    assert "ended early" in page.read_text()
    before = rows_of(table)
    steps = len(before)
    assert netlap(*words, status=2).stderr and rows_of(table) == before

    # A run that is killed leaves rows beyond its checkpoint, and perhaps half of one.
    with table.open("a") as file:
        file.write(f"{steps + 1},1,4,9,9,9,1,1,1,4,,\n{steps + 2},1,")
    netlap(*words, "--steps", steps + 3, "--resume")
    after = rows_of(table)
    assert [row["step"] for row in after] == [*range(1, steps + 4)]
    assert after[:steps] == before and after[steps]["loss"] != 9
    assert f"steps 1 to {steps + 3} " in page.read_text()


@needs_chromium
def test_the_page_in_a_browser(netlap, job, tmp_path):
    page = tmp_path / "run.html"
    run = train(netlap, *job, "--batch 4 --epochs 3 --lr 0.5 --validation", job[1], "--html", page)
    seen = visit(
        page,
        """return {plots: [...document.querySelectorAll("svg")].map(svg => [
          svg.ariaLabel, ...[...svg.querySelectorAll("polyline")].map(line => line.points.length)
        ].filter(Boolean))};""",
    )
    plots = [["Loss", 18, 3], ["Validation accuracy", 3], ["Learning rate", 18], ["Speed", 18]]
    assert seen["plots"] == plots
    assert seen["cut"] == []
    for part in (
        f"{run.epochs[2]['validation_loss']:.4f}",
        "<b>model.onnx",
        "--lr 0.5",
        run.device,
    ):
        assert part in seen["text"]
    assert netlap("--version").stdout.strip() in seen["text"]
