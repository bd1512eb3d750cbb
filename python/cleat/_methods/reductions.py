"""A tensor's methods that reduce it along some axes, or all of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from cleat import _core
from cleat._core import dtype as DType
from cleat._errors import InvalidArgument
from cleat._types import Shape, Tensor

_LISTS = tuple, list


class Extremes(NamedTuple):
    values: Tensor
    indices: Tensor


def sum(
    self: Tensor,
    dim: Shape | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """`cleat.sum`. Here and in `mean`, `var`, `std` and `norm`, `()` is all axes."""
    dim = None if isinstance(dim, _LISTS) and not dim else dim
    if dtype is None:
        return _core.sum(self, dim, keepdim)
    return _core.cast(_core.sum(_core.cast(self, dtype), dim, keepdim), dtype)


def mean(self: Tensor, dim: Shape | None = None, keepdim: bool = False) -> Tensor:
    """`cleat.mean`."""
    return _core.mean(self, None if isinstance(dim, _LISTS) and not dim else dim, keepdim)


def var(
    self: Tensor,
    dim: Shape | None = None,
    *,
    correction: int = 1,
    keepdim: bool = False,
) -> Tensor:
    """`cleat.var`, but with PyTorch's correction of 1."""
    return _deviation(self, _core.variance, dim, keepdim, correction)


def std(
    self: Tensor,
    dim: Shape | None = None,
    *,
    correction: int = 1,
    keepdim: bool = False,
) -> Tensor:
    """`cleat.std`, but with PyTorch's correction of 1."""
    return _deviation(self, _core.standard_deviation, dim, keepdim, correction)


def _deviation(
    self: Tensor,
    function: Callable[..., Tensor],
    dim: Shape | None,
    keepdim: bool,
    correction: int,
) -> Tensor:
    # In PyTorch, a truth that comes alone is `unbiased`.
    if isinstance(dim, bool) and not keepdim and correction == 1:
        return function(self, None, False, int(dim))
    return function(self, None if isinstance(dim, _LISTS) and not dim else dim, keepdim, correction)


def norm(self: Tensor, p: float = 2, dim: Shape | None = None, keepdim: bool = False) -> Tensor:
    """The norm of order 1 or 2, of the reduced elements as one vector."""
    if p not in (1, 2):
        raise InvalidArgument(f"norm: the order must be 1 or 2, got {p!r}")
    dim = None if isinstance(dim, _LISTS) and not dim else dim
    return _core.norm(self, dim, keepdim, int(p))


def max(self: Tensor, dim: int | Tensor | None = None, keepdim: bool = False) -> Any:
    """The largest element. Along an axis, `values` and `indices`; with a tensor, `maximum`."""
    if dim is None:
        return _core.max(self, None, keepdim)
    if isinstance(dim, Tensor):
        return _core.maximum(self, dim)
    return _winners(self, _core.argmax(self, dim, True), dim, keepdim)


def min(self: Tensor, dim: int | Tensor | None = None, keepdim: bool = False) -> Any:
    """The smallest element. Along an axis, `values` and `indices`; with a tensor, `minimum`."""
    if dim is None:
        return _core.min(self, None, keepdim)
    if isinstance(dim, Tensor):
        return _core.minimum(self, dim)
    return _winners(self, _core.argmin(self, dim, True), dim, keepdim)


def _winners(self: Tensor, indices: Tensor, dim: int, keepdim: bool) -> Extremes:
    pair = self.gather(dim, indices), indices
    return Extremes(*(each if keepdim else each.squeeze(dim) for each in pair))


def argmax(self: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """`cleat.argmax`."""
    return _core.argmax(self, dim, keepdim)


def argmin(self: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """`cleat.argmin`."""
    return _core.argmin(self, dim, keepdim)


def all(self: Tensor, dim: Shape | None = None, keepdim: bool = False) -> Tensor:
    """`cleat.all`."""
    return _core.all(self, dim, keepdim)


def any(self: Tensor, dim: Shape | None = None, keepdim: bool = False) -> Tensor:
    """`cleat.any`."""
    return _core.any(self, dim, keepdim)
