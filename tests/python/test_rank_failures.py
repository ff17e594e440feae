"""Whatever befalls one rank ends all of them, is named, and leaves a whole checkpoint."""

import os
import re
import signal
import time

import numpy as np
import pytest
from conftest import PROGRAM
from ranks import TIMEOUT, Ranks, finish, mpirun, session_of, started
from safetensors.numpy import load_file
from test_ranks import EACH, QUICK, TWO, model, samples  # noqa: F401
from training import save_data


@pytest.fixture
def job(model, tmp_path):  # noqa: F811
    """The arguments of a run on 48 samples, which a test may write anew."""
    save_data(tmp_path / "data.npz", *samples(48))
    paths = ["--data", tmp_path / "data.npz", "--checkpoint", tmp_path / "run"]
    return ["train", model, *paths, *QUICK.split()]


def updates_in(folder):
    return int(load_file(folder / "checkpoint.safetensors")["netlap.updates"])


def disturb_last_rank(ranks, job, tmp_path, number, *more):
    """Signals it once a checkpoint exists. Checks that all end, and that the run can go on."""
    endless = [*job, "--batch", 12 // ranks.size, "--epochs", 10**6, *more]
    with started(ranks.command(*endless), TMPDIR=tmp_path) as process:
        deadline = time.monotonic() + TIMEOUT
        while not (tmp_path / "run" / "checkpoint.safetensors").exists():
            assert process.poll() is None, process.communicate()
            assert time.monotonic() < deadline
            time.sleep(0.05)
        os.kill(ranks.pid_of(process, ranks.size - 1), number)
        done = finish(process, status=None)
        while session_of(process):
            assert time.monotonic() < deadline
            time.sleep(0.05)
    steps = updates_in(tmp_path / "run") + 1
    Ranks("cpu", 1)(*job, "--batch", 12, "--steps", steps, "--resume")
    assert updates_in(tmp_path / "run") == steps
    return done


@pytest.mark.parametrize("ranks", EACH)
def test_a_killed_rank_ends_all(ranks, job, tmp_path):
    done = disturb_last_rank(ranks, job, tmp_path, signal.SIGKILL)
    assert done.returncode == {"cpu": 128 + signal.SIGKILL, "cuda": 3}[ranks.device]
    assert re.search(rf"rank {ranks.size - 1} .*signal 9", done.stderr), done.stderr


@pytest.mark.parametrize("ranks", EACH)
def test_a_stuck_rank_ends_all(ranks, job, tmp_path):
    seconds = {"cpu": 4, "cuda": 10}[ranks.device]
    done = disturb_last_rank(ranks, job, tmp_path, signal.SIGSTOP, "--rank-timeout", seconds)
    assert done.returncode == 3
    assert done.stderr.count(f"error: rank {ranks.size - 1} is dead or stuck") == 1, done.stderr
    assert f"waited {seconds} s" in done.stderr


@pytest.mark.parametrize("ranks", TWO)
def test_a_signal_to_one_rank_stops_all_at_the_same_step(ranks, job, tmp_path):
    done = disturb_last_rank(ranks, job, tmp_path, signal.SIGUSR1)
    assert done.returncode == 128 + signal.SIGUSR1
    assert done.stderr.count("interrupted; saved") == 1


@pytest.mark.parametrize("ranks", TWO)
@pytest.mark.parametrize(
    ("damaged", "cause"),
    [(0, 'the loss is NaN: the first NaN is in the batch\'s "x"'), (1, '"target" holds class 7')],
)
def test_rank_0_reports_and_saves_when_another_meets_a_bad_sample(
    ranks, job, tmp_path, damaged, cause
):
    arrays = samples(48)
    arrays[damaged][19] = [np.nan, 7][damaged]
    save_data(tmp_path / "data.npz", *arrays)
    done = ranks(*job, "--batch", 4, "--no-shuffle", status=2)
    assert done.stderr.count("error: ") == 1
    assert f"error: rank 1: step 3: {cause}" in done.stderr
    assert "sample 17, sample 19" in done.stderr
    assert updates_in(tmp_path / "run") == 2


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ("--lr 0.5", "rank 1: this rank has --lr 0.5, but rank 0 has no --lr"),
        ("--data fewer.npz", "rank 1: this rank has 40 samples, but rank 0 has 48 samples"),
        ("--data absent.npz", r"rank 1: .*absent\.npz"),
    ],
)
def test_ranks_that_were_started_differently_do_not_train(job, tmp_path, own, message):
    save_data(tmp_path / "fewer.npz", *samples(40))
    both = [PROGRAM, *job, "--device", "cpu"]
    command = [*mpirun(1), *both, ":", "-n", 1, "--wdir", tmp_path, *both, *own.split()]
    with started(command) as process:
        assert re.search(f"error: {message}", finish(process, status=2).stderr)


def test_requests_that_cannot_be_met_say_what_to_do(netlap, job):
    cpu = [*job, "--device", "cpu"]
    assert "use mpirun -n 2" in netlap(*cpu, "--gpus", 2, status=2).stderr
    torchrun = os.environ | {"RANK": "0", "WORLD_SIZE": "2"}
    assert "use mpirun -n 2" in netlap(*cpu, env=torchrun, status=2).stderr
    assert "has started 2 ranks" in netlap(*cpu, "--gpus", 3, env=torchrun, status=2).stderr
    no_gpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    assert netlap(*job, "--gpus", 2, env=no_gpu, status=3).stderr.count("error: ") == 1


def test_one_process_of_a_job_can_train_alone(netlap, job):
    batch_script = os.environ | {"SLURM_PROCID": "0", "SLURM_NTASKS": "4"}
    assert "48 samples" in netlap(*job, "--device", "cpu", env=batch_script).stdout
    torchrun = os.environ | {"RANK": "1", "WORLD_SIZE": "2"}
    assert (
        "resuming" in netlap(*job, "--device", "cpu", "--gpus", 1, "--resume", env=torchrun).stderr
    )
