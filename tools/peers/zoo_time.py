#!/usr/bin/env python3
"""Times the models of zoo.py on cleat, and on PyTorch's own device.

    zoo_time.py [NAME...] [--task train|compile|generate] [--peer cuda|cpu] [--size tiny|full]

A training step has dropout, clipping and fused AdamW. `compile` is that step under torch.compile,
with Inductor as the peer. `generate` is 32 tokens for one prompt. Each device gets a process of its
own.
"""

import argparse
import gc
import importlib
import multiprocessing
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
import zoo

Step = Callable[[], object]
DEFAULT_NAMES = {
    "train": list(zoo.FAMILIES),
    "compile": ["bert", "gpt2", "llama", "vit", "convnext", "resnet50"],
    "generate": ["gpt2", "llama"],
}


class Measurement(NamedTuple):
    seconds: float
    warm_up_seconds: float  # Of the first three steps.
    peak_bytes: int  # The CPU does not count them.


def seconds(step: Step, count: int, device: str) -> float:
    start = time.perf_counter()
    for _ in range(count):
        step()
    if device != "cpu":
        torch.accelerator.synchronize()
    return (time.perf_counter() - start) / count


def step_of(name: str, device: str, args: argparse.Namespace) -> Step:
    case = zoo.FAMILIES[name](args.size).to(device)
    if args.task == "generate":
        case.model.eval().to(torch.bfloat16 if args.precision == "bf16" else torch.float32)
        prompt = {"input_ids": case.inputs["input_ids"][-1:, :128]}
        return lambda: zoo.generate(case.model, prompt, min_new_tokens=32, max_new_tokens=32)
    if "x" in case.inputs and case.inputs["x"].ndim == 4:
        case.model.to(memory_format=torch.channels_last)
        case.inputs["x"] = case.inputs["x"].contiguous(memory_format=torch.channels_last)
    optimizer = case.optimizer(fused=True)
    if args.task == "compile":
        torch.compiler.reset()
        case.model.compile(backend="cleat" if device == "cleat" else "inductor")
    return lambda: case.train_step(optimizer, args.precision == "bf16")


def measure(name: str, device: str, args: argparse.Namespace) -> Measurement:
    gc.collect()
    step = step_of(name, device, args)
    warm_up = 3 * seconds(step, 3, device)
    if device == "cleat" and not args.no_wait:
        # Or the time would depend on how many of them earlier runs have cached.
        importlib.import_module("cleat.torch").await_fused_kernels()
    if device != "cpu":
        torch.accelerator.reset_peak_memory_stats()
    count = max(1, int(0.2 / seconds(step, 2, device)))
    median = statistics.median(seconds(step, count, device) for _ in range(5))
    peak = 0 if device == "cpu" else torch.accelerator.max_memory_allocated()
    return Measurement(median, warm_up, peak)


def measure_all(device: str, args: argparse.Namespace) -> list[Measurement]:
    if device == "cleat":
        importlib.import_module("cleat.torch")
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    return [measure(name, device, args) for name in args.names]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="by default all that suit the task")
    parser.add_argument("--task", choices=list(DEFAULT_NAMES), default="train")
    parser.add_argument("--peer", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--size", choices=["tiny", "full"], default="full")
    parser.add_argument("--precision", choices=["f32", "bf16"], default="bf16")
    parser.add_argument("--no-wait", action="store_true", help="do not wait for fused kernels")
    args = parser.parse_args()
    if unknown := set(args.names) - set(zoo.FAMILIES):
        parser.error(f"no such family: {', '.join(sorted(unknown))}")
    args.names = args.names or DEFAULT_NAMES[args.task]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        ours, theirs = (pool.apply(measure_all, (device, args)) for device in ("cleat", args.peer))
    print(f"{'':14}{'cleat, ms':>10}{args.peer + ', ms':>10}{'speed':>8}{'memory':>8}  warm-up, s")
    speeds = []
    for name, own, other in zip(args.names, ours, theirs, strict=True):
        speeds.append(other.seconds / own.seconds)
        memory = f"{own.peak_bytes / other.peak_bytes:.2f}" if other.peak_bytes else ""
        times = f"{own.seconds * 1e3:10.1f}{other.seconds * 1e3:10.1f}"
        print(f"{name:14}{times}{speeds[-1]:8.2f}{memory:>8}{own.warm_up_seconds:12.1f}")
    print(f"The geometric mean of the speeds is {statistics.geometric_mean(speeds):.2f}.")


if __name__ == "__main__":
    main()
