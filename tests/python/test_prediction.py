"""The step that `profile --train` predicts for more cards."""

import json

import pytest

PROFILE = "profile gemm:m=8,n=64,k=64 --train --loss mse --device cpu --warmup 0 --duration 0"


@pytest.fixture(scope="module")
def measured(netlap):
    return json.loads(netlap(*PROFILE.split(), "--link-speed", 1, "--json", "-").stdout)


@pytest.fixture
def saved(measured, tmp_path):
    """A GPU's step of 11 ms: forward to 3, backward to 9, a wait for the last bucket, an update."""
    collective = next(op for op in measured["ops"] if op["op"] == "AllReduce")

    def op(kind, phase, megabytes=0):
        operand = collective["inputs"][0] | {"shape": [megabytes * 250_000]}
        return collective | {"op": kind, "phase": phase, "inputs": [operand]}

    rows = [
        (op("MatMul", "forward"), 0, 3),
        (op("AllReduce", "forward"), 3, 3),
        (op("MatMul", "backward"), 3, 9),
        (op("AllReduce", "update", 4), 5, 7),
        (op("AllReduce", "update", 1), 8.5, 10),
        (op("Pointwise", "update"), 10, 11),
    ]
    path = tmp_path / "saved.json"
    timeline = [{"op": i, "start_ms": row[1], "end_ms": row[2]} for i, row in enumerate(rows)]
    changed = {"ops": [row[0] for row in rows], "timeline": timeline, "findings": []}
    changed["hardware"] = measured["hardware"] | {"kind": "cuda"}
    changed["step_ms"] = measured["step_ms"] | {"median": 11}
    path.write_text(json.dumps(measured | changed))
    return path


def test_the_timeline_is_replayed_with_the_times_of_a_ring(netlap, saved):
    def predict(flags):
        return json.loads(netlap("profile", saved, *flags.split(), "--json", "-").stdout)

    found = predict("--link-speed 1 --link-latency 0 --predict-gpus 1,2,4")
    assert [each["hidden_ms"] for each in found["collectives"]] == pytest.approx([0, 2, 0.5])
    # On two cards the buckets take 4 and 1 ms, and end at 10; on four, 6 and 1.5, and end at 12.5.
    assert [step["step_ms"] for step in found["prediction"]["steps"]] == pytest.approx(
        [10, 11, 13.5]
    )
    # On a fast link only the latency of the loss's 14 hops shows.
    (step,) = predict("--link-speed 1000 --link-latency 10 --predict-gpus 8")["prediction"]["steps"]
    assert step["step_ms"] == pytest.approx(10.14)


def test_a_prediction_is_marked_as_one(netlap, measured, saved):
    assert measured["prediction"]["measured"] is False
    assert [step["gpus"] for step in measured["prediction"]["steps"]] == [2, 4, 8]
    assert "Prediction, not a measurement" in netlap("profile", saved).stdout


def test_a_prediction_needs_a_link_and_collectives(netlap, tmp_path):
    assert "needs --link-speed" in netlap(*PROFILE.split(), "--predict-gpus", 8, status=2).stderr
    assert "needs --train" in netlap("profile", "small-cnn", "--link-speed", 1, status=2).stderr
    netlap(*PROFILE.split(), "--json", tmp_path / "plain.json")
    refused = netlap("profile", tmp_path / "plain.json", "--link-speed", 1, status=2)
    assert "has no collectives" in refused.stderr
