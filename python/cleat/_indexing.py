"""`x[key]`, by NumPy's rules, as views, gathers and scatters."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from cleat import _core
from cleat._core import dtype as DType
from cleat._creation import arange, full_like, ones
from cleat._errors import OutOfRange, Unsupported
from cleat._exchange import asarray
from cleat._functions import nonzero, where
from cleat._manipulation import broadcast_arrays, flatten, moveaxis
from cleat._types import Tensor


def _is_mask(part: object) -> bool:
    return isinstance(part, _core.TensorBase) and part.dtype is DType.bool


def _understood(part: Any, x: Tensor) -> Any:
    """A slice, None, `...`, an int, or a tensor beside `x`."""
    if part is None or part is ... or isinstance(part, slice):
        return part
    if isinstance(part, int | np.integer) and not isinstance(part, bool):
        return operator.index(part)
    is_empty = isinstance(part, list | tuple | range) and not part
    try:
        index = asarray(part, device=x.device, dtype=DType.int64 if is_empty else None)
    except TypeError as error:
        raise IndexError(f"A {type(part).__name__} is not an index") from error
    if index.dtype.is_floating_point:
        raise IndexError("Indices are integers or truths, not floats")
    return index


def _require_in_range(index: int, size: int, axis: int) -> None:
    if not -size <= index < size:
        raise OutOfRange(f"Index {index} is out of range for axis {axis} of size {size}")


class _Selection:
    """A key, taken apart into a view and lists of positions along some of its axes."""

    def __init__(self, x: Tensor, key: object) -> None:
        given = key if isinstance(key, tuple) else (key,)
        parts = [_understood(part, x) for part in given]
        used = sum(p.ndim if _is_mask(p) else p is not None and p is not ... for p in parts)
        if used > x.ndim or sum(part is ... for part in parts) > 1:
            raise IndexError(f"Too many indices for a tensor of shape {x.shape}")
        has_lists = any(isinstance(part, _core.TensorBase) for part in parts)

        basic: list[Any] = []
        self.lists: dict[int, Tensor] = {}  # By the view's axis.
        self.reversed: list[int] = []  # Axes that the view has forwards, and the key backwards.
        listed_parts = []
        axis = 0
        for number, part in enumerate(parts):
            if part is ...:
                basic += [slice(None)] * (x.ndim - used)
                axis += x.ndim - used
                continue
            place = sum(not isinstance(each, int) for each in basic)
            if isinstance(part, int):
                _require_in_range(part, x.shape[axis], axis)
                part = asarray(part, device=x.device) if has_lists else part
            elif (
                isinstance(given[number], list | np.ndarray) and part.numel() and not _is_mask(part)
            ):
                for extreme in np.min(given[number]), np.max(given[number]):
                    _require_in_range(extreme, x.shape[axis], axis)
            if isinstance(part, _core.TensorBase):
                lists = self._positions(cast("Tensor", part), x.shape[axis:])
                self.lists.update(enumerate(lists, place))
                listed_parts.append(number)
                basic += [slice(None)] * len(lists)
                axis += len(lists)
                continue
            if isinstance(part, slice) and (span := part.indices(x.shape[axis]))[2] < 0:
                self.reversed.append(place)
                chosen = range(*span)
                part = slice(chosen[-1], chosen[0] + 1, -chosen.step) if chosen else slice(0)
            basic.append(part)
            axis += part is not None
        self.view = cast("Tensor", _core.basic_index(x, tuple(basic)))
        # Where the lists' shape goes in the result.
        are_neighbours = self.lists and listed_parts[-1] - listed_parts[0] < len(listed_parts)
        self.place = min(self.lists) if are_neighbours else 0

    @staticmethod
    def _positions(index: Tensor, sizes: tuple[int, ...]) -> tuple[Tensor, ...]:
        if not _is_mask(index):
            return (index,)
        if index.ndim == 0 or index.shape != sizes[: index.ndim]:
            raise IndexError(f"A mask of shape {index.shape} does not fit axes of sizes {sizes}")
        return nonzero(index)

    def rows(self, steps: Sequence[int]) -> Tensor:
        """The sums of the lists' positions times `steps`. -1 stands for an index out of range."""
        try:
            lists = broadcast_arrays(*self.lists.values())
        except ValueError as error:
            shapes = [each.shape for each in self.lists.values()]
            raise IndexError(f"Index arrays of shapes {shapes} do not broadcast") from error
        rows = full_like(lists[0], 0, dtype=DType.int64)
        truth = ones((), dtype=DType.bool, device=rows.device)
        for axis, index, step in zip(self.lists, lists, steps, strict=True):
            size, position = self.view.shape[axis], index.long()
            # `take` checks the range, and gives 0 for what it reports.
            is_in_range = _core.take(_core.expand(truth, size), 0, index)
            position = where(position < 0, position + size, position)
            rows = where(is_in_range & (rows >= 0), rows + position * step, -1)
        return rows

    def row_major_steps(self) -> list[int]:
        sizes = [self.view.shape[axis] for axis in self.lists]
        return [math.prod(sizes[i + 1 :]) for i in range(len(sizes))]

    def flipped(self, result: Tensor, *, always_copies: bool = False) -> Tensor:
        """Something of the result's shape, with the axes reversed that the key reverses."""
        others = [axis for axis in range(self.view.ndim) if axis not in self.lists]
        for position in map(others.index, self.reversed):
            axis = position if position < self.place else position + result.ndim - len(others)
            if always_copies or result.stride()[axis] != 0:
                order = arange(result.shape[axis] - 1, -1, -1, device=result.device)
                result = _core.take(result, axis, order)
        return result

    def listed_first(self, view: Tensor) -> Tensor:
        return moveaxis(view, list(self.lists), range(len(self.lists)))


