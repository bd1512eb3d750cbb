"""Questions about types."""

from __future__ import annotations

import functools
from typing import NamedTuple

from cleat import _core
from cleat._core import dtype as DType
from cleat._devices import DeviceLike
from cleat._errors import InvalidArgument
from cleat._types import Tensor

_FLOATS = {each for each in DType if each.is_floating_point}
_SIGNED = {each for each in DType if _core.is_signed_integer(each)}
_UNSIGNED = set(DType) - _FLOATS - _SIGNED - {DType.bool}
_KINDS = {
    "bool": {DType.bool},
    "signed integer": _SIGNED,
    "unsigned integer": _UNSIGNED,
    "integral": _SIGNED | _UNSIGNED,
    "real floating": _FLOATS,
    "complex floating": set(),
    "numeric": _SIGNED | _UNSIGNED | _FLOATS,
}
_FRACTION_BITS = {each: _core.digits(each) - 1 for each in _FLOATS}


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


class IntegerInfo(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: DType


def _type_of(given: Tensor | DType) -> DType:
    return given if isinstance(given, DType) else given.dtype


def default_for(number: float) -> DType:
    """The type of a tensor that holds just this number."""
    if isinstance(number, bool):
        return DType.bool
    return DType.int64 if hasattr(number, "__index__") else DType.float32


def require_whole_numbers(name: str, least: int, most: int, dtype: DType) -> None:
    """Raises unless the type holds each one from `least` to `most`."""
    if dtype in _FLOATS:
        high = 2 << _FRACTION_BITS[dtype]
        low = -high
    else:
        low, high = (0, 1) if dtype is DType.bool else (iinfo(dtype).min, iinfo(dtype).max)
    if least < low or most > high:
        raise InvalidArgument(
            f"{name}: {dtype} holds the whole numbers from {low} to {high}, not {least} to {most}"
        )


def astype(
    x: Tensor, dtype: DType, /, *, copy: bool = True, device: DeviceLike | None = None
) -> Tensor:
    """Converts. A float becomes an integer by truncating and saturating, and NaN becomes 0."""
    return x.to(device, dtype, copy=copy)


def result_type(*arrays_and_dtypes: Tensor | DType | float) -> DType:
    """What operands of these types give: the wider, and a float beats an integer."""
    types = [_type_of(each) for each in arrays_and_dtypes if not isinstance(each, int | float)]
    if not types:
        raise TypeError("result_type: needs a tensor or a dtype")
    common = functools.reduce(_core.common_type, types)
    for number in (each for each in arrays_and_dtypes if isinstance(each, int | float)):
        if common is DType.bool or (isinstance(number, float) and common not in _FLOATS):
            common = default_for(number)
    return common


def can_cast(from_: Tensor | DType, to: DType, /) -> bool:
    """Whether promotion leads from one type to the other, within one kind."""
    source = _type_of(from_)
    is_one_kind = any({source, to} <= _KINDS[kind] for kind in ("integral", "real floating"))
    return source is to or (is_one_kind and _core.common_type(source, to) is to)


def isdtype(dtype: DType, kind: DType | str | tuple[DType | str, ...]) -> bool:
    """Whether a type is of a kind, such as `"integral"` or `"real floating"`."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if isinstance(kind, str) and kind not in _KINDS:
        raise ValueError(f"isdtype: the kinds are {', '.join(_KINDS)}; got {kind!r}")
    return dtype in _KINDS[kind] if isinstance(kind, str) else dtype is kind


def finfo(type: Tensor | DType, /) -> FloatInfo:
    """The `bits`, `eps`, `max`, `min` and `smallest_normal` of a floating-point type."""
    dtype = _type_of(type)
    if dtype not in _FLOATS:
        raise TypeError(f"finfo: needs a floating-point type, got {dtype}")
    bits = 8 * dtype.itemsize
    eps = 2.0 ** -_FRACTION_BITS[dtype]
    bias = 2 ** (bits - _FRACTION_BITS[dtype] - 2) - 1
    largest = (2 - eps) * 2.0**bias
    return FloatInfo(bits, eps, largest, -largest, 2.0 ** (1 - bias), dtype)


def iinfo(type: Tensor | DType, /) -> IntegerInfo:
    """The `bits`, `max` and `min` of an integer type."""
    dtype = _type_of(type)
    if dtype not in _KINDS["integral"]:
        raise TypeError(f"iinfo: needs an integer type, got {dtype}")
    bits = 8 * dtype.itemsize
    least = -(2 ** (bits - 1)) if dtype in _SIGNED else 0
    return IntegerInfo(bits, least + 2**bits - 1, least, dtype)
