"""Runs the machine code of cleat's kernels for AMD's matrix units on tinygrad's emulator of such
GPUs, and compares the results with the CPU's. tools/try-emulator runs this.

Unlike instructions.cl, that emulator owes nothing to our reading of AMD's manuals.
"""

import argparse
import ctypes
import functools
import logging.handlers
import os
import re
import struct
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from test.mockgpu.amd.emu import run_asm
from tinygrad.runtime.support.elf import elf_loader

import cleat
from cleat.nn import functional
from compile import GPUS, Amd

# The bits of a kernel descriptor, as LLVM's "User Guide for AMDGPU Backend" has them.
WANTS_ARGUMENTS_ALONE = 1 << 3
WANTS_ANYTHING = 0x7F
LOCAL_SIZE_SHIFT = 15
LOCAL_GRANULE = 512

# These keep the compiler from three things that the emulator lacks.
FOR_THE_EMULATOR = [
    "-mcumode",  # Emptying a cache at a barrier.
    *"-Xclang -target-feature -Xclang -packed-fp32-ops".split(),  # Scalars in pairs of f32.
    # Storing CDNA's accumulation registers in local memory. Two waves leave no room for those.
    "-Dreqd_work_group_size(x,y,z)=reqd_work_group_size(x,y,z), amdgpu_waves_per_eu(2)",
]

EMULATOR = ctypes.CFUNCTYPE(
    None, ctypes.c_char_p, ctypes.c_char_p, ctypes.POINTER(ctypes.c_void_p), *[ctypes.c_size_t] * 3
)


@dataclass
class Program:
    image: ctypes.Array[ctypes.c_char]
    symbols: str
    notes: str


@functools.cache
def built(gpu: str, source: bytes) -> Program:
    compiler = GPUS[gpu]
    assert isinstance(compiler, Amd)
    with tempfile.TemporaryDirectory() as folder:

        def output(*command: str) -> str:
            return subprocess.check_output(command, cwd=folder, text=True)

        Path(folder, "source.cl").write_bytes(source)
        output(*compiler.command(), *FOR_THE_EMULATOR, "source.cl", "-o", "program")
        image = bytes(elf_loader(Path(folder, "program").read_bytes())[0])
        return Program(
            ctypes.create_string_buffer(image),
            output("llvm-nm-19", "program"),
            output("llvm-readelf-19", "--notes", "program"),
        )


def launch(
    gpu: str, source: bytes, name: str, values: Any, first: int, items: int, group: int
) -> None:
    program = built(gpu, source)
    [address] = re.findall(rf"(\w+) R {name}\.kd", program.symbols)
    descriptor = int(address, 16)
    local_bytes, private_bytes, size, entry, resources, wants = struct.unpack_from(
        "<III4xq28xIH", program.image, descriptor
    )
    assert private_bytes == 0, "the emulator's waves would share their scratch memory"
    assert wants & WANTS_ANYTHING == WANTS_ARGUMENTS_ALONE, wants
    resources |= -(-local_bytes // LOCAL_GRANULE) << LOCAL_SIZE_SHIFT

    [notes] = [each for each in program.notes.split(".args:") if f" {name}.kd" in each]
    hidden = {"block_count_x": items // group, "group_size_x": group, "global_offset_x": first}
    block = ctypes.create_string_buffer(size)
    fields = re.findall(r"\.offset: +(\d+)\s+\.size: +(\d+).*?\.value_kind: +(\w+)", notes, re.S)
    for index, (offset, length, kind) in enumerate(fields):
        if kind.startswith("hidden_"):
            value = hidden.get(kind.removeprefix("hidden_"), 0).to_bytes(int(length), "little")
        else:
            value = ctypes.string_at(values[index], int(length))
        ctypes.memmove(ctypes.addressof(block) + int(offset), value, len(value))

    code = ctypes.addressof(program.image) + descriptor + entry
    grid = items // group, 1, 1, group, 1, 1
    run_asm(code, 0, *grid, ctypes.addressof(block), resources, private_bytes, gpu)


def agrees(
    operation: Callable[..., Any], shapes: list[tuple[int, ...]], dtype: Any, device: Any
) -> bool:
    """On the result and the gradients."""
    found = []
    for place in device, cleat.Device("cpu"):
        random = np.random.default_rng(1)
        inputs = [
            cleat.tensor(
                random.uniform(-1, 1, shape), dtype=dtype, device=place, requires_grad=True
            )
            for shape in shapes
        ]
        result = operation(*inputs)
        result.backward(
            cleat.tensor(random.uniform(-1, 1, result.shape), dtype=dtype, device=place)
        )
        outputs = result.detach(), *(each.grad for each in inputs)
        found.append([each.float().cpu().numpy() for each in outputs])
    return all(
        np.abs(actual - expected).max() <= np.abs(expected).max() / 64
        for actual, expected in zip(*found, strict=True)
    )


CASES: dict[str, tuple[Callable[..., Any], list[tuple[int, ...]]]] = {
    "matmul": (lambda x, w, b: functional.linear(x, w, b), [(70, 52), (45, 52), (45,)]),
    "convolution": (lambda x, w: functional.conv2d(x, w, padding=1), [(2, 8, 5, 6), (12, 8, 3, 3)]),
    "attention": (
        lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, is_causal=True),
        [(1, 1, 70, 40)] * 3,
    ),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layer", help="libcleat_vendor_layer.so")
    parser.add_argument("gpu", choices=["rdna3", "rdna4", "cdna"])
    arguments = parser.parse_args()
    launches = 0

    def emulate(source: bytes, name: bytes, *rest: Any) -> None:
        nonlocal launches
        launches += 1
        try:
            launch(arguments.gpu, source, name.decode(), *rest)
        except Exception:  # It could not pass through the driver.
            traceback.print_exc()
            os._exit(1)

    callback = EMULATOR(emulate)
    slot = ctypes.c_void_p.in_dll(ctypes.CDLL(arguments.layer), "cleat_emulator")
    slot.value = ctypes.cast(callback, ctypes.c_void_p).value
    os.environ.update(OPENCL_LAYERS=arguments.layer, CLEAT_PRETEND_TO_BE=arguments.gpu)
    device = cleat.Device(
        'deferral: OFF opencl { platform: "Portable" gemm: TENSOR_CORES program_cache: "" '
        'tuning_table: "" }'
    )
    # A kernel that fails its check gives way to another, which would pass.
    warnings = logging.handlers.BufferingHandler(capacity=1000)
    warnings.setLevel(logging.WARNING)
    logging.getLogger("cleat").addHandler(warnings)
    failures = 0
    for dtype in cleat.bfloat16, cleat.float16:
        for name, (operation, shapes) in CASES.items():
            launches = 0
            passes = (
                agrees(operation, shapes, dtype, device) and launches > 3 and not warnings.buffer
            )
            failures += not passes
            verdict = "right" if passes else "WRONG"
            print(
                f"{arguments.gpu}, {dtype}, {name}: {verdict}, in {launches} launches", flush=True
            )
    for warning in warnings.buffer:
        print(warning.getMessage())
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
