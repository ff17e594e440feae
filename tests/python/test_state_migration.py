"""Checkpoints of release 1 resume, although it chose a model's parameters by other rules.

Each old state is made from a model that today has the parameters that release 1 saw.
"""

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper
from onnx_cases import parse
from training import save_data, train, weights_of

X = np.float32(np.random.default_rng(0).uniform(0.5, 2, (4, 3)))
VALUES = {"w": [1, 0.5, 2], "u": [1, 0.5, 2], "c": [0.1, 0.2, 0.3], "p": [2.5], "two": [2]}
VALUES |= {"m": [0, 0, 0], "v": [1, 1, 1]}
POWER = "a = Pow(x, p)  b = Mul(a, w)  y = Add(b, c)"
HELD_POWER = "k = Constant<value=float{2.5}>()  a = Pow(x, k)  b = Mul(a, w)  y = Add(b, c)"
UNTIED = "a = Add(x, w)  b = Mul(a, u)  y = Add(b, c)"
TIED = "u = Identity(w)  " + UNTIED


@pytest.fixture
def run(netlap, tmp_path):
    """Trains the model up to a step, from the checkpoint if there is one."""
    data = save_data(tmp_path / "data.npz", X, X[::-1])
    path = tmp_path / "model.onnx"

    def run(nodes, names, steps, *more, status=0, checkpoint="checkpoint"):
        model = parse(f"g (float[4,3] x) => (float[4,3] y) {{ {nodes} }}")
        for name in names.split():
            model.graph.initializer.append(numpy_helper.from_array(np.float32(VALUES[name]), name))
        onnx.save(model, path)
        flags = f"--device cpu --loss mse --lr 0.01 --momentum 0.9 --steps {steps} --resume"
        more = (*more, "--checkpoint", tmp_path / checkpoint)
        if status:
            return netlap("train", path, "--data", data, *flags.split(), *more, status=status)
        return train(netlap, path, data, flags, *more)

    return run


def expect_as_pytorch(path, forward, names, first_steps=None):
    """Four steps. `first_steps` has the step at which a parameter joins."""
    values = {n: torch.tensor(np.float32(VALUES[n]), requires_grad=True) for n in names.split()}
    optimizer = torch.optim.SGD(values.values(), lr=0.01, momentum=0.9)
    x = torch.tensor(X)
    for step in range(4):
        optimizer.zero_grad()
        (forward(x, **values) - x.flip(0)).square().mean().backward()
        for name, first in (first_steps or {}).items():
            if step < first:
                values[name].grad = None
        optimizer.step()
    found = weights_of(path)
    assert set(found) == set(values)
    for name, value in values.items():
        assert found[name] == pytest.approx(value.detach().numpy(), abs=1e-5), name


def test_an_exponent_that_was_held_joins_the_training(run):
    run(HELD_POWER, "w c", 2)
    assert 'release 1 did not train "p"' in run(POWER, "p w c", 3).stderr
    last = run(POWER, "p w c", 4)
    assert "release 1" not in last.stderr
    expect_as_pytorch(last.path, lambda x, p, w, c: x**p * w + c, "p w c", {"p": 2})


def test_copies_that_were_trained_apart_stay_apart(run, netlap, tmp_path):
    run(UNTIED, "w u c", 2)
    for steps in (3, 4):
        last = run(TIED, "w c", steps)
        assert 'release 1 trained "u" apart from "w"' in last.stderr
    expect_as_pytorch(last.path, lambda x, w, u, c: (x + w) * u + c, "w u c")
    onnx.checker.check_model(last.path)

    weights = tmp_path / "checkpoint" / "checkpoint.safetensors"
    again = run(TIED, "w c", 1, "--weights", weights, checkpoint="other")
    assert again.losses == run(TIED, "w c", 5).losses


def test_a_frozen_copy_stays_apart(run):
    run(UNTIED, "w u c", 2, "--freeze", "u")
    assert "frozen parameters" in run(TIED, "w c", 4, status=2).stderr
    last = run(TIED, "w c", 4, "--freeze", "u")
    expect_as_pytorch(last.path, lambda x, w, u, c: (x + w) * u + c, "w u c", {"u": 4})


def test_todays_tied_state_stays_tied(run):
    run(TIED, "w c", 2)
    last = run(TIED, "w c", 4)
    assert "release 1" not in last.stderr
    expect_as_pytorch(last.path, lambda x, w, c: (x + w) * w + c, "w c")


def test_a_formulas_exponent_that_was_trained_is_held(run):
    formula = "a = Sub(x, w)  b = {}  y = Mul(b, two)"
    run(formula.format("Mul(a, a)"), "w two", 2)
    last = run(formula.format("Pow(a, two)"), "w two", 4)
    assert 'release 1 trained "two"' in last.stderr
    assert weights_of(last.path)["two"] == 2


def test_statistics_that_were_trained_lose_their_optimizer_state(run):
    spelled_out = "a = Sub(x, m)  b = Div(a, v)  d = Mul(b, w)  y = Add(d, c)"
    saved = weights_of(run(spelled_out, "w c m v", 2).path)
    last = run("y = BatchNormalization(x, w, c, m, v)", "w c m v", 4, "--freeze-bn")
    assert 'optimizer state for "m", "v"' in last.stderr
    assert np.array_equal(weights_of(last.path)["m"], saved["m"])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((HELD_POWER, "w c", 2, "--freeze", "c"), (POWER, "p w c", 4)),
        ((HELD_POWER, "w c", 2), (POWER, "p w c", 4, "--freeze", "c")),
        ((POWER, "p w c", 2, "--freeze", "p"), (POWER, "p w c", 4)),
        ((POWER, "p w c", 2), (POWER, "p w c", 4, "--freeze", "p")),
        ((HELD_POWER, "w c", 2), (POWER.replace("Pow", "Mul"), "p w c", 4)),
        ((UNTIED, "w u c", 2), (POWER, "p w c", 4)),
    ],
)
def test_another_model_or_frozen_set_is_still_refused(run, first, second):
    run(*first)
    said = run(*second, status=2).stderr
    assert "another model" in said and "release 1" not in said
