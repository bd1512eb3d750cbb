#!/usr/bin/env python3
"""Runs `cleat bench`, times the same workloads in PyTorch the same way, and prints the ratios.

A ratio above 1 means that cleat is faster. docs/performance.md defines the workloads.
"""

import argparse
import itertools
import json
import math
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import torch
from llama import Llama, Span, decoding_sizes
from networks import NETWORKS

Step = Callable[[], object]

PRODUCTS = {"gemm": "NT", "gemm_clblast": "NT", "gemm_nn": "NN", "gemm_tn": "TN"}
STORAGE = {"f64": "float64", "f32": "float32", "tf32": "float32", "bf16": "bfloat16"}


def microseconds(step: Step, on_gpu: bool) -> float:
    """As cleat does it: a warm-up, then the median of 7 rounds of about 0.1 s."""

    def mean_seconds(repeats: int) -> float:
        begin = time.perf_counter()
        for _ in range(repeats):
            step()
        if on_gpu:
            torch.cuda.synchronize()
        return (time.perf_counter() - begin) / repeats

    mean_seconds(3)
    repeats = int(0.1 / mean_seconds(2)) or 1
    return 1e6 * statistics.median([mean_seconds(repeats) for _ in range(7)])


def product(layout: str, sizes: str, precision: str, device: str) -> Step:
    m, n, k = map(int, sizes.split("x"))

    def matrix(rows: int, columns: int, how: str) -> torch.Tensor:
        stored = (columns, rows) if how == "T" else (rows, columns)
        return torch.randn(stored, dtype=getattr(torch, STORAGE[precision]), device=device)

    a, b, c = matrix(m, k, layout[0]), matrix(k, n, layout[1]), matrix(m, n, "N")
    flips_a, flips_b = (how == "T" for how in layout)
    return lambda: torch.mm(a.t() if flips_a else a, b.t() if flips_b else b, out=c)


def training(network: str, precision: str, device: str, mode: str) -> Step:
    weights = torch.float64 if precision == "f64" else torch.float32
    model, samples, labels = NETWORKS[network](device == "cuda")
    model, samples, labels = model.to(device, weights), samples.to(device), labels.to(device)
    if samples.is_floating_point():
        samples = samples.to(weights)
    # Each gets the layout in which it is fastest.
    if samples.ndim == 4 and (device == "cpu" or precision in ("bf16", "tf32")):
        model = model.to(memory_format=torch.channels_last)
        samples = samples.to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(
        model.parameters(), lr=1e-4, fused=True, capturable=mode != "eager"
    )
    mixed = {"dtype": torch.bfloat16, "enabled": precision == "bf16", "cache_enabled": False}

    def plain_loss() -> torch.Tensor:
        with torch.autocast(device, **mixed):
            return torch.nn.functional.cross_entropy(model(samples), labels)

    torch.compiler.reset()
    loss = torch.compile(plain_loss) if mode == "compile" else plain_loss

    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return as_run(step, mode)


def attention(row: str, precision: str, device: str, mode: str) -> Step:
    size, kind = row.split("_")
    batch, length = (8, 2048) if device == "cuda" else (1, 512)
    shape = batch, length, 2048 // int(size), int(size)
    dtype = getattr(torch, STORAGE[precision])
    *qkv, dy = (torch.randn(shape, dtype=dtype, device=device).transpose(1, 2) for _ in range(4))
    qkv = [each.requires_grad_() for each in qkv]

    def step() -> None:
        y = torch.nn.functional.scaled_dot_product_attention(*qkv, is_causal=kind == "causal")
        torch.autograd.grad(y, qkv, dy)

    return as_run(step, mode)


def decoding(row: str, precision: str, device: str, mode: str) -> Step:
    batch, keys = map(int, row.split("x"))
    with torch.device(device):
        model = Llama(decoding_sizes(device == "cuda"), Span(batch, keys - 1, 1))
        tokens = torch.randint(Llama.WORDS, (batch, 1))
    model.to(getattr(torch, STORAGE[precision])).requires_grad_(False)

    def plain_step() -> None:
        tokens.copy_(model(tokens).argmax(1, keepdim=True))

    torch.compiler.reset()
    step = torch.compile(plain_step) if mode == "compile" else plain_step
    return as_run(step, mode)


