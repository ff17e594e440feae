"""Full disks, kills and broken caches lose nothing and never give a wrong result."""

import os
import resource
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from conftest import PROGRAM

LAYER = "conv:c=16,k=16,h=16,w=16,kernel=3"


@pytest.mark.parametrize(
    ("command", "option"),
    [("run", "-o"), ("run", "--json"), ("profile", "--trace"), ("profile", "--save-choices")],
)
def test_an_unwritable_path_is_reported_before_the_model_is_read(netlap, tmp_path, command, option):
    (tmp_path / "folder.npz").mkdir()
    for path in [tmp_path / "missing" / "y.npz", tmp_path / "folder.npz"]:
        done = netlap(command, "missing.onnx", option, path, status=2)
        assert f"cannot write {path}" in done.stderr


@pytest.mark.parametrize("name", ["y.npz", "y.safetensors"])
def test_a_write_that_fails_midway_keeps_the_old_file(netlap, tmp_path, name):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    (tmp_path / name).write_bytes(b"yesterday's result")
    options = ["--device", "cpu", "-o", tmp_path / name]
    assert "cannot write" in netlap("run", LAYER, *options, status=2, preexec_fn=limit_files).stderr
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {
        name: b"yesterday's result"
    }


def test_a_full_disk_is_an_error_for_files_and_for_stdout(netlap):
    assert "No space left" in netlap("run", LAYER, "--json", "/dev/full", status=2).stderr
    with open("/dev/full", "w") as full:
        done = subprocess.run([PROGRAM, "run", LAYER], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 2
    assert b"No space left" in done.stderr


def has_nameless_files(folder):
    try:
        os.close(os.open(folder, os.O_WRONLY | os.O_TMPFILE))
    except OSError:
        return False
    return True


def test_a_kill_in_mid_write_leaves_the_old_result_or_the_new(tmp_path):
    output = tmp_path / "y.npz"
    np.savez(output, y=np.zeros(1))

    def has_begun_to_write():
        try:
            return any(
                file.readlink().parent == tmp_path and file.stat().st_size > 4096
                for file in Path(f"/proc/{process.pid}/fd").iterdir()
            )
        except OSError:
            return False

    command = [PROGRAM, "run", "gemm:m=4096,n=4096,k=1", "--device", "cpu", "--tune", "off"]
    with subprocess.Popen([*command, "-o", output], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and not has_begun_to_write():
            os.sched_yield()
        process.kill()
    assert np.load(output)["y"].shape in [(1,), (4096, 4096)]
    if has_nameless_files(tmp_path):
        assert list(tmp_path.iterdir()) == [output]


def test_more_memory_than_there_is_exits_with_3(netlap, device):
    done = netlap("run", "gemm:m=4000000,n=4000000,k=1", "--device", device, status=3)
    assert "TiB" in done.stderr
    named = 'Gemm "/gemm/Gemm"' if device == "cpu" else "while tuning MatMul gemm"
    assert named in " ".join(done.stderr.split())


def test_work_without_end_is_refused(netlap, tmp_path):
    text = """<ir_version: 8, opset_import: ["": 17]> g (float[4] x) => (float[1,1] y)
        <int64[2] s = {35184372088832, 4}> { e = Expand(x, s) y = ReduceSum(e) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    assert "2^38" in netlap("run", tmp_path / "m.onnx", "--device=cpu", status=2).stderr
    netlap("run", "gemm:m=4294967296,n=4294967296,k=1", "--device=cpu", status=2)


@pytest.mark.gpu
def test_without_a_usable_cupti_ops_are_timed_by_events(netlap, tmp_path):
    command = ["cc", "-shared", "-xc", "/dev/null", "-o", tmp_path / "libcupti.so.13"]
    subprocess.run(command, check=True)
    environment = os.environ | {"NETLAP_LIBRARY_PATH": str(tmp_path)}
    words = ["profile", "small-cnn", "--device=cuda", "--tune=off", "--warmup=0", "--duration=0"]
    done = netlap(*words, env=environment)
    assert "timed by events" in done.stdout
    assert "libcupti.so.13 is too old" in done.stderr


# Just enough of NVIDIA's libraries for netlap to ask their versions.
SOUND_LIBRARIES = {
    "libcuda.so.1": {
        "cuInit": "(int flags) { return 0; }",
        "cuGetErrorString": '(int code, const char** text) { *text = "a mismatch"; return 0; }',
        "cuDeviceGetCount": "(int* count) { *count = 1; return 0; }",
        "cuDeviceGet": "(int* device, int ordinal) { return 0; }",
        "cuDriverGetVersion": "(int* version) { *version = 13000; return 0; }",
        "cuDeviceGetName": '(char* name) { __builtin_strcpy(name, "Tesla V100"); return 0; }',
        "cuDeviceGetAttribute": None,
    },
    "libnvrtc.so.13": {"nvrtcVersion": "(int* major, int* minor) { *major = 13; return 0; }"},
    "libcublasLt.so.13": {"cublasLtGetVersion": "() { return 130100; }"},
    "libcudnn.so.9": {
        "cudnnGetCudartVersion": "() { return 13000; }",
        "cudnnGetVersion": "() { return 91900; }",
    },
}


@pytest.mark.parametrize(
    ("function", "definition", "message"),
    [
        ("cuInit", "(int flags) { return 803; }", "CUDA: cuInit: a mismatch"),
        ("cuDriverGetVersion", "(int* v) { *v = 12040; return 0; }", "driver supports CUDA 12.4"),
        ("cudnnGetCudartVersion", "() { return 12080; }", "libcudnn.so.9 is built for CUDA 12"),
        ("cudnnGetCudartVersion", None, "libcudnn.so.9 is too old"),
        ("cudnnGetVersion", "() { return 90102; }", "cuDNN 9.1 is too old: netlap needs 9.12"),
        (
            "cuDeviceGetAttribute",
            "(int* value, int which) { *value = which == 75 ? 7 : 0; return 0; }",
            "the Tesla V100 is too old: its compute capability is 7.0",
        ),
    ],
)
def test_a_library_mismatch_exits_with_3(netlap, tmp_path, function, definition, message):
    for file, sound in SOUND_LIBRARIES.items():
        functions = sound | {function: definition} if function in sound else sound
        source = "".join(f"long {name}{rest}\n" for name, rest in functions.items() if rest)
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / file]
        subprocess.run(command, input=source, text=True, check=True)
    environment = os.environ | {"NETLAP_LIBRARY_PATH": str(tmp_path)}
    done = netlap("run", LAYER, "--device", "cuda", status=3, env=environment)
    if "no CUDA support" in done.stderr:
        pytest.skip("this build has no GPU backend")
    assert message in done.stderr
    assert message in netlap("run", LAYER, env=environment).stderr, "auto says why it takes the CPU"


@pytest.fixture
def result(netlap, tmp_path):
    """A layer's output on the GPU; the CPU has nothing to tune or compile, and so no cache."""

    def run(cache, name="y.npz"):
        environment = os.environ | {"NETLAP_CACHE_DIR": str(cache)}
        netlap("run", LAYER, "--device", "cuda", "-o", tmp_path / name, env=environment)
        return np.load(tmp_path / name)["y"]

    return run


@pytest.mark.gpu
@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: data[:-9] + bytes(9)],
    ids=["emptied", "cut", "overwritten"],
)
def test_a_damaged_cache(result, tmp_path, damage):
    expected = result(tmp_path / "cache")
    entries = [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    assert entries
    for path in entries:
        path.write_bytes(damage(path.read_bytes()))
    np.testing.assert_allclose(result(tmp_path / "cache"), expected, atol=1e-4)


@pytest.mark.gpu
def test_a_cache_that_cannot_be_written(result, tmp_path):
    (tmp_path / "file").touch()  # unlike permissions, this stops root too
    np.testing.assert_allclose(
        result(tmp_path / "file" / "cache"), result(tmp_path / "cache"), atol=1e-4
    )


@pytest.mark.gpu
def test_processes_that_share_a_cache(result, tmp_path):
    expected = result(tmp_path / "alone")
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda i: result(tmp_path / "shared", f"y{i}.npz"), range(3)))
    for actual in [*results, result(tmp_path / "shared")]:
        np.testing.assert_allclose(actual, expected, atol=1e-4)
