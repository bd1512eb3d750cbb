#!/usr/bin/env python3
"""Measures how time and memory grow when a data set or a Sequence is made ten times as large.

Each case runs in a process of its own. It needs the cleat package and the examples' data.
"""

import argparse
import gzip
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

JOBS = Path(__file__).resolve().parent.parent / "examples" / "jobs"
FASHION = Path("/usr/share/datasets/fashion-mnist")
TEXT = "/usr/share/games/fortunes/computers"

CHAIN = """
import sys, cleat
x = cleat.ones(8, 8)
identity = cleat.eye(8)
with cleat.Sequence(x.device) as chain:
    for _ in range(int(sys.argv[1])):
        x = x @ identity
chain.run()
assert x.sum().item() == 64
"""


def images(cleat: str, suffix: str, folder: Path, copies: int) -> list[str]:
    for source in FASHION.glob("*.gz"):
        target = folder / (source.stem + suffix)
        with (
            gzip.open(source) as idx,
            gzip.open(target, "wb", compresslevel=1) if suffix else target.open("wb") as larger,
        ):
            magic, samples = idx.read(4), int.from_bytes(idx.read(4))
            larger.write(magic + (samples * copies).to_bytes(4) + idx.read(4 * (magic[3] - 1)))
            header_end = idx.tell()
            for _ in range(copies):
                idx.seek(header_end)
                # In pieces, since a child's peak memory starts from this process's.
                shutil.copyfileobj(idx, larger)
    return [cleat, "train", str(JOBS / "mlp.textproto"), "--epochs", "1", "--data", str(folder)]


def text(cleat: str, folder: Path, copies: int) -> list[str]:
    (folder / "text").write_bytes(Path(TEXT).read_bytes() * copies)
    job = folder / "job.textproto"
    job.write_text((JOBS / "decoder.textproto").read_text().replace(TEXT, "text"))
    return [cleat, "train", str(job), "--epochs", "1"]


def chain(_folder: Path, copies: int) -> list[str]:
    return [sys.executable, "-c", CHAIN, str(10_000 * copies)]


def seconds_and_mebibytes(command: list[str]) -> tuple[float, float]:
    begin = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit(f"{command[0]} failed")
    return time.perf_counter() - begin, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--cleat", default="build/release/cleat", help="the command")
    arguments = parser.parse_args()
    os.environ["CLEAT_DEVICE"] = arguments.device
    cases: dict[str, Callable[[Path, int], list[str]]] = {
        "mlp, IDX": partial(images, arguments.cleat, ""),
        "mlp, gzipped IDX": partial(images, arguments.cleat, ".gz"),
        "decoder, text": partial(text, arguments.cleat),
        "Sequence": chain,
    }
    for name, prepare in cases.items():
        for copies in 1, 10:
            with tempfile.TemporaryDirectory() as folder:
                seconds, mebibytes = seconds_and_mebibytes(prepare(Path(folder), copies))
            print(f"{name:18}{copies:3} times {seconds:8.2f} s {mebibytes:6.0f} MiB", flush=True)


if __name__ == "__main__":
    main()