ROW_STEPS = {"heads": attention, "decode": decoding}


class Graph:
    """A step as a CUDA graph. It keeps the step, whose tensors the graph points at."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self.graph = torch.cuda.CUDAGraph()
        # State that is made on first use must exist before the capture, and be made on its stream.
        stream = torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            step()
            step()
        torch.cuda.synchronize()
        with torch.cuda.graph(self.graph, stream=stream):
            step()

    def __call__(self) -> None:
        self.graph.replay()


def as_run(step: Step, mode: str) -> Step:
    return step if mode == "eager" else Graph(step)


def random_shapes(count: int, seed: int, on_gpu: bool) -> list[str]:
    """Sizes are log-uniform. In every other shape they are multiples of 8, as in most models."""
    generator = random.Random(seed)
    bounds = (64, 8192) if on_gpu else (16, 2048)

    def size(granule: int) -> int:
        return int(math.exp(generator.uniform(*map(math.log, bounds)))) // granule * granule

    return ["x".join(str(size(1 if i % 2 else 8)) for _ in "mnk") for i in range(count)]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=[*PRODUCTS, *NETWORKS, *ROW_STEPS])
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--spec", help="cleat's spec for that device, if not the plain one")
    parser.add_argument("--precision", nargs="+", choices=STORAGE, default=["f32"])
    parser.add_argument("--random", type=int, metavar="N", help="multiply N random shapes instead")
    parser.add_argument("--seed", type=int, default=0, help="of those shapes")
    parser.add_argument("--json", action="store_true", help="print rows for tools/plot.py")
    parser.add_argument(
        "--mode",
        choices=["eager", "graph", "compile"],
        default="eager",
        help="how PyTorch runs a step: plainly, as a CUDA graph, or compiled and as a graph",
    )
    parser.add_argument("--cleat", default="build/release/cleat", help="the command")
    arguments = parser.parse_args()
    if arguments.mode != "eager" and arguments.device != "gpu":
        parser.error("that mode needs --device gpu")
    if arguments.device == "gpu" and not torch.cuda.is_available():
        parser.error("this PyTorch finds no GPU")
    return arguments


def compare(arguments: argparse.Namespace, name: str, precision: str) -> None:
    on_gpu = arguments.device == "gpu"
    device = "cuda" if on_gpu else "cpu"
    torch.backends.cudnn.benchmark = True
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "tf32"
    flags = ["--json", "--precision", precision, "--device", arguments.spec or arguments.device]
    if arguments.random:
        flags += ["--shape", *random_shapes(arguments.random, arguments.seed, on_gpu)]
    try:
        output = subprocess.check_output([arguments.cleat, "bench", name, *flags], text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"cannot run cleat: {error}")

    ratios = []
    for row in map(json.loads, output.splitlines()):
        if name in PRODUCTS:
            step = product(PRODUCTS[name], row["name"].split("/")[1], precision, device)
        elif name in ROW_STEPS:
            step = ROW_STEPS[name](row["name"].split("/")[1], precision, device, arguments.mode)
        else:
            step = training(name, precision, device, arguments.mode)
        ours, theirs = row["median_us"], microseconds(step, on_gpu)
        ratios.append(theirs / ours)
        times = f"cleat {ours:10.1f} us  PyTorch {theirs:10.1f} us"
        line = f"{row['name']:28} {precision:5} {times}  {ratios[-1]:5.2f}"
        print(json.dumps(row | {"peer_us": theirs}) if arguments.json else line, flush=True)
    if len(ratios) > 1 and not arguments.json:
        print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}")


def main() -> None:
    arguments = parse_arguments()
    for name, precision in itertools.product(arguments.names, arguments.precision):
        compare(arguments, name, precision)


if __name__ == "__main__":
    main()
