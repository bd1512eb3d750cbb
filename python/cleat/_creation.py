"""New tensors. `shape` is a number, a sequence, or several numbers."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import cast

import numpy as np

from cleat import _core
from cleat._core import dtype as DType
from cleat._devices import DeviceLike, host, resolve
from cleat._dtypes import default_for, require_whole_numbers
from cleat._exchange import asarray
from cleat._types import Shape, Tensor

_FLOAT32 = DType.float32  # Looking up an enum's member costs as much as a small op's arithmetic.


def joined(shape: Shape, more: tuple[int, ...]) -> Shape:
    return (cast("int", shape), *more) if more else shape


def _leaf(x: Tensor, requires_grad: bool) -> Tensor:
    return x.requires_grad_() if requires_grad else x


def empty(
    shape: Shape,
    *more: int,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Uninitialised elements. New floats are float32 unless a `dtype` is given."""
    return _leaf(
        _core.empty(resolve(device), joined(shape, more), dtype or _FLOAT32), requires_grad
    )


def zeros(
    shape: Shape,
    *more: int,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """All 0."""
    x = _core.full(resolve(device), joined(shape, more), dtype or _FLOAT32, 0)
    return _leaf(x, requires_grad)


def ones(
    shape: Shape,
    *more: int,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """All 1."""
    x = _core.full(resolve(device), joined(shape, more), dtype or _FLOAT32, 1)
    return _leaf(x, requires_grad)


def full(
    shape: Shape,
    fill_value: float,
    *,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """All `fill_value`, whose kind decides the type."""
    x = _core.full(resolve(device), shape, dtype or default_for(fill_value), fill_value)
    return _leaf(x, requires_grad)


def empty_like(
    x: Tensor, /, *, dtype: DType | None = None, device: DeviceLike | None = None
) -> Tensor:
    """`empty`, with the shape, type and device of `x`."""
    return empty(x.shape, dtype=dtype or x.dtype, device=device or x.device)


def zeros_like(
    x: Tensor, /, *, dtype: DType | None = None, device: DeviceLike | None = None
) -> Tensor:
    """`zeros`, with the shape, type and device of `x`."""
    return full_like(x, 0, dtype=dtype, device=device)


def ones_like(
    x: Tensor, /, *, dtype: DType | None = None, device: DeviceLike | None = None
) -> Tensor:
    """`ones`, with the shape, type and device of `x`."""
    return full_like(x, 1, dtype=dtype, device=device)


def full_like(
    x: Tensor, /, fill_value: float, *, dtype: DType | None = None, device: DeviceLike | None = None
) -> Tensor:
    """`full`, with the shape, type and device of `x`."""
    return full(x.shape, fill_value, dtype=dtype or x.dtype, device=device or x.device)


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """`start`, `start + step`, ..., up to but not including `stop`."""
    if stop is None:
        start, stop = 0, start
    whole = [number for number in (start, stop, step) if hasattr(number, "__index__")]
    if any(abs(number) > 2**53 for number in whole):
        raise ValueError(f"arange: integers must be within 2**53, got {start}, {stop} and {step}")
    default = DType.int64 if len(whole) == 3 else _FLOAT32
    return _core.arange(resolve(device), start, stop, step, dtype or default)


def linspace(
    start: float,
    stop: float,
    /,
    num: int,
    *,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    endpoint: bool = True,
) -> Tensor:
    """`num` evenly spaced numbers."""
    return asarray(np.linspace(start, stop, num, endpoint), dtype=dtype or _FLOAT32, device=device)


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """1 on diagonal `k`, and 0 elsewhere."""
    x = ones(n_rows, n_rows if n_cols is None else n_cols, dtype=dtype, device=device)
    return tril(triu(x, k=k), k=k)


def tril(x: Tensor, /, *, k: int = 0) -> Tensor:
    """Zeros above diagonal `k` of each matrix."""
    return _core.lower_triangle(x, k)


def triu(x: Tensor, /, *, k: int = 0) -> Tensor:
    """Zeros below diagonal `k` of each matrix."""
    return _core.upper_triangle(x, k)


def rand(
    shape: Shape,
    *more: int,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Uniform in [0, 1). One seed gives the same numbers on every device."""
    return _leaf(empty(shape, *more, dtype=dtype, device=device).uniform_(), requires_grad)


def randn(
    shape: Shape,
    *more: int,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Normal, with mean 0 and variance 1."""
    return _leaf(empty(shape, *more, dtype=dtype, device=device).normal_(), requires_grad)


def randint(
    low: int,
    high: int | Sequence[int] | None = None,
    size: Sequence[int] | None = None,
    *,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Integers in [`low`, `high`); `randint(high, size)` starts at 0.

    A range of more than 2**16 needs a device with float64.
    """
    if isinstance(high, Sequence):
        size, high = high, None
    if high is None:
        low, high = 0, low
    low, high = operator.index(low), operator.index(high)
    if size is None or not 0 < high - low <= 2**53:
        raise ValueError(f"randint: needs a size and 1 to 2**53 choices, got [{low}, {high})")
    require_whole_numbers("randint", low, high - 1, dtype or DType.int64)
    fine = _FLOAT32 if high - low <= 2**16 else DType.float64
    draws = empty(size, dtype=fine, device=device).uniform_(0, high - low)
    return _core.cast(draws.long() + low, dtype or DType.int64)


def randperm(n: int, *, dtype: DType | None = None, device: DeviceLike | None = None) -> Tensor:
    """The numbers below `n` in a random order, which the CPU draws. It cannot be recorded."""
    require_whole_numbers("randperm", 0, n - 1, dtype or DType.int64)
    order = np.argsort(rand(n, dtype=DType.float64, device=host()).numpy(), kind="stable")
    return asarray(order, dtype=dtype, device=device)
