#!/usr/bin/env python3
"""Estimates how well training scales, and prints the table of docs/distributed.md.

It reads the rows of `cleat bench mlp cnn wide resnet18 gpt2 --precision bf16 --json`.
"""

import argparse
import json
import math
from pathlib import Path

DEVICES = 8, 64, 512
GIGABITS = 10, 100, 400
LINK_USE = 0.9  # What protocols leave of a link's rate.
ROUND_SECONDS = 20e-6  # For a message to arrive.
MESSAGE_SECONDS = 2e-6  # To send one more.
BACKWARD_SHARE = 2 / 3
BYTES_EACH_WAY = 2  # For a parameter: its gradient goes out, and its value comes back, as bf16.


def efficiency(step: float, parameters: int, devices: int, gigabits: int) -> float:
    """A lone device's step, over that of each of many whose batches are as large as its own."""
    buckets = math.ceil(parameters / max(2**20, devices * 2**16))  # As in src/nn/replicas.cc.
    latency = ROUND_SECONDS * math.log2(devices) + MESSAGE_SECONDS * (devices - 1)
    sent = parameters * BYTES_EACH_WAY * (devices - 1) / devices
    one_way = sent / (LINK_USE * gigabits * 1e9 / 8) + buckets * latency
    # The last bucket is complete only when the backward pass ends.
    hidden = min(one_way * (1 - 1 / buckets), step * BACKWARD_SHARE)
    return step / (step + 2 * one_way - hidden + latency)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=Path)
    rows = map(json.loads, parser.parse_args().rows.read_text().splitlines())
    links = " | ".join(f"{rate} Gbit/s" for rate in GIGABITS)
    print(f"| Workload | Gradients | {links} |\n|{'---|' * (2 + len(GIGABITS))}")
    for row in rows:
        step, parameters = row["median_us"] / 1e6, row["parameters"]
        cells = [
            ", ".join(f"{efficiency(step, parameters, count, rate):.0%}" for count in DEVICES)
            for rate in GIGABITS
        ]
        name, size = row["name"].removeprefix("train/"), parameters * BYTES_EACH_WAY / 1e6
        print(f"| `{name}` | {size:.1f} MB | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