def get_item(x: Tensor, key: object) -> Tensor:
    selection = _Selection(x, key)
    result = selection.view
    if len(selection.lists) == 1:
        [(axis, index)] = selection.lists.items()
        result = _core.take(result, axis, index)
    elif selection.lists:
        rows = selection.rows(selection.row_major_steps())
        table = flatten(selection.listed_first(result), 0, len(selection.lists) - 1)
        placed = range(selection.place, selection.place + rows.ndim)
        result = moveaxis(_core.take(table, 0, rows), range(rows.ndim), placed)
    return selection.flipped(result, always_copies=True)


def needs_gradient(*operands: object) -> bool:
    return _core.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in operands)


def require_constant(name: str, value: object) -> None:
    """For an argument that is given no gradient."""
    if getattr(value, "requires_grad", False) and _core.is_grad_enabled():
        raise Unsupported(f"{name} can have no gradient; detach it")


def _spread(value: Tensor, shape: tuple[int, ...]) -> Tensor:
    while value.ndim > len(shape) and value.shape[0] == 1:
        value = value[0]
    return _core.expand(value, shape)


def assign(x: Tensor, value: object) -> Tensor:
    """`x[...] = value`. Returns `x`."""
    if isinstance(value, int | float) and not needs_gradient(x):
        _core.fill(x, value)
        return x
    is_tensor = isinstance(value, _core.TensorBase)  # Which a copy reaches wherever it is.
    source = cast("Tensor", value) if is_tensor else asarray(value, dtype=x.dtype, device=x.device)
    if needs_gradient(x, source):
        x._supersede(_core.clone(_spread(source.to(x.device, x.dtype), x.shape)))
    else:
        _core.copy(x, _spread(source, x.shape))
    return x


def set_item(x: Tensor, key: object, value: object) -> None:
    if _is_mask(key) and isinstance(value, int | float):
        mask = asarray(key, device=x.device)
        if mask.shape == x.shape[: mask.ndim]:  # Needs no count of the truths, and so no wait.
            lined_up = mask[(..., *[None] * (x.ndim - mask.ndim))]
            assign(x, where(lined_up, _core.full(x.device, (), x.dtype, value), x))
            return
    if needs_gradient(x, value):
        value = asarray(value, dtype=x.dtype, device=x.device)
        if x.is_floating_point():
            x._supersede(_replaced(x, key, value))
            return
    selection = _Selection(x, key)
    if not selection.lists and not selection.reversed:
        assign(selection.view, value)
        return
    source = asarray(value, dtype=x.dtype, device=x.device)
    if selection.lists:
        _scatter(selection, source)
    else:
        _core.copy(selection.view, selection.flipped(_spread(source, selection.view.shape)))


def _scatter(selection: _Selection, source: Tensor) -> None:
    """In memory that grows with what is written, not with the tensor."""
    target = selection.listed_first(selection.view)
    count, place, steps = len(selection.lists), selection.place, selection.row_major_steps()
    rest, strides = target.shape[count:], target.stride()
    has_rows = list(strides[:count]) == [step * strides[count - 1] for step in steps]
    rows = selection.rows(steps if has_rows else strides[:count])
    values = selection.flipped(_spread(source, (*rest[:place], *rows.shape, *rest[place:])))
    values = moveaxis(values, range(place, place + rows.ndim), range(rows.ndim))
    if has_rows:
        table = flatten(target, 0, count - 1)
    else:  # The listed axes do not merge into one, so each element is a row of the memory.
        for size, stride in zip(rest, strides[count:], strict=True):
            starts = rows[..., None]
            rows = where(starts < 0, -1, starts + arange(size, device=rows.device) * stride)
        table, rest = _core.span_of(target), ()
    _core.scatter_rows(table, flatten(rows), _core.reshape(values, (rows.numel(), *rest)))


def _replaced(x: Tensor, key: object, value: Tensor) -> Tensor:
    """What `x[key] = value` would make of `x`, as part of the graph."""
    result = _core.clone(x.detach())
    result[key] = value.detach()
    parts = [_understood(part, x) for part in (key if isinstance(key, tuple) else (key,))]
    kept = tuple(_core.clone(part) if hasattr(part, "__dlpack__") else part for part in parts)
    passes_back = x.requires_grad

    def backward(gradient: Tensor) -> list[Tensor | None]:
        rest = gradient.clone() if passes_back else None
        if rest is not None:
            rest[kept] = 0
        return [rest, gradient[kept]]

    return _core.with_gradient(result, [x, _spread(value, result[kept].shape)], backward, [])
