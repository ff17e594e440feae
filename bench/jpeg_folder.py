"""Trains ResNet-50 from a folder of JPEG files, and times PyTorch's loader alone on the same files.

The folder is made if it does not exist. Its files are 500x375 and about 110 KB, as ImageNet's are.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

WIDTH, HEIGHT = 500, 375
CLASSES = 10
DISTINCT_PHOTOS = 320
BATCH = 256
LEAST_RATIO = 2.5


def photo(seed: int) -> Image.Image:
    """Overlapping shapes under a texture whose amplitude falls as 1/frequency, as nature's does."""
    random = np.random.default_rng(seed)
    shapes = Image.new("RGB", (WIDTH, HEIGHT), "grey")
    draw = ImageDraw.Draw(shapes)
    for radius in np.sort(4 / random.uniform(0.02, 1, 150))[::-1]:
        x, y = random.uniform(0, WIDTH), random.uniform(0, HEIGHT)
        colour = random.uniform(40, 215) + random.normal(0, 25, 3)
        draw.ellipse((x - radius, y - radius, x + radius, y + radius), tuple(colour.astype(int)))
    frequency = np.hypot(np.fft.fftfreq(HEIGHT)[:, None], np.fft.rfftfreq(WIDTH)) + 1 / WIDTH
    noise = np.fft.irfft2(np.fft.rfft2(random.normal(size=(4, HEIGHT, WIDTH))) / frequency)
    texture = (noise[:1] + 0.3 * noise[1:]).transpose(1, 2, 0) / noise.std()
    pixels = np.asarray(shapes) + random.uniform(15, 45) * texture
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def save_photo(seed: int, path: Path) -> None:
    photo(seed).save(path, quality=90, subsampling="4:2:0" if seed % 2 else "4:4:4")


def make_folder(folder: Path, count: int) -> None:
    paths = [folder / f"class{i % CLASSES}" / f"{i}.jpg" for i in range(count)]
    for path in paths[:CLASSES]:
        path.parent.mkdir(parents=True)
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(save_photo, range(DISTINCT_PHOTOS), paths))
    for i in range(DISTINCT_PHOTOS, count):
        shutil.copyfile(paths[i % DISTINCT_PHOTOS], paths[i])


def pytorch_loader_rate(folder: Path, rounds: int) -> float:
    """With a worker on each core, and the transforms of torchvision's ImageNet recipe."""
    import torch
    from torchvision import datasets, transforms

    steps = [
        transforms.RandomResizedCrop(224),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
    data = datasets.ImageFolder(folder, transforms.Compose(steps))
    workers = len(os.sched_getaffinity(0))
    sampler = torch.utils.data.RandomSampler(data, num_samples=(rounds + 1) * workers * BATCH)
    loader = torch.utils.data.DataLoader(data, BATCH, sampler=sampler, num_workers=workers)
    # Each worker delivers one batch a round. The first round includes their start.
    arrivals = [time.perf_counter() for _ in loader]
    return rounds * workers * BATCH / (arrivals[-1] - arrivals[workers - 1])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to netlap train.")
    parser.add_argument("--program", default="build/netlap")
    parser.add_argument("--folder", type=Path, default=Path("build/jpeg-folder"))
    parser.add_argument("--files", type=int, default=50 * BATCH)
    parser.add_argument("--rounds", type=int, default=4, help="batches from each PyTorch worker")
    parser.add_argument("--make-only", action="store_true")
    options, flags = parser.parse_known_args()
    if not options.folder.exists():
        make_folder(options.folder, options.files)
    sizes = [path.stat().st_size for path in options.folder.rglob("*.jpg")]
    print(f"{len(sizes)} files of {np.mean(sizes) / 1000:.0f} KB on average", flush=True)
    if options.make_only:
        return 0

    command = [options.program, "train", "resnet50", "--data", options.folder, "--json", "-"]
    recipe = f"--precision fp16 --batch {BATCH} --epochs 3".split()
    run = json.loads(subprocess.check_output([*command, *recipe, *flags]))
    for epoch in run["epochs"]:
        print(
            f"{run['device']}, epoch {epoch['epoch']}: {epoch['samples_per_second']:.0f} images/s, "
            f"{epoch['data_wait_share']:.1%} waiting for data, "
            f"{epoch['decoded_on_gpu'] / epoch['samples']:.0%} decoded on the GPU",
            flush=True,
        )
    rate = len(run["epochs"]) / sum(1 / epoch["samples_per_second"] for epoch in run["epochs"])
    peer = pytorch_loader_rate(options.folder, options.rounds)
    print(f"netlap trains on {rate:.0f} images/s, and PyTorch's loader alone delivers {peer:.0f}")
    print(f"ratio: {rate / peer:.2f}")
    return 0 if rate / peer >= LEAST_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
