"""Tensors in files. A save replaces the file in one step, so one that fails leaves the old one."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import TypeAlias

from cleat import _core
from cleat._devices import DeviceLike, resolve
from cleat._errors import Error
from cleat._exchange import as_source
from cleat._types import Tensor

Path: TypeAlias = str | os.PathLike[str]


def readable(path: Path) -> Path:
    with open(os.fspath(path), "rb"):  # For Python's own FileNotFoundError and its kin.
        return path


@contextlib.contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except Error as error:
        if type(error) is not Error:
            raise
        raise OSError(str(error)) from None


def load_safetensors(
    path: Path, *, device: DeviceLike | None = None, metadata: dict[str, str] | None = None
) -> dict[str, Tensor]:
    """The file's tensors, by name. A `metadata` dictionary receives the file's."""
    tensors, notes = _core.load_safetensors(resolve(device), readable(path))
    if metadata is not None:
        metadata.update(notes)
    return tensors


def save_safetensors(
    path: Path, tensors: Mapping[str, object], metadata: Mapping[str, str] | None = None
) -> None:
    """Saves tensors from any devices, or arrays. A save that fails leaves the earlier file."""
    sources = {name: as_source(value) for name, value in tensors.items()}
    with _writing():
        _core.save_safetensors(path, sources, metadata or {})


def load_npy(path: Path, *, device: DeviceLike | None = None) -> Tensor:
    """Reads NumPy's format."""
    return _core.load_npy(resolve(device), readable(path))


def save_npy(path: Path, x: Tensor) -> None:
    """Writes NumPy's format, which has no bfloat16."""
    with _writing():
        _core.save_npy(path, x)


def load_idx(path: Path, *, device: DeviceLike | None = None) -> Tensor:
    """Reads MNIST's format, gzipped or not."""
    return _core.TensorFile(readable(path), "").load(resolve(device))
