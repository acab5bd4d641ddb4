"""Trains on scikit-learn's digits with and without compression, and prints accuracy and traffic.

    python examples/ddp_digits.py [--ranks 2] [--epochs 15]

Started this way, the ranks meet through a file and talk over loopback. It runs under torchrun as well; read
docs/security.md first.
"""

import argparse
import os
import tempfile

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from torch import nn
from torch.multiprocessing.spawn import spawn
from torch.nn.parallel import DistributedDataParallel

import mxops

TRAINING_IMAGES, BATCH = 1344, 16


def train(is_compressed: bool, epochs: int) -> tuple[float, mxops.ddp.CompressionState | None]:
    """Returns the accuracy on the images that were held out, and any state."""
    torch.manual_seed(0)
    pixels, digits = load_digits(return_X_y=True)
    order = torch.randperm(len(digits))
    images, labels = torch.tensor(pixels / 16, dtype=torch.float32)[order], torch.tensor(digits)[order]

    network = nn.Sequential(nn.Linear(64, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10))
    model = DistributedDataParallel(network)
    state = mxops.ddp.compress(model) if is_compressed else None  # the only line that differs

    optimizer = torch.optim.Adam(model.parameters())
    rank, ranks = dist.get_rank(), dist.get_world_size()
    for _ in range(epochs):
        for batch in torch.randperm(TRAINING_IMAGES)[rank::ranks][: TRAINING_IMAGES // ranks].split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
    is_right = network(images[TRAINING_IMAGES:]).argmax(1) == labels[TRAINING_IMAGES:]
    return is_right.float().mean().item(), state


def compare(epochs: int) -> None:
    (plain, _), (compressed, state) = train(False, epochs), train(True, epochs)
    if state and dist.get_rank() == 0:
        print("           accuracy   MB sent by each rank")
        print(f"allreduce  {plain:8.1%}   {(state.bytes_sent + state.bytes_saved) / 1e6:8.1f}")
        print(f"mxops      {compressed:8.1%}   {state.bytes_sent / 1e6:8.1f}")
    dist.barrier()
    dist.destroy_process_group()


def local_rank(rank: int, ranks: int, folder: str, epochs: int) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=ranks)
    compare(epochs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--ranks", type=int, default=2, choices=range(1, 17), metavar="N")
    parser.add_argument("--epochs", type=int, default=15)
    arguments = parser.parse_args()
    if dist.is_torchelastic_launched():
        dist.init_process_group("gloo")
        compare(arguments.epochs)
    else:
        with tempfile.TemporaryDirectory() as folder:
            spawn(local_rank, (arguments.ranks, folder, arguments.epochs), arguments.ranks)


if __name__ == "__main__":
    main()
