"""Compiles the C++ glue against the user's PyTorch, once, since its interface changes with each
version."""

import fcntl
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import torch

import cleat

_PACKAGE = Path(cleat.__file__).parent
_GLUE = _PACKAGE / "torch" / "glue"
_TORCH = Path(torch.__file__).parent


def _fingerprint() -> str:
    digest = hashlib.sha256(f"{torch.__version__} {torch.version.git_version} {_TORCH}".encode())
    for root in _GLUE, _PACKAGE / "include" / "cleat":
        for path in sorted(root.rglob("*.[ch]*")):
            digest.update(path.read_bytes())
    digest.update(Path(__file__).read_bytes())
    return digest.hexdigest()[:16]


def _compiler() -> list[str]:
    command = shlex.split(os.environ.get("CXX") or "c++")
    if shutil.which(command[0]) is None:
        raise ImportError(
            f"cleat.torch builds itself on its first import, and found no C++ compiler as "
            f"{command[0]!r}. Install one (`apt install g++`), or name it in CXX."
        )
    return command


def _run(*command: str | Path) -> None:
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode != 0:
        raise ImportError(
            f"cleat.torch did not build against PyTorch {torch.__version__}:\n"
            f"{shlex.join(map(str, command))}\n{result.stderr}"
        )


def _build(library: Path) -> None:
    from torch.utils.cpp_extension import include_paths  # It is slow to import.

    compiler = _compiler()
    flags = ["-std=c++20", "-O2", "-fPIC", "-fvisibility=hidden", "-w", "-c"]
    flags += [f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"]
    flags += [f"-I{folder}" for folder in (_GLUE, _PACKAGE / "include", *include_paths())]
    folders = sorted(path for path in _GLUE.iterdir() if path.is_dir())
    print(
        f"cleat: building the device for PyTorch {torch.__version__}, once, in about a minute",
        file=sys.stderr,
    )
    with tempfile.TemporaryDirectory(dir=library.parent) as name, ThreadPoolExecutor() as pool:
        work = Path(name)

        # PyTorch's headers take most of the time, so each folder is compiled as one file.
        def compile_folder(folder: Path) -> Path:
            source = work / f"{folder.name}.cc"
            files = sorted(folder.glob("*.cc"))
            source.write_text("".join(f'#include "{folder.name}/{x.name}"\n' for x in files))
            _run(*compiler, *flags, source, "-o", source.with_suffix(".o"))
            return source.with_suffix(".o")

        objects = []
        for done in as_completed([pool.submit(compile_folder, folder) for folder in folders]):
            objects.append(done.result())
            print(f"cleat: compiled {len(objects)} of {len(folders)} parts", file=sys.stderr)
        # These are loaded before the glue is, so it needs no path to them.
        needed = [_TORCH / "lib" / "libc10.so", _TORCH / "lib" / "libtorch_cpu.so"]
        needed.append(min((_PACKAGE / "lib").glob("libcleat.so*")))
        _run(*compiler, "-shared", *sorted(objects), *needed, "-o", work / library.name)
        (work / library.name).replace(library)


def library() -> Path:
    """The glue's shared library, which is built first if the cache lacks it."""
    if torch.__version__ < "2.11":
        raise ImportError(f"cleat.torch needs PyTorch 2.11 or later, got {torch.__version__}")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cleat-torch"
    path = cache / f"libcleat_torch-{_fingerprint()}.so"
    if not path.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with open(path.with_suffix(".lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # Of ranks that start together, one builds.
            if not path.exists():
                _build(path)
    return path
