#!/usr/bin/env python3
"""Times a training step of the models of zoo.py on cleat, and on PyTorch's own device.

    zoo_time.py [NAME...] [--peer cuda|cpu] [--size tiny|full] [--precision f32|bf16]

A step has dropout, clipping and fused AdamW. Each device gets a process of its own.
"""

import argparse
import gc
import importlib
import multiprocessing
import statistics
import time
from collections.abc import Callable

import torch
import zoo

Step = Callable[[], object]


def seconds(step: Step, count: int, device: str) -> float:
    start = time.perf_counter()
    for _ in range(count):
        step()
    if device != "cpu":
        torch.accelerator.synchronize()
    return (time.perf_counter() - start) / count


def step_of(name: str, device: str, args: argparse.Namespace) -> Step:
    case = zoo.FAMILIES[name](args.size).to(device)
    if "x" in case.inputs and case.inputs["x"].ndim == 4:
        case.model.to(memory_format=torch.channels_last)
        case.inputs["x"] = case.inputs["x"].contiguous(memory_format=torch.channels_last)
    optimizer = case.optimizer(fused=True)
    return lambda: case.train_step(optimizer, args.precision == "bf16")


def measure(name: str, device: str, args: argparse.Namespace) -> tuple[float, int]:
    """The seconds of a step, and the most bytes in use, which the CPU does not count."""
    gc.collect()
    step = step_of(name, device, args)
    seconds(step, 3, device)
    if device != "cpu":
        torch.accelerator.reset_peak_memory_stats()
    count = max(1, int(0.2 / seconds(step, 2, device)))
    median = statistics.median(seconds(step, count, device) for _ in range(5))
    return median, 0 if device == "cpu" else torch.accelerator.max_memory_allocated()


def measure_all(device: str, args: argparse.Namespace) -> list[tuple[float, int]]:
    if device == "cleat":
        importlib.import_module("cleat.torch")
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    return [measure(name, device, args) for name in args.names]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=list(zoo.FAMILIES), help="by default all")
    parser.add_argument("--peer", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--size", choices=["tiny", "full"], default="full")
    parser.add_argument("--precision", choices=["f32", "bf16"], default="bf16")
    args = parser.parse_args()
    if unknown := set(args.names) - set(zoo.FAMILIES):
        parser.error(f"no such family: {', '.join(sorted(unknown))}")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        ours, theirs = (pool.apply(measure_all, (device, args)) for device in ("cleat", args.peer))
    print(f"{'':14}{'cleat, ms':>10}{args.peer + ', ms':>10}{'speed':>8}{'memory':>8}")
    speeds = []
    for name, (own, own_peak), (other, other_peak) in zip(args.names, ours, theirs, strict=True):
        speeds.append(other / own)
        memory = f"{own_peak / other_peak:8.2f}" if other_peak else ""
        print(f"{name:14}{own * 1e3:10.1f}{other * 1e3:10.1f}{other / own:8.2f}{memory}")
    print(f"The geometric mean of the speeds is {statistics.geometric_mean(speeds):.2f}.")


if __name__ == "__main__":
    main()
