"""A tensor's methods that update it in place, and return it."""

from __future__ import annotations

from typing import Any

from cleat import _core, _exchange, _indexing, _random
from cleat._core import dtype as DType
from cleat._dtypes import result_type
from cleat._types import Tensor


def copy_(self: Tensor, src: object, non_blocking: bool = False) -> Tensor:
    """Takes the values of a tensor on any device, or of an array, broadcast."""
    return _indexing.assign(self, src)


def fill_(self: Tensor, value: Tensor | float) -> Tensor:
    """Sets every element."""
    return _indexing.assign(self, value)


def zero_(self: Tensor) -> Tensor:
    """Sets every element to 0."""
    return _indexing.assign(self, 0)


def add_(self: Tensor, other: Tensor | float, *, alpha: float = 1) -> Tensor:
    """`+= alpha * other`."""
    return self.__iadd__(other if alpha == 1 else _scaled(self, other, alpha))


def sub_(self: Tensor, other: Tensor | float, *, alpha: float = 1) -> Tensor:
    """`-= alpha * other`."""
    return self.__isub__(other if alpha == 1 else _scaled(self, other, alpha))


def _scaled(self: Tensor, other: Any, alpha: float) -> Any:
    """In the type in which the update is computed, so that only its result is rounded."""
    if not hasattr(other, "__dlpack__"):
        return alpha * other
    other = other if isinstance(other, Tensor) else _exchange.asarray(other, device=self.device)
    least = DType.float32 if self.is_floating_point() else self.dtype
    return alpha * other.to(result_type(self, other, least))


def mul_(self: Tensor, other: Tensor | float) -> Tensor:
    """`*= other`."""
    return self.__imul__(other)


def div_(self: Tensor, other: Tensor | float) -> Tensor:
    """`/= other`."""
    return self.__itruediv__(other)


def clamp_(self: Tensor, min: float | None = None, max: float | None = None) -> Tensor:
    """Limits each element to [`min`, `max`]."""
    result = self.clamp(min, max)
    if result.is_floating_point() and not self.is_floating_point():
        raise TypeError("An update in place cannot store floats in a tensor of integers")
    return _indexing.assign(self, result)


def uniform_(self: Tensor, a: float = 0, b: float = 1, /) -> Tensor:
    """Draws from [`a`, `b`)."""
    _random.fill(_core.fill_uniform, self, a, b)
    return self


def normal_(self: Tensor, mean: float = 0, std: float = 1) -> Tensor:
    """Draws from a normal distribution."""
    _random.fill(_core.fill_normal, self, mean, std)
    return self


def bernoulli_(self: Tensor, p: float = 0.5) -> Tensor:
    """Draws 1 with probability `p`, else 0."""
    _random.fill(_core.fill_bernoulli, self, p)
    return self
