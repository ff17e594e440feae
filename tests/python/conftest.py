"""Fixtures for the tests that drive the program and compare it with PyTorch or ONNX Runtime."""

import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("NETLAP", ROOT / "build" / "netlap"))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests never read or write the user's cache."""
    os.environ["NETLAP_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def netlap():
    """Runs the program, asserts its exit status, and returns the finished process."""

    def run(*args, status=0, **options):
        command = [str(PROGRAM), *map(str, args)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
        assert done.returncode == status, f"{command}\n{done.stdout}\n{done.stderr}"
        return done

    return run


@pytest.fixture
def result(netlap):
    """Runs the program, and returns what its --json writes."""
    return lambda *args, **options: json.loads(netlap(*args, "--json", "-", **options).stdout)


@pytest.fixture
def on_a_busy_core():
    """Options that make the program share its one core with a process that spins."""
    options = {"preexec_fn": lambda: os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})}
    with subprocess.Popen([sys.executable, "-c", "while True: pass"], **options) as busy:
        yield options
        busy.kill()


@pytest.fixture(scope="session")
def from_hub():
    """Calls a function that downloads from the model hub, and skips the test if that fails."""
    hub = pytest.importorskip("huggingface_hub")
    options = {}
    try:
        hub.get_hf_file_metadata(hub.hf_hub_url("Xenova/whisper-tiny", "config.json"), timeout=30)
    except Exception:
        options["local_files_only"] = True  # or each download would wait and retry for minutes

    def fetch(download, name, *args, **named):
        try:
            return download(name, *args, **named, **options)
        except OSError as error:
            pytest.skip(f"{name} cannot be downloaded: {error}")

    return fetch


@functools.cache
def why_no_gpu():
    probe = [PROGRAM, "run", "gemm:m=8,n=8,k=8", "--device", "cuda", "--tune", "off"]
    done = subprocess.run(probe, capture_output=True, text=True)
    return done.stderr.strip() if done.returncode == 3 else None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and why_no_gpu():
        pytest.skip(f"no GPU: {why_no_gpu()}")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param
