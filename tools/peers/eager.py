#!/usr/bin/env python3
"""Times eager ops on small CPU tensors from Python, in cleat and in PyTorch.

Both run the same statement in one process, in alternating rounds. A time is the fastest round's.
"""

import argparse
import importlib
import statistics
import timeit
from typing import Any

STATEMENTS = [
    "a + b",
    "a * 2.0",
    "a < b",
    "a + row",
    "a.add_(b)",
    "leaf * b",
    "xp.exp(a)",
    "F.relu(a)",
    "xp.sum(a)",
    "a.sum(1)",
    "a.argmax(1)",
    "F.softmax(a, 1)",
    "a @ b",
    "F.linear(a, b, row)",
    "F.cross_entropy(a, labels)",
    "a.to(xp.float64)",
    "a.clone()",
    "xp.zeros(shape)",
    "a[0]",
    "a[1:3]",
    "a.T",
    "a.reshape(-1)",
    "one.item()",
]


def names(library: str, size: int) -> dict[str, Any]:
    xp = importlib.import_module(library)
    return {
        "xp": xp,
        "F": importlib.import_module(f"{library}.nn.functional"),
        "shape": (size, size),
        "a": xp.rand(size, size, device="cpu"),
        "b": xp.rand(size, size, device="cpu") / 1e6,
        "leaf": xp.rand(size, size, device="cpu", requires_grad=True),
        "row": xp.rand(size, device="cpu"),
        "labels": xp.arange(size, device="cpu"),
        "one": xp.ones((), device="cpu"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=16, help="of the square matrices")
    parser.add_argument("--rounds", type=int, default=40)
    arguments = parser.parse_args()
    calls = 1000
    scopes = [names(library, arguments.size) for library in ("cleat", "torch")]
    print(f"{'':28}{'cleat us':>10}{'PyTorch us':>12}{'speed':>8}")
    ratios = []
    for statement in STATEMENTS:
        timers = [timeit.Timer(statement, globals=scope) for scope in scopes]
        rounds = [[timer.timeit(calls) for timer in timers] for _ in range(arguments.rounds)]
        ours, theirs = (min(times) / calls * 1e6 for times in zip(*rounds, strict=True))
        ratios.append(theirs / ours)
        print(f"{statement:28}{ours:10.2f}{theirs:12.2f}{ratios[-1]:8.2f}")
    print(f"Geometric mean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}")


if __name__ == "__main__":
    main()
