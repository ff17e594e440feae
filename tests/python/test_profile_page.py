"""The page of a profile, in Chromium."""

import json

import pytest
import torch
from browser import needs_chromium, visit
from conftest import ROOT
from torch import nn
from training import export

BRIEFLY = ["--device", "cpu", "--warmup", 0, "--duration", 0]

# Clicks the last op of each plot and of the table of all ops.
CLICKS = """
const click = (within) => {
  const target = [...within.querySelectorAll("[data-row]")].pop();
  for (const fold of document.querySelectorAll("details")) fold.open = false;
  target.lastElementChild.dispatchEvent(new MouseEvent("click", {bubbles: true}));
  const row = document.querySelector(".found"), box = row.getBoundingClientRect();
  const inView = box.top >= 0 && box.bottom <= innerHeight;
  const shown = row.querySelector("dl").checkVisibility() && inView;
  return {shown, clicked: target.textContent, row: row.innerText};
};
const clicks = [...document.querySelectorAll("svg"), [...document.querySelectorAll("table")].pop()]
  .filter(figure => figure.querySelector("[data-row]")).map(click);
for (const fold of document.querySelectorAll("details")) fold.open = true;
const names = (query) => [...document.querySelectorAll(query)].map(name => name.textContent);
const modules = names("details:not([id]) > summary .name");
return {clicks, modules, ops: names("details[id]").length};
"""


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.up, self.down = nn.Linear(8, width), nn.Linear(width, 8)

    def forward(self, x):
        return self.down(self.up(x).relu())


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(5000, 8)
        self.blocks = nn.Sequential(*map(Block, [32, 16, 16, 16]))

    def forward(self, x):
        return self.blocks(self.words(x))


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    path = tmp_path_factory.mktemp("stack") / "stack.onnx"
    return export(Stack(), torch.zeros(4, dtype=torch.long), path, dynamic=())


def test_a_lookup_counts_the_rows_that_it_reads(netlap, stack):
    ops = json.loads(netlap("profile", stack, *BRIEFLY, "--json", "-").stdout)["ops"]
    assert [op["bytes"] for op in ops if op["op"] == "Gather"] == [4 * 8 + 2 * 4 * 8 * 4]


@needs_chromium
def test_repeated_blocks_are_rolled_up(netlap, stack, tmp_path):
    page = tmp_path / "page.html"
    ops = json.loads(netlap("profile", stack, *BRIEFLY, "--html", page, "--json", "-").stdout)[
        "ops"
    ]
    seen = visit(page, CLICKS)
    assert [name.split(" of ")[0] for name in seen["modules"] if name[0].isdigit()] == [
        "0",
        "1-3 3 blocks",
    ]
    assert seen["ops"] == len(ops)
    assert seen["text"].split("\n")[1].startswith("A step takes")
    assert netlap("--version").stdout.strip() in seen["text"]
    assert f"netlap profile {stack} --device cpu" in seen["text"]


@needs_chromium
def test_a_click_finds_the_row_and_nothing_is_cut_off(netlap, tmp_path):
    page = tmp_path / "page.html"
    record = json.loads((ROOT / "tests/tools/recorded/resnet50_batch_256.json").read_text())
    record["ops"][-1]["name"] = "a_long_name" * 20
    record["ops"][-1]["kernels"] = ["a_long_kernel" * 30]
    record["timeline"] = [
        {"op": i, "kernel": "k", "start_ms": i, "end_ms": i + 1} for i in range(9)
    ]
    (tmp_path / "saved.json").write_text(json.dumps(record))
    netlap("profile", tmp_path / "saved.json", "--html", page)
    seen = visit(page, CLICKS)
    assert len(seen["clicks"]) == 3
    for click in seen["clicks"]:
        assert click["shown"]
        assert click["row"].split("\n")[0] in click["clicked"]
    assert seen["cut"] == []
    assert "NVIDIA H100" in seen["text"] and "cuDNN 9.19.0" in seen["text"]
