"""A tensor's methods that compute a new tensor from it, other than reductions."""

from __future__ import annotations

from cleat import _core, _functions
from cleat._dtypes import result_type
from cleat._types import Tensor


def abs(self: Tensor) -> Tensor:
    """`cleat.abs`."""
    return _core.abs(self)


def sqrt(self: Tensor) -> Tensor:
    """`cleat.sqrt`."""
    return _core.sqrt(self)


def rsqrt(self: Tensor) -> Tensor:
    """`1 / sqrt()`."""
    return _core.divide(1, _core.sqrt(self))


def exp(self: Tensor) -> Tensor:
    """`cleat.exp`."""
    return _core.exp(self)


def log(self: Tensor) -> Tensor:
    """`cleat.log`."""
    return _core.log(self)


def round(self: Tensor) -> Tensor:
    """`cleat.round`."""
    return _core.round(self)


def tanh(self: Tensor) -> Tensor:
    """`cleat.tanh`."""
    return _core.tanh(self)


def sigmoid(self: Tensor) -> Tensor:
    """`cleat.sigmoid`."""
    return _core.sigmoid(self)


def relu(self: Tensor) -> Tensor:
    """`cleat.relu`."""
    return _core.relu(self)


def pow(self: Tensor, exponent: Tensor | float) -> Tensor:
    """`cleat.pow`."""
    return _core.pow(self, exponent)


def eq(self: Tensor, other: Tensor | float) -> Tensor:
    """`cleat.equal`."""
    return _core.equal(self, other)


def clamp(
    self: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None
) -> Tensor:
    """`cleat.clip`, but in the common type of all three."""
    if isinstance(min, Tensor) or isinstance(max, Tensor):
        bounds = (each for each in (min, max) if isinstance(each, Tensor) and each.ndim)
        return _functions.clip(self.to(result_type(self, *bounds)), min, max)
    return _functions.clip(self, min, max)


def matmul(self: Tensor, other: Tensor) -> Tensor:
    """`cleat.matmul`."""
    return _core.matmul(self, other)


def softmax(self: Tensor, dim: int) -> Tensor:
    """Exponentials that sum to 1 along an axis."""
    return _core.softmax(self, dim)


def log_softmax(self: Tensor, dim: int) -> Tensor:
    """The logarithm of `softmax`."""
    return _core.log_softmax(self, dim)


def masked_fill(self: Tensor, mask: Tensor, value: float) -> Tensor:
    """With `value` where the mask holds."""
    return _core.where(mask, _core.full(self.device, (), self.dtype, value), self)


def gather(self: Tensor, dim: int, index: Tensor) -> Tensor:
    """For axis 0, `result[i, j] = self[index[i, j], j]`."""
    return _core.gather(self, dim, index)


def scatter_add(self: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """The reverse of `gather`, added to a copy. Sums repeat bit for bit."""
    return _core.scatter_add(self, dim, index, src)
