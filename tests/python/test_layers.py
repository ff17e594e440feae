"""Includes point down the layers, and each outside library stays in its own folder."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
LAYERS = ["runtime", "ops", "graph", "models", "tools"]
INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^>"]+)[>"]', re.MULTILINE)


def includes_of(path):
    return INCLUDE.findall(path.read_text(encoding="utf-8"))


INCLUDES = {
    path.relative_to(ROOT).as_posix(): includes_of(path)
    for layer in LAYERS
    for path in sorted((ROOT / layer).rglob("*"))
    if path.suffix in {".h", ".cpp", ".cuh", ".in"}
}


def reaching(pattern):
    """The files that include a matching header, directly or through headers of ours."""
    found = {file for file, headers in INCLUDES.items() if any(map(pattern.match, headers))}
    while more := {file for file, headers in INCLUDES.items() if found & set(headers)} - found:
        found |= more
    return found


def test_includes_point_down():
    rank = {layer: i for i, layer in enumerate([*LAYERS, "tests", "bench", ".."])}
    upward = [
        (file, header)
        for file, headers in INCLUDES.items()
        for header in headers
        if rank.get(header.split("/")[0], 0) > rank[file.split("/")[0]]
    ]
    assert len(INCLUDES) > 100
    assert upward == []


@pytest.mark.parametrize(
    ("headers", "home"),
    [
        (
            r"(cuda|cudnn|cublas|cupti|nvrtc|nvml|nvtx|cub/)",
            r"ops/cuda/(driver/|libraries/)?[^/]+$",
        ),
        (r"(onnx|google/protobuf)/", r"models/"),
        (r"(unsupported/)?Eigen/", r"ops/cpu/"),
    ],
)
def test_a_library_stays_in_its_folder(headers, home):
    users = reaching(re.compile(headers))
    assert users
    assert [file for file in sorted(users) if not re.match(home, file)] == []
