"""Times a workload in FP16 and in 8 bits, in one run: quantized.py NETWORK:infer:BATCH KIND...

A kind is int8 or fp8, from `netlap quantize`, or ort, from ONNX Runtime's `quantize_static`. The
weights and the calibration data are seeded noise, so only the times mean anything. Other flags go
to `netlap compare`.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from export import export
from gpu_peer import PROGRAM
from workloads import network_named

CALIBRATION_SAMPLES = 4


def by_onnx_runtime(model: Path, data: Path, out: Path) -> None:
    from onnxruntime import quantization

    batches = iter([dict(np.load(data))])

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> object:
            return next(batches, None)

    quantization.quantize_static(model, out, Reader())


def write_models(workload: str, kinds: list[str], folder: Path) -> list[Path]:
    """The float model, and then one of each kind."""
    model, data = folder / "fp16.onnx", folder / "data.npz"
    export(workload, model)
    inputs = network_named(workload.split(":")[0]).inputs(CALIBRATION_SAMPLES)
    np.savez(data, allow_pickle=False, **{f"x{i}": x.numpy() for i, x in enumerate(inputs)})
    paths = [folder / f"{kind}.onnx" for kind in kinds]
    for path in paths:
        if path.stem == "ort":
            by_onnx_runtime(model, data, path)
        else:
            command = [PROGRAM, "quantize", model, "--to", path.stem, "--data", data, "-o", path]
            subprocess.run(list(map(str, command)), check=True)
    return [model, *paths]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload")
    parser.add_argument("kinds", nargs="+", choices=["int8", "fp8", "ort"])
    options, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        names = [path.name for path in write_models(options.workload, options.kinds, Path(folder))]
        batch = options.workload.split(":")[2]
        command = [str(PROGRAM), "compare", *names, "--precision", "fp16", "--batch", batch, *flags]
        return subprocess.run(command, cwd=folder, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
