"""Tensors from and to other libraries' arrays."""

from __future__ import annotations

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from cleat import _core, _devices
from cleat._core import Device
from cleat._core import dtype as DType
from cleat._devices import DeviceLike
from cleat._errors import InvalidArgument
from cleat._types import Tensor

DLPACK_HOST = (1, 0)
_DLPACK_OPENCL = 4


def _borrow(obj: object, target: Device | None) -> tuple[Tensor, bool] | None:
    def device_with_id(device_id: int) -> Device:
        if target is not None and target.id == device_id:
            return target
        return _devices.host() if device_id < 0 else Device(f"opencl:{device_id}")

    return _core.borrow(obj, device_with_id)


def _repacked(obj: object) -> NDArray[Any]:
    """A copy of `obj` that a tensor can lie over."""
    if type(obj).__name__ == "PyCapsule":
        raise BufferError("The capsule has been used already, or holds nothing that cleat can read")
    array = np.asarray(obj)
    name = array.dtype.name
    if name not in DType.__members__ and array.dtype.kind in "iu" and array.itemsize < 8:
        name = np.promote_types(array.dtype, np.int32).name
    if name == "uint64" and array.max(initial=0) < 2**63:
        name = "int64"
    if name not in DType.__members__ or name == "bfloat16":
        raise TypeError(f"A tensor cannot hold this {type(obj).__name__} of {array.dtype}")
    return array.astype(name, order="C")


def _import(obj: object, dtype: DType | None, device: Device | None, copy: bool | None) -> Tensor:
    borrowed = _borrow(obj, device)
    if borrowed is None:
        array = _repacked(obj)
        if not hasattr(obj, "dtype"):  # Python's own numbers.
            dtype = dtype or (DType.float32 if array.dtype == np.float64 else None)
            if array.size and dtype and dtype is not DType.bool and not dtype.is_floating_point:
                least, most, own = array.min().item(), array.max().item(), np.iinfo(dtype.name)
                if not (own.min - 1 < least and most < own.max + 1):
                    raise OverflowError(f"{least} to {most} do not fit in {dtype}")
        borrowed = cast("tuple[Tensor, bool]", _borrow(array, device))[0], False
    x, can_share = borrowed
    # In a recording every run must start from the array, whatever the last one wrote.
    must_copy = not can_share or (copy is None and _core.is_recording())
    if must_copy and copy is False:
        raise ValueError(
            "copy=False needs a writable, aligned array of one of cleat's types, with strides "
            "that are not negative"
        )
    return convert(x, dtype, device, must_copy or copy)


def convert(x: Tensor, dtype: DType | None, device: Device | None, copy: bool | None) -> Tensor:
    """`x` itself, if it is as asked."""
    changes_type = dtype is not None and dtype is not x.dtype
    if device is None or device == x.device:
        if not changes_type:
            return _core.clone(x) if copy else x
        device = None
    if copy is False:
        raise ValueError(f"copy=False, but the array is {x.dtype} on {x.device}")
    if device is None:
        return _core.cast(x, dtype or x.dtype)
    if x.requires_grad:
        return _core.cast(_core.to(x, device), dtype or x.dtype)
    return _core.copy(_core.empty(device, x.shape, dtype or x.dtype), x)


def asarray(
    obj: object,
    /,
    *,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    copy: bool | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor from an array of any library, nested lists or a number.

    On the CPU it shares an array's memory if it can. Python's floats become float32. Integers of
    a width that cleat lacks are widened.
    """
    if isinstance(obj, _core.TensorBase):
        target = None if device is None else _devices.resolve(device)
        x = convert(cast("Tensor", obj), dtype, target, copy)
    else:
        x = _import(obj, dtype, _devices.resolve(device), copy)
    return x.detach().requires_grad_() if requires_grad and not x.requires_grad else x


def tensor(
    data: object,
    *,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """As `asarray`, but always a copy, outside any graph."""
    source = data.detach() if isinstance(data, _core.TensorBase) else data
    return asarray(source, dtype=dtype, device=device, copy=True, requires_grad=requires_grad)


def from_dlpack(
    x: object, /, *, device: DeviceLike | None = None, copy: bool | None = None
) -> Tensor:
    """A tensor over another library's host memory or `cl_mem`, from an array or a capsule.

    A read-only array is copied.
    """
    target = None if device is None else _devices.resolve(device)
    if isinstance(x, _core.TensorBase):
        return convert(x.detach(), None, target, copy)
    if not hasattr(x, "__dlpack__") and type(x).__name__ != "PyCapsule":
        raise TypeError(f"from_dlpack: a {type(x).__name__} has no __dlpack__; use asarray")
    return _import(x, None, target, copy)


def from_numpy(ndarray: NDArray[Any]) -> Tensor:
    """A tensor on the CPU, over the array's memory if it can be."""
    return asarray(ndarray, device=_devices.host())


def as_source(obj: object) -> Tensor:
    """A tensor to copy from, wherever `obj` is."""
    if isinstance(obj, _core.TensorBase):
        return obj.detach()
    return asarray(obj, device=_devices.host())


def to_numpy(x: Tensor, *, copy: bool | None = None) -> NDArray[Any]:
    dtype = DType.float32 if x.dtype is DType.bfloat16 else x.dtype
    if x.numel() == 0:
        return np.empty(x.shape, dtype.name)
    if _core.is_recording():
        raise InvalidArgument("A tensor cannot be read in a recording, where nothing runs yet")
    device = None if x.device.id < 0 else _devices.host()
    on_host = convert(x.detach(), dtype, device, copy)
    array = np.asarray(_core.export(on_host))
    if not _core.is_writable(on_host):
        array.flags.writeable = False
    return array


def dlpack_device(x: Tensor) -> tuple[int, int]:
    return DLPACK_HOST if x.device.id < 0 else (_DLPACK_OPENCL, x.device.id)


def to_dlpack(
    x: Tensor,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> object:
    moves = dl_device is not None and tuple(dl_device) != dlpack_device(x)
    if moves and (copy is False or tuple(dl_device or ()) != DLPACK_HOST):
        raise BufferError(f"A tensor on {x.device} can be exported there, or copied to the host")
    exported = _core.export(convert(x.detach(), None, _devices.host() if moves else None, copy))
    capsule = exported.__dlpack__(max_version=max_version)
    if copy or moves:
        _core.flag_as_copied(capsule)
    return capsule
