"""Data parallelism gives one rank's numbers, or with batch norm those of PyTorch's DDP."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import PROGRAM
from PIL import Image
from ranks import SHARED_CARD, Ranks, finish, free_port, mpirun, started
from safetensors.numpy import load_file
from torch import nn
from training import error, export, save_data, train, weights_of

ON_GPU = pytest.param(Ranks("cuda", 2), marks=pytest.mark.gpu, id="cuda-2")
TWO = [pytest.param(Ranks("cpu", 2), id="cpu-2"), ON_GPU]
EACH = [*TWO, pytest.param(Ranks("cpu", 3), id="cpu-3")]
# Buckets this small give each parameter a collective of its own.
QUICK = "--tune=off --bucket-mib 0.0001"


def network(*middle):
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, bias=False),
        *middle,
        nn.Tanh(),
        nn.Conv2d(8, 8, 3),
        nn.Flatten(),
        nn.Linear(32, 5),
    )


def samples(count, seed=0):
    random = np.random.default_rng(seed)
    return random.normal(size=(count, 3, 6, 6)).astype("f"), random.integers(5, size=count)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return export(network(), torch.zeros(2, 3, 6, 6), tmp_path_factory.mktemp("m") / "m.onnx")


def changes(model, trained):
    before = weights_of(model)
    return {name: trained[name].astype(float) - value for name, value in before.items()}


def expect_one_ranks_run(ranks, model, data, flags, *more, batch=4, tolerance=1e-4):
    """Trains on the ranks, and on one at the summed batch."""
    one = Ranks(ranks.device, 1)
    expected = train(one, model, data, f"{QUICK} {flags} --batch {batch * ranks.size}", *more)
    wanted = changes(model, weights_of(expected.path))
    found = train(ranks, model, data, f"{QUICK} {flags} --batch {batch}", *more)
    assert error(changes(model, weights_of(found.path)), wanted) < tolerance
    np.testing.assert_allclose(found.losses, expected.losses, rtol=tolerance)
    for epoch, reference in zip(found.epochs, expected.epochs, strict=True):
        for key in epoch.keys() - {"samples_per_second", "data_wait_share"}:
            assert epoch[key] == pytest.approx(reference[key], rel=tolerance), key
    return found


@pytest.mark.parametrize("ranks", EACH)
def test_ranks_give_the_weights_of_one_even_if_the_last_batch_leaves_some_nothing(
    ranks, model, tmp_path
):
    data = save_data(tmp_path / "data.npz", *samples(25))
    validation = save_data(tmp_path / "validation.npz", *samples(13, seed=1))
    flags = "--epochs 2 --lr 0.05 --momentum 0.9 --clip-norm 1 --schedule cosine"
    found = expect_one_ranks_run(ranks, model, data, flags, "--validation", validation)
    assert [epoch["samples"] for epoch in found.epochs] == [25, 25]
    assert (found.ranks, found.batch, found.global_batch) == (ranks.size, 4, 4 * ranks.size)
    assert found.stderr.count(f"{ranks.size} ranks") == 1


@pytest.mark.parametrize("ranks", EACH)
def test_unequal_shares_weights_and_ignored_labels_count_as_on_one_rank(ranks, model, tmp_path):
    x, target = samples(29)
    target[1:12:2] = -100
    weight = np.random.default_rng(2).uniform(0, 2, 29).astype("f")
    np.savez(tmp_path / "data.npz", x=x, target=target, sample_weight=weight)
    data = tmp_path / "data.npz"
    flags = "--epochs 2 --no-shuffle --optimizer adamw --lr 0.01 --accumulate 2"
    expect_one_ranks_run(ranks, model, data, flags, "--validation", data, tolerance=5e-4)


@pytest.mark.parametrize("ranks", TWO)
def test_a_fixed_batch_is_filled_up_with_samples_that_do_not_count(ranks, model, tmp_path):
    fixed = export(network(), torch.zeros(4, 3, 6, 6), tmp_path / "fixed.onnx", dynamic=())
    x, _ = samples(11)
    data = save_data(tmp_path / "data.npz", x, x[:, 0, 0, :5])
    flags = f"{QUICK} --loss mse --lr 0.1 --epochs 2"
    one = train(Ranks(ranks.device, 1), model, data, f"{flags} --batch 8")
    wanted = changes(model, weights_of(one.path))
    assert error(changes(fixed, weights_of(train(ranks, fixed, data, flags).path)), wanted) < 1e-4


@pytest.mark.parametrize("ranks", TWO)
def test_all_ranks_skip_a_step_that_overflows_on_one(ranks, model, tmp_path):
    x, _ = samples(32)
    target = x[:, 0, 0, :5].copy()
    target[9] = 1e6  # of rank 1, in the second batch
    data = save_data(tmp_path / "data.npz", x, target)
    flags = "--loss mse --lr 0.05 --no-shuffle --precision fp16 --loss-scale 64"
    found = expect_one_ranks_run(ranks, model, data, flags, tolerance=5e-3)
    assert found.epochs[0]["skipped_steps"] == 1


@pytest.fixture(scope="module")
def ddp(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ddp")
    with_norm = network(nn.BatchNorm2d(8))
    export(with_norm, torch.zeros(2, 3, 6, 6), folder / "m.onnx")
    torch.save(with_norm, folder / "model.pt")
    # The last batch is short, but splits evenly, or DistributedSampler would repeat samples.
    save_data(folder / "data.npz", *samples(42))
    script = Path(__file__).with_name("ddp_reference.py")
    subprocess.run([sys.executable, script, folder, "2", "3"], check=True, timeout=300)
    return folder


@pytest.mark.parametrize("ranks", EACH)
def test_batch_norm_gives_the_weights_of_distributed_data_parallel(ranks, ddp):
    model, data = ddp / "m.onnx", ddp / "data.npz"
    flags = f"{QUICK} --batch 4 --epochs 2 --no-shuffle --lr 0.05 --momentum 0.9"
    found = train(ranks, model, data, flags, "--validation", data)
    trained, expected = weights_of(found.path), np.load(ddp / f"ddp-{ranks.size}.npz")
    assert "1.running_var" in expected
    for name, change in changes(model, expected).items():
        assert error(changes(model, trained), {name: change}) < 1e-3, name
    # Every rank validates with rank 0's running statistics, which are those of the trained file.
    reference = torch.load(ddp / "model.pt", weights_only=False).eval()
    reference.load_state_dict({k: torch.tensor(v) for k, v in trained.items()}, strict=False)
    x, target = map(torch.tensor, samples(42))
    loss = nn.functional.cross_entropy(reference(x), target).item()
    assert found.epochs[-1]["validation_loss"] == pytest.approx(loss, rel=1e-4)


@pytest.mark.parametrize("ranks", TWO)
def test_each_rank_draws_its_own_dropout_mask(ranks, tmp_path):
    layers = nn.Sequential(nn.Linear(1, 4096, bias=False), nn.Dropout(0.5))
    model = export(layers, torch.zeros(2, 1), tmp_path / "m.onnx")
    data = save_data(tmp_path / "data.npz", np.ones((2, 1), "f"), np.full((2, 4096), 9, "f"))
    found = train(ranks, model, data, f"{QUICK} --batch 1 --loss l1 --lr 1")
    (change,) = changes(model, weights_of(found.path)).values()
    assert np.mean(change == 0) == pytest.approx(0.25, abs=0.04)  # dropped on both ranks


@pytest.mark.parametrize("ranks", TWO)
def test_a_checkpoint_resumes_on_another_number_of_ranks(ranks, model, tmp_path):
    data = save_data(tmp_path / "data.npz", *samples(41))
    flags = f"{QUICK} --optimizer adam --lr 0.01"
    one = Ranks(ranks.device, 1)
    whole = train(one, model, data, f"{flags} --batch 12 --steps 9")
    wanted = changes(model, weights_of(whole.path))
    flags += f" --checkpoint {tmp_path / 'run'} --resume"
    train(one, model, data, f"{flags} --batch 12 --steps 2")
    train(ranks, model, data, f"{flags} --batch 6 --steps 5")
    refused = ranks("train", model, "--data", data, *flags.split(), "--batch", 12, status=2)
    assert "its batch is 12, but this run's is 24, over all 2 ranks" in refused.stderr
    last = Ranks("cpu", 3) if ranks.device == "cpu" else one
    found = train(last, model, data, f"{flags} --batch {12 // last.size} --steps 9")
    assert error(changes(model, weights_of(found.path)), wanted) < 5e-4
    assert found.epochs[0]["loss"] == pytest.approx(whole.epochs[1]["loss"], rel=1e-4)
    assert load_file(tmp_path / "run" / "checkpoint.safetensors")["netlap.updates"] == 9


@pytest.mark.parametrize("ranks", TWO)
def test_rank_0_names_the_unreadable_samples_of_all(ranks, model, tmp_path):
    random = np.random.default_rng(0)
    for i in range(10):
        path = tmp_path / "photos" / f"class{i // 2}" / f"{i}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(256, size=(9, 9, 3), dtype=np.uint8)).save(path)
        if i in (1, 9):  # the second is all that rank 1 has of the last batch
            path.write_bytes(path.read_bytes()[:60])
    found = expect_one_ranks_run(ranks, model, tmp_path / "photos", "--no-shuffle --lr 0.1")
    assert [Path(entry["sample"]).name for entry in found.unreadable] == ["1.png", "9.png"]
    assert found.stderr.count("skipping a sample") == 2


@pytest.mark.parametrize("ranks", TWO)
def test_profile_shows_each_collective(ranks, model):
    flags = "--train --batch 4 --bucket-mib 0.0001 --warmup 0 --duration 0 --link-speed 1 --json -"
    profile = json.loads(ranks("profile", model, *flags.split()).stdout)
    loss, *buckets = profile["collectives"]
    assert (loss["name"], loss["bytes"]) == ("loss", 8)
    # From the last layer to the first, each padded to eight values.
    assert [bucket["bytes"] // 4 for bucket in buckets] == [160, 8, 576, 8, 216]
    for collective in profile["collectives"]:
        assert collective["engine"] == {"cpu": "mpi", "cuda": "nccl"}[ranks.device]
        assert 0 <= collective["hidden_ms"] <= collective["time_ms"] + 1e-9
    assert profile["prediction"]["measured"] is False


def own_machine(variable):
    """Runs the program as a rank that NCCL takes for the only one on its machine."""
    return ["sh", "-c", f'NCCL_HOSTID=rank-${variable} exec "$@"', "sh", PROGRAM]


def under_mpirun(*args):
    with started([*mpirun(2), *own_machine("OMPI_COMM_WORLD_RANK"), *args], **SHARED_CARD) as job:
        return finish(job)


def under_torchrun(*args):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2, "--no-python"]
    torchrun += ["--master-addr", "127.0.0.1", "--master-port", free_port()]
    with started([*torchrun, *own_machine("RANK"), *args], **SHARED_CARD) as job:
        return finish(job)


def as_under_srun(*args):
    """With the variables that Slurm gives the tasks of a step."""
    step = {"SLURM_STEP_NUM_TASKS": 2, "SLURM_STEP_TASKS_PER_NODE": "1(x2)", "SLURM_LOCALID": 0}
    step |= {"SLURM_STEP_NODELIST": "127.0.0.[1-2]", "SLURM_JOB_ID": free_port(), **SHARED_CARD}
    command = [*own_machine("SLURM_PROCID"), *args]
    with (
        started(command, SLURM_PROCID=0, **step) as first,
        started(command, SLURM_PROCID=1, **step) as second,
    ):
        assert finish(second).stdout == ""
        return finish(first)


@pytest.mark.gpu
@pytest.mark.parametrize("launch", [under_mpirun, under_torchrun, as_under_srun])
def test_nccl_ranks_find_each_other_under_a_launcher(launch, model, tmp_path):
    data = save_data(tmp_path / "data.npz", *samples(25))
    wanted = train(Ranks("cuda", 1), model, data, "--tune=off --lr 0.1 --batch 8").losses
    # With tuning, so that rank 1 has choices to follow.
    found = train(launch, model, data, "--device cuda:0 --lr 0.1 --batch 4 --tune-budget 3")
    assert "2 ranks, connected by NCCL" in found.stderr
    np.testing.assert_allclose(found.losses, wanted, rtol=1e-3)
