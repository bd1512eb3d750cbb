"""Builds the benchmarks' kernels for AMD's and Intel's GPUs. tools/try-compilers runs this.

It fails if a program does not build, if a matmul or an attention spills registers, or if a kernel
for matrix units lacks their instruction.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

BENCHMARKS = "mlp wide cnn resnet18 resnet50 mobilenet gpt2 llama vit heads decode".split()
QUICK_BENCHMARKS = ["mlp", "attention"]
AMD_LIBRARIES = Path("/usr/lib/x86_64-linux-gnu/amdgcn/bitcode")


@dataclass
class Built:
    error: str
    spills: bool = False
    code: str = ""


def run(command: list[str], folder: Path) -> tuple[bool, str]:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    return done.returncode == 0, done.stdout + done.stderr


@dataclass
class Amd:
    processor: str
    instruction: str = ""
    wave: int = 32

    def command(self) -> list[str]:
        # The packaged libraries predate some of these, and ask only whether it is new enough.
        version = "90a" if self.processor.startswith("gfx9") else "1030"
        libraries = (
            "opencl ocml ockl oclc_daz_opt_off oclc_unsafe_math_off oclc_finite_only_off "
            f"oclc_correctly_rounded_sqrt_on oclc_abi_version_500 oclc_isa_version_{version} "
            f"oclc_wavefrontsize64_{'on' if self.wave == 64 else 'off'}"
        ).split()
        command = (
            "clang-19 -x cl -cl-std=CL1.2 -cl-fp32-correctly-rounded-divide-sqrt -O3 -w "
            f"-nogpulib -target amdgcn-amd-amdhsa -mcpu={self.processor}"
        ).split()
        if self.wave == 64:
            command.append("-mwavefrontsize64")
        for name in libraries:
            command += [
                "-Xclang",
                "-mlink-builtin-bitcode",
                "-Xclang",
                f"{AMD_LIBRARIES}/{name}.bc",
            ]
        return command

    def build(self, source: Path, folder: Path) -> Built:
        works, text = run([*self.command(), "-S", "-o", "-", str(source)], folder)
        spills = re.search(r"\.(vgpr_spill_count|private_segment_fixed_size): +[1-9]", text)
        return Built("" if works else text, spills is not None, text)


@dataclass
class Intel:
    device: str
    instruction: str = ""

    def build(self, source: Path, folder: Path) -> Built:
        command = ["ocloc", "compile", "-file", str(source), "-device", self.device]
        options = "-cl-std=CL1.2 -w"
        if self.instruction:  # The driver would define this.
            options += " -Dcl_intel_subgroup_matrix_multiply_accumulate"
        if has_matrix_unit(source):
            command = ["env", "IGC_ShaderDumpEnable=1", "IGC_DumpToCurrentDir=1", *command]
        works, text = run([*command, "-options", options, "-output", "program"], folder)
        code = "".join(each.read_text(errors="replace") for each in folder.glob("*.asm"))
        return Built("" if works else text, "spill" in text.lower(), code)


# By their names in layer.cc. Intel's packaged compiler predates Xe2, so Xe HPC stands in.
GPUS: dict[str, Amd | Intel] = {
    "rdna2": Amd("gfx1030"),
    "rdna3": Amd("gfx1100", "v_wmma_f32_16x16x16"),
    "rdna3_wave64": Amd("gfx1100", "v_wmma_f32_16x16x16", wave=64),
    "rdna4": Amd("gfx1201", "v_wmma_f32_16x16x16"),
    "rdna4_wave64": Amd("gfx1201", "v_wmma_f32_16x16x16", wave=64),
    "cdna2": Amd("gfx90a", "v_mfma_f32_16x16x16", wave=64),
    "cdna": Amd("gfx942", "v_mfma_f32_16x16x16", wave=64),
    "arc": Intel("dg2", "dpas.8x8"),
    "xe2": Intel("pvc", "dpas.8x8"),
    "uhd": Intel("kbl"),
}


def has_matrix_unit(source: Path) -> bool:
    return '/matrix_unit.cl"\n' in source.read_text()


def is_matmul_or_attention(source: Path) -> bool:
    return re.search(r'#line 1 "(gemm/tiled|ops/attention)\.cl"', source.read_text()) is not None


def list_sources(build: Path, name: str, quick: bool, folder: Path) -> list[Path]:
    environment = os.environ | {
        "OPENCL_LAYERS": str(build / "libcleat_vendor_layer.so"),
        "OCL_ICD_VENDORS": "/etc/OpenCL/vendors/pocl.icd",
        "CLEAT_PRETEND_TO_BE": name,
        "CLEAT_KEEP_SOURCES": str(folder),
    }
    runs = [("AUTO", "f32"), ("AUTO", "bf16")]
    if GPUS[name].instruction:
        runs = [*([] if quick else runs), ("TENSOR_CORES", "bf16")]
    elif quick:
        runs = runs[1:]
    for provider, precision in runs:
        spec = (
            f"opencl {{ gemm: {provider} built_in_tuning: false "
            'ratings: "" tuning_table: "" program_cache: "" }'
        )
        benchmarks = QUICK_BENCHMARKS if quick else BENCHMARKS
        command = [str(build / "cleat-list-kernels"), spec, precision, *benchmarks]
        subprocess.run(command, env=environment, check=True)
    return sorted(folder.glob("*.cl"))


def fault_of(gpu: Amd | Intel, source: Path) -> str:
    with tempfile.TemporaryDirectory() as folder:
        built = gpu.build(source, Path(folder))
    if built.error:
        return f"does not build:\n{built.error[-2000:]}"
    if built.spills and is_matmul_or_attention(source):
        return "spills registers"
    if has_matrix_unit(source) and gpu.instruction not in built.code:
        return f"has no {gpu.instruction}"
    return ""


def passes(build: Path, name: str, quick: bool) -> bool:
    folder = build / "vendor_kernels" / name
    folder.mkdir(parents=True, exist_ok=True)
    for old in folder.iterdir():
        old.unlink()
    sources = list_sources(build, name, quick, folder)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        faults = list(pool.map(lambda source: fault_of(GPUS[name], source), sources))
    for source, fault in zip(sources, faults, strict=True):
        if fault:
            print(f"{source} {fault}")
    with_units = sum(map(has_matrix_unit, sources))
    print(f"{name}: {len(sources)} programs, {with_units} with matrix units", flush=True)
    return bool(sources) and bool(with_units) == bool(GPUS[name].instruction) and not any(faults)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder that has cleat-list-kernels")
    parser.add_argument("--gpu", nargs="+", choices=GPUS, default=list(GPUS))
    parser.add_argument("--quick", action="store_true", help="only a few kernels for each GPU")
    arguments = parser.parse_args()
    results = [passes(arguments.build.resolve(), name, arguments.quick) for name in arguments.gpu]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
