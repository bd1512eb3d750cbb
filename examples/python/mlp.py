"""Trains a 784-512-256-10 network on Fashion-MNIST (Zalando Research) for one epoch.

    python mlp.py [DEVICE]

The data is where Debian's dataset-fashion-mnist installs it.
"""

import sys
from pathlib import Path

import cleat
from cleat import nn, optim
from cleat.nn import functional as F

DATA = Path("/usr/share/datasets/fashion-mnist")
BATCH = 128


def load(prefix: str) -> tuple[cleat.Tensor, cleat.Tensor]:
    images = cleat.load_idx(DATA / f"{prefix}-images-idx3-ubyte.gz")
    return images, cleat.load_idx(DATA / f"{prefix}-labels-idx1-ubyte.gz")


def main() -> None:
    cleat.set_default_device(cleat.Device(sys.argv[1] if len(sys.argv) > 1 else None))
    cleat.manual_seed(0)
    images, labels = load("train")
    model = nn.Sequential(
        nn.Flatten(),
        nn.Linear(784, 512),
        nn.ReLU(),
        nn.Linear(512, 256),
        nn.ReLU(),
        nn.Linear(256, 10),
    )
    optimizer = optim.Adam(model.parameters(), lr=1e-3)
    batches = cleat.randperm(len(images))[: len(images) // BATCH * BATCH].view(-1, BATCH)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=len(batches))

    # The step is recorded once. What changes between runs is in `rows`.
    rows = batches[0].clone()
    with cleat.Sequence() as step:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(images[rows] / 255), labels[rows])
        loss.backward()
        optimizer.step()
    for batch in batches:
        rows.copy_(batch)
        step.run()
        schedule.step()

    images, labels = load("t10k")
    with cleat.no_grad():
        accuracy = (model(images / 255).argmax(1) == labels).float().mean()
    print(f"Last loss {loss:.4f}, test accuracy {accuracy:.2%}")


if __name__ == "__main__":
    main()
