"""Trains with DistributedDataParallel, and resumes exactly, on any number of ranks.

torchrun --standalone --nproc-per-node 2 examples/distributed.py FOLDER --stop-after 25
torchrun --standalone --nproc-per-node 4 examples/distributed.py FOLDER
"""

import argparse
import os
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

import stloader

GLOBAL_BATCH = 64


def make_data(folder):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1280, 16)).astype(np.float32)
    np.save(folder / "x.npy", x)
    np.save(folder / "y.npy", np.tanh(x @ rng.normal(size=(16, 1))).astype(np.float32))


def save(path, **state):
    """The loader's state is the same on all ranks, so one of them saves it."""
    if dist.get_rank() == 0:
        torch.save(state, path.with_suffix(".new"))
        path.with_suffix(".new").replace(path)


def train(folder, device, epochs, stop_after):
    fields = stloader.open(folder / "x.npy"), stloader.open(folder / "y.npy")
    # The rank and the world size come from the process group.
    batch_size = GLOBAL_BATCH // dist.get_world_size()
    loader = stloader.Loader(fields, batch_size, shuffle=True, device=device)

    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(nn.Linear(16, 1).to(device))
    optimizer = torch.optim.SGD(model.parameters(), 0.02, momentum=0.9)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}

    step, checkpoint = 0, folder / "checkpoint.pt"
    if checkpoint.exists():
        state = torch.load(checkpoint, map_location=device)
        step = state["step"]
        for name, part in parts.items():
            part.load_state_dict(state[name])

    last_step = min(epochs * len(loader), stop_after)
    while step < last_step:
        for x, y in loader:  # goes on from a loaded state, and then through the later epochs
            loss = nn.functional.mse_loss(model(x), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step += 1
            if step % 10 == 0 or step == last_step:
                save(checkpoint, step=step, **{n: part.state_dict() for n, part in parts.items()})
                if dist.get_rank() == 0:
                    print(f"step {step}: loss {loss.item():.4f}")
            if step == last_step:
                break


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="for the made-up data and the checkpoint")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--stop-after", type=int, default=2**63, metavar="STEPS")
    args = parser.parse_args()

    use_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    if use_gpus:
        gpu = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(gpu)
        dist.init_process_group("nccl", device_id=gpu)
    else:
        dist.init_process_group("gloo")
    if dist.get_rank() == 0 and not (args.folder / "y.npy").exists():
        args.folder.mkdir(parents=True, exist_ok=True)
        make_data(args.folder)
    dist.barrier()
    train(args.folder, "cuda" if use_gpus else "cpu", args.epochs, args.stop_after)
    dist.destroy_process_group()
