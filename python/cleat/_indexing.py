"""`x[key]`, by NumPy's rules, as views, gathers and scatters."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from cleat import _core
from cleat._core import dtype as DType
from cleat._creation import arange, full_like
from cleat._errors import OutOfRange
from cleat._exchange import asarray
from cleat._functions import nonzero, where
from cleat._manipulation import broadcast_arrays, flatten, moveaxis

if TYPE_CHECKING:
    from cleat._tensor import Tensor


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
        self.reversed: dict[int, Tensor] = {}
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
                self.reversed[place] = arange(*span, device=x.device)
                part = slice(None)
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

    def rows(self) -> Tensor:
        """Positions among the listed axes, flattened. -1 stands for an index out of range."""
        try:
            lists = broadcast_arrays(*self.lists.values())
        except ValueError as error:
            shapes = [each.shape for each in self.lists.values()]
            raise IndexError(f"Index arrays of shapes {shapes} do not broadcast") from error
        rows = full_like(lists[0], 0, dtype=DType.int64)
        for axis, index in zip(self.lists, lists, strict=True):
            size = self.view.shape[axis]
            # `take` checks the range, counts from the end, and gives 0 for what it reports.
            position = _core.take(arange(1, size + 1, device=rows.device), 0, index) - 1
            rows = where((rows < 0) | (position < 0), -1, rows * size + position)
        return rows

    def listed_first(self, view: Tensor) -> Tensor:
        return moveaxis(view, list(self.lists), range(len(self.lists)))


def get_item(x: Tensor, key: object) -> Tensor:
    selection = _Selection(x, key)
    view = selection.view
    for axis, order in selection.reversed.items():
        view = _core.take(view, axis, order)
    if not selection.lists:
        return view
    if len(selection.lists) == 1:
        [(axis, index)] = selection.lists.items()
        return _core.take(view, axis, index)
    rows = selection.rows()
    table = flatten(selection.listed_first(view), 0, len(selection.lists) - 1)
    placed = range(selection.place, selection.place + rows.ndim)
    return moveaxis(_core.take(table, 0, rows), range(rows.ndim), placed)


def needs_gradient(*operands: object) -> bool:
    return _core.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in operands)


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
        x._supersede(_replaced(x, key, asarray(value, dtype=x.dtype, device=x.device)))
        return
    selection = _Selection(x, key)
    if not selection.lists and not selection.reversed:
        assign(selection.view, value)
        return
    source = asarray(value, dtype=x.dtype, device=x.device)
    if selection.reversed:
        positions = (_positions_of(x) + 1)[key] - 1  # An index out of range reads 0.
        _scatter(x, x.ndim, positions, _spread(source, positions.shape))
        return
    rows = selection.rows()
    target = selection.listed_first(selection.view)
    rest, place = target.shape[len(selection.lists) :], selection.place
    spread = _spread(source, (*rest[:place], *rows.shape, *rest[place:]))
    placed = range(place, place + rows.ndim)
    _scatter(target, len(selection.lists), rows, moveaxis(spread, placed, range(rows.ndim)))


def _positions_of(x: Tensor) -> Tensor:
    return _core.reshape(arange(x.numel(), device=x.device), x.shape)


def _scatter(target: Tensor, axes: int, rows: Tensor, values: Tensor) -> None:
    """Writes rows of `target`, whose first `axes` count as one."""
    rest = target.shape[axes:]
    table = _core.reshape(target, (math.prod(target.shape[:axes]), *rest))
    _core.scatter_rows(table, flatten(rows), _core.reshape(values, (rows.numel(), *rest)))
    if not _core.shares_memory(table, target):
        _core.copy(target, _core.reshape(table, target.shape))


def _replaced(x: Tensor, key: object, value: Tensor) -> Tensor:
    """What `x[key] = value` would make of `x`, by functions that have gradients."""
    sources = full_like(x, -1, dtype=DType.int64)
    sources[key] = _positions_of(value)
    if value.numel() == 0:
        return x
    return where(sources < 0, x, _core.take(flatten(value), 0, sources))
