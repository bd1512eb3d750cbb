"""The default device, and the ways of giving a device work."""

from __future__ import annotations

import operator
import os
from collections import abc
from typing import NamedTuple, TypeAlias

import numpy as np

from cleat import _core, _recording
from cleat._core import Device, DeviceInfo, Event
from cleat._errors import InvalidArgument
from cleat._types import Tensor

DeviceLike: TypeAlias = Device | DeviceInfo | str | os.PathLike[str]

_default: Device | None = None


def get_default_device() -> Device:
    """Where tensors go when no `device` is given. At first it is `CLEAT_DEVICE`, or else `cpu`."""
    global _default
    if _default is None:
        _default = Device(None if os.environ.get("CLEAT_DEVICE", "").strip() else "cpu")
    return _default


def set_default_device(device: DeviceLike) -> None:
    """Changes the default device, for all threads."""
    global _default
    _default = Device(device)


def resolve(device: DeviceLike | None) -> Device:
    if device is None:
        return _default or get_default_device()
    return device if isinstance(device, Device) else Device(device)


def host() -> Device:
    default = get_default_device()
    return default if default.id < 0 else Device("cpu")


def unpickled(spec: str, identity: int) -> Device:
    """The device that was pickled; in another process, one with its spec."""
    get_default_device()  # Which may be the one, and not yet open.
    alike = [each for each in _core.open_devices() if each.spec == spec]
    return min(alike, key=lambda each: each._identity != identity) if alike else Device(spec)


class Stream(_core.Stream):
    """An in-order lane of work. Inside `with stream:`, this thread's work on its device goes there.

    Work on different streams may overlap, and the device orders whatever conflicts.
    """

    def __init__(self, device: DeviceLike | None = None) -> None:
        super().__init__(resolve(device))

    def __enter__(self) -> Stream:
        self._enter()
        return self

    def __exit__(self, *exception: object) -> None:
        self._exit()


class Sequence(_core.Sequence):
    """Work that is fused once and run many times. `with sequence:` appends to it without running.

    Python's numbers are frozen when recorded, so keep what changes in tensors. A tensor that is
    made in the block is stored only if a name still holds it at the end. Reading a tensor inside
    the block is an error, and any exception discards that block's work.

    A run raises while something that the block read has been changed: a module's attribute, such
    as its mode or a buffer, a tensor's `data`, or an optimizer's groups or any setting but `lr`.
    """

    def __init__(self, device: DeviceLike | None = None) -> None:
        super().__init__(resolve(device))
        self._premises: list[_recording.Premises] = []

    def __enter__(self) -> Sequence:
        self._enter()
        _recording.begin()
        return self

    def __exit__(self, exception_type: object, *details: object) -> None:
        number = _core.recording_number()
        try:
            self._exit(exception_type is None)
        finally:
            # Unless this was a misplaced exit, which leaves the recording open.
            premises = _recording.end(number) if number and not _core.is_recording() else None
        if premises is not None and exception_type is None:
            self._premises.append(premises)

    def run(self) -> None:
        """Runs it on the current stream, and waits."""
        for premises in self._premises:
            premises.verify()
        self._run()

    def run_async(self) -> Event:
        """Submits it like any other op, without waiting."""
        for premises in self._premises:
            premises.verify()
        return self._run_async()


class Argument(NamedTuple):
    tensor: Tensor
    is_written: bool


def read(x: Tensor, /) -> Argument:
    """Marks a kernel's argument as only read."""
    return Argument(x, False)


def write(x: Tensor, /) -> Argument:
    """Marks a kernel's argument as written, which an unmarked tensor is too."""
    _core.require_writable(x)
    return Argument(x, True)


class LocalMemory(NamedTuple):
    nbytes: int


def local_memory(nbytes: int, /) -> LocalMemory:
    """A kernel's argument for a `__local` pointer: so many bytes for each work-group."""
    if not 0 < operator.index(nbytes) < 2**63:
        raise InvalidArgument(f"local_memory: needs a positive 64-bit count of bytes, got {nbytes}")
    return LocalMemory(operator.index(nbytes))


class Kernel(_core.Kernel):
    """A kernel of your own, in OpenCL C. `options` go to the compiler."""

    def __init__(self, device: DeviceLike, source: str, name: str, options: str = "") -> None:
        super().__init__(resolve(device), source, name, options)

    def run(
        self,
        global_size: int | abc.Sequence[int],
        *arguments: Tensor | Argument | LocalMemory | np.generic | bytes,
        local_size: int | abc.Sequence[int] = (),
    ) -> None:
        """Submits it like any op. Arguments are row-major tensors, and NumPy scalars or bytes.

        Numbers and tensors must have their parameters' types; of bytes, only the size is checked.
        For views with an offset, the kernel takes a `long` after each tensor's pointer. A
        `__local` pointer takes `local_memory(nbytes)`.
        """
        self._run(global_size, [_for_kernel(argument) for argument in arguments], local_size)


def _for_kernel(
    argument: Tensor | Argument | LocalMemory | np.generic | bytes,
) -> tuple[Tensor, bool] | tuple[bytes, str] | int:
    if isinstance(argument, LocalMemory):
        return argument.nbytes
    if isinstance(argument, Argument):
        return argument
    if isinstance(argument, _core.TensorBase):
        return write(argument)
    if isinstance(argument, np.generic):
        return argument.tobytes(), argument.dtype.str[1:]
    if isinstance(argument, bytes) and argument:
        return argument, ""
    raise TypeError(
        "Kernel.run: an argument is a tensor, or a value of exactly the kernel's type, such as "
        f"numpy.float32(2); got {type(argument).__name__}"
    )
