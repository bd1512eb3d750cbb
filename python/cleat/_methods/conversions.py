"""A tensor's methods that give it another device, type or layout, or give its values to Python."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from cleat import _core, _exchange
from cleat._core import dtype as DType
from cleat._devices import DeviceLike, host, resolve
from cleat._errors import Unsupported
from cleat._types import Tensor


def to(
    self: Tensor,
    device: DeviceLike | DType | Tensor | None = None,
    dtype: DType | None = None,
    non_blocking: bool = False,
    copy: bool = False,
) -> Tensor:
    """On another device, in another type, or like another tensor. Itself if nothing changes.

    `non_blocking` changes nothing: a transfer waits only for the host's part.
    """
    if isinstance(device, DType | Tensor):
        if isinstance(dtype, bool):  # The other arguments have moved up by one.
            copy = copy or non_blocking
        elif dtype is not None:
            raise TypeError(f"to: {dtype} cannot follow a type or a tensor")
        if isinstance(device, Tensor):
            return _exchange.convert(self, device.dtype, device.device, copy or None)
        return _exchange.convert(self, device, None, copy or None)
    if dtype is not None and not isinstance(dtype, DType):
        raise TypeError(f"to: dtype is one of cleat's types, got {dtype!r}")
    target = None if device is None else resolve(device)
    return _exchange.convert(self, dtype, target, copy or None)


def to_device(self: Tensor, device: DeviceLike, /, *, stream: None = None) -> Tensor:
    """`to(device)`, as the array API spells it."""
    if stream is not None:
        raise Unsupported("to_device: takes no stream; call it inside `with stream:`")
    return self.to(device)


def cpu(self: Tensor) -> Tensor:
    """In the host's memory."""
    return self if self.device.id < 0 else self.to(host())


def type_as(self: Tensor, other: Tensor) -> Tensor:
    """In the other's type, and on its device."""
    return self.to(other)


def clone(self: Tensor) -> Tensor:
    """A row-major copy."""
    return _core.clone(self)


def is_contiguous(self: Tensor) -> bool:
    """Whether it is row-major with no gaps."""
    expected = 1
    for size, stride in zip(self.shape[::-1], self.stride()[::-1], strict=True):
        if size > 1 and stride != expected:
            return self.numel() == 0
        expected *= size
    return True


def contiguous(self: Tensor) -> Tensor:
    """Itself if it is row-major, else a copy that is."""
    return self if self.is_contiguous() else _core.row_major_copy(self)


def numpy(self: Tensor) -> NDArray[Any]:
    """Waits, and gives a NumPy array. On the CPU it shares memory. bfloat16 becomes float32."""
    return _exchange.to_numpy(self)


def tolist(self: Tensor) -> Any:
    """Nested lists of Python's numbers."""
    return _exchange.to_numpy(self, copy=True).tolist()
