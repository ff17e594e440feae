"""Runs the Fashion-MNIST recipe of docs/training.md in FP32 and FP16, and checks the accuracies."""

import argparse
import json
import subprocess
import sys
import time

RECIPE = "--optimizer adam --lr 0.002 --schedule cosine --batch 128 --epochs 3"
LEAST_ACCURACY = 0.9
LARGEST_GAP = 0.005


def accuracy(program: str, data: str, precision: str, flags: list[str]) -> float:
    command = [program, "train", "small-cnn", "--data", data, "--precision", precision]
    start = time.monotonic()
    output = subprocess.check_output([*command, *RECIPE.split(), *flags, "--json", "-"])
    result = json.loads(output)
    last = result["epochs"][-1]
    print(
        f"{result['device']}, {precision}: {last['validation_accuracy']:.2%} test accuracy, "
        f"{last['samples_per_second']:.0f} samples/s, {last['data_wait_share']:.0%} waiting for "
        f"data, {time.monotonic() - start:.1f} s in all"
    )
    return float(last["validation_accuracy"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to netlap train.")
    parser.add_argument("--program", default="build/netlap")
    parser.add_argument("--data", default="/usr/share/datasets/fashion-mnist")
    options, flags = parser.parse_known_args()
    full, half = (accuracy(options.program, options.data, p, flags) for p in ("fp32", "fp16"))
    return 0 if full >= LEAST_ACCURACY and abs(full - half) <= LARGEST_GAP else 1


if __name__ == "__main__":
    sys.exit(main())
