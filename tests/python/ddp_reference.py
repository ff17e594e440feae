"""Trains with PyTorch's DistributedDataParallel on Gloo: ddp_reference.py FOLDER RANKS...

Reads model.pt and data.npz from the folder, and writes rank 0's state as ddp-RANKS.npz.
"""

import multiprocessing
import os
import sys
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


def train(folder, rank, ranks):
    store = f"file://{folder}/store-{ranks}"
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=ranks)
    model = torch.load(folder / "model.pt", weights_only=False)
    replica = torch.nn.parallel.DistributedDataParallel(model)
    arrays = np.load(folder / "data.npz")
    data = TensorDataset(torch.tensor(arrays["x"]), torch.tensor(arrays["target"]))
    loader = DataLoader(data, batch_size=4, sampler=DistributedSampler(data, shuffle=False))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    for x, target in 2 * list(loader):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(replica(x), target).backward()
        optimizer.step()
    if rank == 0:
        state = {k: v.numpy() for k, v in model.state_dict().items() if v.is_floating_point()}
        np.savez(folder / f"ddp-{ranks}.npz", **state)
    dist.barrier()


if __name__ == "__main__":
    os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    torch.set_num_threads(1)
    torch.optim.SGD([torch.zeros(1)])  # loads its many modules once, before the forks
    fork = multiprocessing.get_context("fork")
    workers = [
        fork.Process(target=train, args=(Path(sys.argv[1]), rank, ranks))
        for ranks in map(int, sys.argv[2:])
        for rank in range(ranks)
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    sys.exit(any(worker.exitcode for worker in workers))
