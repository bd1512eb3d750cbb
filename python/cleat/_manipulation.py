"""Shapes and axes. Results are views where strides allow."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

import numpy as np

from cleat import _core
from cleat._errors import InvalidArgument, OutOfRange
from cleat._types import Shape, Tensor


def normalized(axis: int, ndim: int) -> int:
    if not -ndim <= axis < ndim:
        raise OutOfRange(f"A tensor with {ndim} axes has no axis {axis}")
    return operator.index(axis) % ndim


def distinct(axes: Shape, ndim: int) -> list[int]:
    result = [normalized(axis, ndim) for axis in (axes if isinstance(axes, Sequence) else [axes])]
    if len(set(result)) < len(result):
        raise InvalidArgument(f"An axis is given twice in {axes}")
    return result


def reshape(x: Tensor, /, shape: Shape, *, copy: bool | None = None) -> Tensor:
    """The same elements in another shape. One size may be -1."""
    y = _core.reshape(_core.clone(x) if copy else x, shape)
    if copy is False and not _core.shares_memory(x, y):
        raise InvalidArgument(f"Strides {x.stride()} cannot give shape {shape} without a copy")
    return y


def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merges axes `start_dim` to `end_dim`."""
    shape = input.shape or (1,)
    first, last = normalized(start_dim, len(shape)), normalized(end_dim, len(shape))
    if first > last:
        raise InvalidArgument(f"flatten: axis {start_dim} comes after axis {end_dim}")
    merged = math.prod(shape[first : last + 1])
    return _core.reshape(input, (*shape[:first], merged, *shape[last + 1 :]))


def expand_dims(x: Tensor, /, axis: Shape = 0) -> Tensor:
    """Adds axes of size 1."""
    shape = list(x.shape)
    for each in sorted(distinct(axis, x.ndim + (len(axis) if isinstance(axis, Sequence) else 1))):
        shape.insert(each, 1)
    return _core.reshape(x, shape)


def squeeze(x: Tensor, /, axis: Shape) -> Tensor:
    """Drops axes of size 1."""
    axes = distinct(axis, x.ndim)
    if any(x.shape[each] != 1 for each in axes):
        raise InvalidArgument(f"squeeze: axis {axis} of {x.shape} does not have size 1")
    return _core.reshape(x, [size for each, size in enumerate(x.shape) if each not in axes])


def permute_dims(x: Tensor, /, axes: Sequence[int]) -> Tensor:
    """Axis `i` of the result is `axes[i]` of `x`."""
    return _core.permute(x, axes)


def matrix_transpose(x: Tensor, /) -> Tensor:
    """Swaps the last two axes."""
    return _core.transpose(x, -2, -1)


def moveaxis(x: Tensor, source: Shape, destination: Shape, /) -> Tensor:
    """Moves some axes, and keeps the others in order."""
    sources = distinct(source, x.ndim)
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(distinct(destination, x.ndim), sources, strict=True)):
        order.insert(place, axis)
    return _core.permute(x, order)


def broadcast_to(x: Tensor, /, shape: Shape) -> Tensor:
    """Repeats `x` to fill `shape`, without a copy."""
    return _core.expand(x, shape)


def broadcast_arrays(*arrays: Tensor) -> tuple[Tensor, ...]:
    """Repeats each to their common shape, without a copy."""
    shape = np.broadcast_shapes(*(x.shape for x in arrays))
    return tuple(_core.expand(x, shape) for x in arrays)


def concat(arrays: Sequence[Tensor], /, *, axis: int | None = 0) -> Tensor:
    """Joins along an axis, or flattened if that is `None`."""
    return _core.concatenate([flatten(x) for x in arrays] if axis is None else arrays, axis or 0)


def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """`concat`, as PyTorch spells it."""
    return concat(tensors, axis=dim)


def stack(arrays: Sequence[Tensor], /, *, axis: int = 0) -> Tensor:
    """Joins along a new axis."""
    return concat([expand_dims(x, axis) for x in arrays], axis=axis)


def unstack(x: Tensor, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices along an axis."""
    return tuple(moveaxis(x, axis, 0))


def flip(x: Tensor, /, *, axis: Shape | None = None) -> Tensor:
    """A copy with some axes, or all, in reverse."""
    axes = range(x.ndim) if axis is None else distinct(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if each in axes else 1) for each in range(x.ndim))]
