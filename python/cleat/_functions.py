"""Reductions, choices and the elementwise functions that are other functions' special cases."""

from __future__ import annotations

import numpy as np

from cleat import _core
from cleat._core import dtype as DType
from cleat._dtypes import astype, iinfo
from cleat._errors import InvalidArgument, Unsupported
from cleat._manipulation import moveaxis, normalized
from cleat._types import Shape, Tensor


def positive(x: Tensor, /) -> Tensor:
    """`+x`, a copy."""
    return _core.clone(x)


def square(x: Tensor, /) -> Tensor:
    """`x ** 2`."""
    return _core.pow(x, 2)


def reciprocal(x: Tensor, /) -> Tensor:
    """`1 / x`."""
    return _core.divide(1, x)


def clip(
    x: Tensor, /, min: Tensor | float | None = None, max: Tensor | float | None = None
) -> Tensor:
    """Limits each element to [`min`, `max`]."""
    if min is None and max is None:
        return _core.clone(x)
    if x.dtype.is_floating_point:
        low, high = -np.inf if min is None else min, np.inf if max is None else max
        return astype(_core.clip(x, low, high), x.dtype, copy=False)
    if x.dtype is not DType.bool:
        own = iinfo(x)
        if (isinstance(min, int) and min > own.max) or (isinstance(max, int) and max < own.min):
            raise OverflowError(f"clip: {x.dtype} has no value from {min} to {max}")
    above = x if min is None else _core.maximum(x, min)
    return above if max is None else _core.minimum(above, max)


def where(condition: Tensor, x1: Tensor | float, x2: Tensor | float, /) -> Tensor:
    """`x1` where the condition holds, else `x2`."""
    if isinstance(x1, bool):  # As a number it would make truths into integers.
        x1 = _core.full(condition.device, (), DType.bool, x1)
    if isinstance(x2, bool):
        x2 = _core.full(condition.device, (), DType.bool, x2)
    return _core.where(condition, x1, x2)


def sum(
    x: Tensor, /, *, axis: Shape | None = None, dtype: DType | None = None, keepdims: bool = False
) -> Tensor:
    """The sum, in int64 for integers. In every reduction, `axis=None` stands for all axes."""
    if dtype is None:
        return _core.sum(x, axis, keepdims)
    return _core.cast(_core.sum(_core.cast(x, dtype), axis, keepdims), dtype)


def mean(x: Tensor, /, *, axis: Shape | None = None, keepdims: bool = False) -> Tensor:
    """The average."""
    return _core.mean(x, axis, keepdims)


def var(
    x: Tensor, /, *, axis: Shape | None = None, correction: float = 0, keepdims: bool = False
) -> Tensor:
    """The variance, which divides by the count less `correction`, a whole number."""
    return _core.variance(x, axis, keepdims, _whole(correction))


def _whole(correction: float) -> int:
    if correction != int(correction):
        raise Unsupported(f"The correction must be a whole number, got {correction}")
    return int(correction)


def std(
    x: Tensor, /, *, axis: Shape | None = None, correction: float = 0, keepdims: bool = False
) -> Tensor:
    """The square root of `var`."""
    return _core.standard_deviation(x, axis, keepdims, _whole(correction))


def max(x: Tensor, /, *, axis: Shape | None = None, keepdims: bool = False) -> Tensor:
    """The largest element. NaN wins, and equal winners share the gradient."""
    return _core.max(x, axis, keepdims)


def min(x: Tensor, /, *, axis: Shape | None = None, keepdims: bool = False) -> Tensor:
    """The smallest element."""
    return _core.min(x, axis, keepdims)


def argmax(x: Tensor, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The position of the first largest element."""
    return _core.argmax(x, axis, keepdims)


def argmin(x: Tensor, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The position of the first smallest element."""
    return _core.argmin(x, axis, keepdims)


def all(x: Tensor, /, *, axis: Shape | None = None, keepdims: bool = False) -> Tensor:
    """Whether no element is 0."""
    return _core.all(x, axis, keepdims)


def any(x: Tensor, /, *, axis: Shape | None = None, keepdims: bool = False) -> Tensor:
    """Whether some element is not 0."""
    return _core.any(x, axis, keepdims)


def vecdot(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Tensor:
    """The dot product along an axis."""
    rows, columns = moveaxis(x1, axis, -1)[..., None, :], moveaxis(x2, axis, -1)[..., None]
    return _core.matmul(rows, columns)[..., 0, 0]


def take(x: Tensor, indices: Tensor, /, *, axis: int | None = None) -> Tensor:
    """Whole slices of `x`. An index out of range raises `OutOfRange` at the next wait or read."""
    if axis is None and x.ndim != 1:
        raise InvalidArgument(f"take: a tensor of shape {x.shape} needs an axis")
    return _core.take(x, axis or 0, indices)


def take_along_axis(x: Tensor, indices: Tensor, /, *, axis: int = -1) -> Tensor:
    """For axis 0, `result[i, j] = x[indices[i, j], j]`. The other axes broadcast."""
    axis = normalized(axis, x.ndim)
    if indices.ndim != x.ndim:
        raise InvalidArgument(f"take_along_axis: {indices.shape} needs the axes of {x.shape}")
    others = np.broadcast_shapes(*(t.shape[:axis] + t.shape[axis + 1 :] for t in (x, indices)))
    shape = (*others[:axis], -1, *others[axis:])
    return _core.gather(_core.expand(x, shape), axis, _core.expand(indices, shape))


def nonzero(x: Tensor, /) -> tuple[Tensor, ...]:
    """For each axis, where the elements are that are not 0. It waits for their count."""
    if x.ndim == 0:
        raise InvalidArgument("nonzero: needs a tensor with an axis")
    coordinates = _core.nonzero(x)
    return tuple(_core.clone(coordinates[:, axis]) for axis in range(x.ndim))


def sort(x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """The elements in order along an axis. NaN is the largest, and every sort is stable."""
    return _core.sort(x, axis, descending)


def argsort(
    x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True
) -> Tensor:
    """Where each element of `sort` comes from."""
    return _core.argsort(x, axis, descending)


def searchsorted(
    x1: Tensor, x2: Tensor, /, *, side: str = "left", sorter: Tensor | None = None
) -> Tensor:
    """Where in the ascending vector `x1` each of `x2` would go, before or after its equals."""
    if side not in ("left", "right"):
        raise InvalidArgument(f'searchsorted: the side is "left" or "right", got {side!r}')
    return _core.search_sorted(x1 if sorter is None else take(x1, sorter), x2, side == "right")


def cumulative_sum(
    x: Tensor,
    /,
    *,
    axis: int | None = None,
    dtype: DType | None = None,
    include_initial: bool = False,
) -> Tensor:
    """The running sum along an axis, in int64 for integers. It may start with a 0."""
    if axis is None and x.ndim != 1:
        raise InvalidArgument(f"cumulative_sum: a tensor of shape {x.shape} needs an axis")
    axis = normalized(axis or 0, x.ndim)
    sums = _core.cumulative_sum(x if dtype is None else _core.cast(x, dtype), axis)
    if include_initial:
        sums = _core.pad(sums, [(int(each == axis), 0) for each in range(x.ndim)], 0)
    return sums if dtype is None else _core.cast(sums, dtype)
